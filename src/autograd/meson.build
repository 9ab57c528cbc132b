sources += files(
  'backward.cpp',
  'elementwise.cpp',
  'print.cpp',
  'tensor_internal.cpp',
  'record.cpp',
  'backward_pass.cpp',
  'tensor.cpp',
  'trace.cpp',
)
