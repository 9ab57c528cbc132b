test_sources += files(
  'files_test.cpp',
  'loader_test.cpp',
  'mnist_test.cpp',
  'subset_test.cpp',
  'tabular_test.cpp',
  'transform_test.cpp',
)

if csv_dep.found() and get_option('examples')
  test('tabular_example', find_program('tabular_example.sh'), args: examples['tabular'], timeout: 300)
endif
if png_dep.found() and jpeg_dep.found() and get_option('examples')
  test('images_example', find_program('images_example.sh'), args: examples['images'], timeout: 300)
endif
