data_test_runner = find_program('run.sh')

if csv_dep.found()
  tables = executable('test_tables', 'tables_test.cpp', dependencies: support_dep, override_options: test_options)
  test('tables', data_test_runner, args: tables, suite: 'public_data')
endif

if csv_dep.found() and get_option('examples')
  test('tabular_scores', data_test_runner, args: [files('tabular_scores.sh'), examples['tabular']], suite: 'public_data', timeout: 300)
endif
