test_sources += files(
  'module_test.cpp',
  'state_dict_test.cpp',
  'predict_test.cpp',
  'edge_case_test.cpp',
  'models_test.cpp',
  'pytorch_test.cpp',
)
