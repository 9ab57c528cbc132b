sources += files(
  'average_weights.cpp',
  'callbacks.cpp',
  'checkpoint.cpp',
  'class_labels.cpp',
  'csv_log.cpp',
  'data_parallel.cpp',
  'epoch_loop.cpp',
  'evaluate.cpp',
  'fingerprint.cpp',
  'fit.cpp',
  'history.cpp',
  'metrics.cpp',
  'objective.cpp',
  'progress_bar.cpp',
  'range_test.cpp',
  'report.cpp',
  'resume.cpp',
  'run_settings.cpp',
  'save_best.cpp',
  'schedule_checks.cpp',
  'signals.cpp',
  'state_dict.cpp',
  'step.cpp',
  'tensorboard.cpp',
  'trainer.cpp',
  'training_state.cpp',
  'zero_weights.cpp',
)

if cpp.has_header('protozero/pbf_writer.hpp', required: get_option('tensorboard'))
  feature_flags += '-DLUGE_HAS_TENSORBOARD'
endif
