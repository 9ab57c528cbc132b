cpp.has_header('doctest/doctest.h', required: true)  # Debian ships no .pc file for it
rapidcheck_dep = cpp.find_library('rapidcheck', has_headers: 'rapidcheck.h')

# The library under test is optimised; the tests themselves only need to compile quickly.
test_options = ['optimization=0']
test_flags = ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'] + feature_flags
source_root_flag = '-DLUGE_SOURCE_ROOT="@0@"'.format(meson.project_source_root())
support_lib = static_library(
  'support',
  'support/main.cpp',
  'support/support.cpp',
  cpp_args: test_flags + source_root_flag,
  dependencies: [luge_dep],
  override_options: test_options,
)
support_dep = declare_dependency(
  include_directories: ['.', private_include],
  compile_args: test_flags,
  link_with: support_lib,
  dependencies: [luge_dep, rapidcheck_dep] + private_deps,
)

# Each directory lists its files, which become one program.
foreach layer : ['core', 'kernels', 'autograd', 'ops', 'nn', 'optim', 'io', 'data', 'train']
  test_sources = []
  subdir(layer)
  program = executable('test_' + layer, test_sources, dependencies: support_dep, override_options: test_options)
  test(layer, program, suite: 'layers', timeout: 300)
endforeach

if get_option('pkgconfig.relocatable')
  foreach way : ['pkg-config', 'cmake']
    test('install_' + way, find_program('install_test.sh'), args: [meson.project_build_root(), way], depends: [luge_lib, models_lib], timeout: 300)
  endforeach
endif

subdir('docs')
subdir('mpi')
if get_option('b_sanitize') == 'thread'
  # The files whose tests start threads. To build the others as well would double the time.
  threaded = files(
    'autograd/tape_test.cpp',
    'core/memory_test.cpp',
    'core/random_test.cpp',
    'core/threads_test.cpp',
    'data/loader_test.cpp',
    'io/weights_test.cpp',
    'kernels/gemm_test.cpp',
    'nn/predict_test.cpp',
    'ops/fused_test.cpp',
    'train/host_test.cpp',
  )
  executable('test_threads', threaded, dependencies: support_dep, override_options: test_options)
endif

if cpp.get_id() == 'clang'
  subdir('fuzz')
endif
subdir('public_data')
executable('convert', 'outside/convert.cpp', dependencies: luge_dep, build_by_default: false)
executable('resnet', 'outside/resnet.cpp', dependencies: luge_dep, build_by_default: false)
executable('export', 'outside/export.cpp', 'io/onnx_cases.cpp', dependencies: luge_dep, override_options: test_options, build_by_default: false)
if get_option('examples')
  foreach name, example : examples
    # These two have their own scripts in data/. The autoencoder writes a PNG.
    if name not in ['images', 'tabular'] and (name != 'autoencoder' or '-DLUGE_HAS_IMAGES' in feature_flags)
      test(name + '_example', find_program('run_example.sh'), args: example, timeout: 300)
    endif
  endforeach
  test('kill_mnist', find_program('train/kill_mnist.sh'), args: [examples['mnist'], '5', '--epochs', '2'], timeout: 300)
endif
executable('exchange', 'outside/exchange.cpp', dependencies: luge_dep, build_by_default: false)
