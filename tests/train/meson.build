test_sources += files(
  'callbacks_test.cpp',
  'checkpoint_test.cpp',
  'evaluation_test.cpp',
  'host_test.cpp',
  'metrics_test.cpp',
  'objective_test.cpp',
  'range_test.cpp',
  'reports_test.cpp',
  'resume_test.cpp',
  'step_test.cpp',
  'trainer_test.cpp',
)
