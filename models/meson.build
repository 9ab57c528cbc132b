models_include = include_directories('include')
models_lib = library(
  'luge-models',
  files(
    'cnn.cpp',
    'gpt.cpp',
    'lenet.cpp',
    'lstm.cpp',
    'mlp.cpp',
    'resnet.cpp',
    'vae.cpp',
  ),
  include_directories: [public_include, models_include],
  cpp_args: public_flags,
  link_with: luge_lib,
  dependencies: fmt_dep,
  install_rpath: '$ORIGIN',
  kwargs: library_settings,
)
install_subdir('include/luge', install_dir: get_option('includedir'))
