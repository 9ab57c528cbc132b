test_sources += files(
  'average_test.cpp',
  'claims_test.cpp',
  'contract_test.cpp',
  'finite_test.cpp',
  'muon_schedule_free_lbfgs_test.cpp',
  'options_test.cpp',
  'published_test.cpp',
  'reference_test.cpp',
  'rules_test.cpp',
  'schedule_test.cpp',
  'tied_test.cpp',
)
