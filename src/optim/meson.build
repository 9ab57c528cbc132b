sources += files(
  'clip.cpp',
  'finite.cpp',
  'lbfgs.cpp',
  'line_search.cpp',
  'muon.cpp',
  'named.cpp',
  'optimizer.cpp',
  'rules.cpp',
  'schedule.cpp',
  'schedule_free.cpp',
  'state.cpp',
  'vectors.cpp',
)
