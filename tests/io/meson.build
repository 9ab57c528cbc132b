test_sources += files(
  'arrays_test.cpp',
  'image_test.cpp',
  'onnx_cases.cpp',
  'onnx_test.cpp',
  'table_test.cpp',
  'plot_test.cpp',
  'safetensors_test.cpp',
  'weights_test.cpp',
)
