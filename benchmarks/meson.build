foreach name : [
  'data',
  'ranks',
  'peak',
  'steps',
  'sweep',
  'trainer',
  'updates',
]
  executable(name, name + '.cpp', dependencies: luge_dep)
endforeach
