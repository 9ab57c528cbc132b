test_sources += files(
  'gemm_test.cpp',
  'layout_test.cpp',
  'math_test.cpp',
)
