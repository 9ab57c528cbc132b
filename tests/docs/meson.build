# Each page that has C++ blocks, and the optional features that its program needs to run. It is compiled regardless.
pages = {
  'README.md': [],
  'docs/architecture.md': [],
  'docs/arrays-and-images.md': ['IMAGES', 'ZIP'],
  'docs/checkpoints.md': [],
  'docs/data.md': [],
  'docs/distributed.md': [],
  'docs/extending.md': ['ONNX'],
  'docs/modules.md': [],
  'docs/onnx.md': ['ONNX'],
  'docs/optimizers.md': [],
  'docs/tables.md': ['CSV'],
  'docs/tensors.md': [],
  'docs/training.md': [],
  'docs/tutorial.md': ['ONNX'],
  'docs/weights.md': [],
}

fs = import('fs')
foreach page, features : pages
  name = fs.stem(page).to_lower().underscorify()
  file = files(meson.project_source_root() / page)
  # The README and the tutorial are complete programs. The other pages have a context: see extract.sh.
  context = name in ['readme', 'tutorial'] ? [] : ['context' / name + '.hpp']
  source = custom_target(input: file, output: name + '.cpp', command: [find_program('extract.sh'), '@INPUT@', context], capture: true)
  # Only the contributors' page may use private headers.
  is_internal = name == 'architecture'
  program = executable(
    name,
    source,
    cpp_args: ['-Wno-unused-variable'] + (is_internal ? private_flags : []),
    include_directories: is_internal ? private_include : [],
    dependencies: luge_dep,
    override_options: test_options,
  )
  can_run = true
  foreach feature : features
    can_run = can_run and '-DLUGE_HAS_' + feature in feature_flags
  endforeach
  if can_run
    test('docs_' + name, find_program('run.sh'), args: [file, program], suite: 'docs', timeout: 300)
  endif
endforeach
test('docs_coverage', find_program('check_coverage.sh'), args: pages.keys(), suite: 'docs')

program = executable('test_docs', 'links_test.cpp', 'reference_test.cpp', dependencies: support_dep, override_options: test_options)
test('docs', program, suite: 'docs')
