test_sources += files(
  'ambiguous_calls_test.cpp',
  'tape_test.cpp',
  'tensor_test.cpp',
)
