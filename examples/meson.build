cli11_dep = dependency('CLI11', include_type: 'system')

examples = {}
foreach name : [
  'autoencoder',
  'cartpole',
  'char_lm',
  'images',
  'mnist',
  'optimizers',
  'pinn',
  'tabular',
]
  # Most of an example's code is its command-line parser, which need not be fast.
  examples += {name: executable(name, name + '.cpp', dependencies: [luge_dep, cli11_dep], override_options: ['optimization=1'])}
endforeach
