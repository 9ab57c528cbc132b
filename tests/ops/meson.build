test_sources += files(
  'edge_test.cpp',
  'property_test.cpp',
  'table_test.cpp',
  'distributions_test.cpp',
  'fused_test.cpp',
  'magnitude_test.cpp',
  'masking_test.cpp',
)
