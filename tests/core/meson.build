test_sources += files(
  'cpus_test.cpp',
  'layering_test.cpp',
  'memory_test.cpp',
  'openblas_threads_test.cpp',
  'random_test.cpp',
  'threads_test.cpp',
)
