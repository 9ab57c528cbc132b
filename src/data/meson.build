sources += files(
  'dataset.cpp',
  'loader.cpp',
  'mnist.cpp',
  'read_ahead.cpp',
  'subset.cpp',
  'transform.cpp',
)
