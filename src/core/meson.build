sources += files(
  'cpus.cpp',
  'error.cpp',
  'memory.cpp',
  'openblas_threads.cpp',
  'owned.cpp',
  'random.cpp',
  'settings.cpp',
  'shape.cpp',
  'simd.cpp',
  'text.cpp',
  'threads.cpp',
)
