sources += files(
  'init.cpp',
  'layer.cpp',
  'layers.cpp',
  'linear.cpp',
  'loss.cpp',
  'module.cpp',
  'predict.cpp',
  'sequential.cpp',
  'state_dict.cpp',
  'summary.cpp',
)
