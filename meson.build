project(
  'luge',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: [
    'b_ndebug=if-release',  # otherwise Meson enables libstdc++'s assertions, which stop loops from being vectorized
    'buildtype=release',
    'cpp_std=c++23,c++17',  # the fallback only lets an old compiler reach the version check below
    'default_library=static',
    'libdir=lib',  # on a bare Debian, Meson would choose lib64, where CMake and pkg-config do not look
    'pkgconfig.relocatable=true',
    'warning_level=2',
  ],
)

cpp = meson.get_compiler('cpp')

is_clang = cpp.get_id() == 'clang'
libstdcxx_version = cpp.get_define('_GLIBCXX_RELEASE', prefix: '#include <cstddef>')
if not libstdcxx_version.version_compare('>=16') or (is_clang and cpp.version().version_compare('<22'))
  error(
    '''luge needs GCC 16 or later, or clang 22 or later with GCC 16's libstdc++, got @0@ @1@ with @2@.
Install your distribution's g++-16, and select it for a new build directory with: CXX=g++-16 meson setup ...
If it has none, use conda-forge's: micromamba create -f environment.yml && micromamba activate luge'''.format(
      cpp.get_id(),
      cpp.version(),
      libstdcxx_version == '' ? 'another standard library' : 'libstdc++ ' + libstdcxx_version,
    ),
  )
endif
if get_option('cpp_std').split('++')[-1] not in ['23', '2b', '26', '2c']
  error('luge needs cpp_std=c++23 or later, got @0@. Pass -Dcpp_std=c++23 to Meson.'.format(get_option('cpp_std')))
endif
if is_clang and not meson.is_subproject()
  # clang warns of doctest's <ciso646> and RapidCheck's std::aligned_storage, although both are in system headers.
  add_project_arguments('-Wno-cpp', '-Wno-deprecated-declarations', language: 'cpp')
endif

# Without this, a custom optimizer rule that takes a square root is not vectorized, so it is exported.
public_flags = ['-fno-math-errno']
private_flags = ['-fopenmp-simd'] + cpp.get_supported_arguments('-fno-strict-aliasing', '-fno-trapping-math', '-mtls-dialect=gnu2', '-Wno-psabi')

fmt_dep = dependency('fmt', version: '>=9', include_type: 'system')
if fmt_dep.version().version_compare('>=12')
  # Keeps fmt::format in <fmt/core.h>.
  public_flags += '-DFMT_DEPRECATED_HEAVY_CORE'
endif
xtensor_dep = dependency('xtensor', include_type: 'system')
cpp.has_header('xtensor-blas/xblas.hpp', dependencies: xtensor_dep, required: true)  # it has no .pc file
private_deps = [
  xtensor_dep,
  dependency('openblas').partial_dependency(link_args: true, links: true),
  dependency('libhwy', include_type: 'system').partial_dependency(compile_args: true, includes: true),
  dependency('nlohmann_json', include_type: 'system'),
  dependency('libutf8proc', include_type: 'system'),
  dependency('zlib'),
  dependency('threads'),
]

public_include = include_directories('include')
private_include = include_directories('src')
subdir('src')

# Before 1.0, each minor version has an interface of its own.
version_parts = meson.project_version().split('.')
interface_version = version_parts[0] + '.' + version_parts[1]
library_settings = {
  'version': meson.project_version(),
  'soversion': interface_version,
  'install': true,
  # A subproject inherits its parent's build type, and Meson's default one does not optimize.
  'override_options': meson.is_subproject() ? ['optimization=3'] : [],
}

luge_lib = library(
  'luge',
  sources,
  include_directories: [public_include, private_include],
  cpp_args: public_flags + private_flags + feature_flags,
  dependencies: [fmt_dep] + private_deps,
  kwargs: library_settings,
)
install_subdir('include/luge', install_dir: get_option('includedir'))

subdir('models')

luge_dep = declare_dependency(
  include_directories: [public_include, models_include],
  compile_args: public_flags,
  link_with: [models_lib, luge_lib],
  dependencies: [fmt_dep, xtensor_dep, dependency('threads')],
)
meson.override_dependency('luge', luge_dep)

import('pkgconfig').generate(
  name: 'luge',
  description: 'A small, fast deep-learning framework for CPUs',
  libraries: [models_lib, luge_lib],
  requires: ['fmt'],
  extra_cflags: public_flags,
)
foreach name : ['luge-config.cmake', 'luge-config-version.cmake']
  configure_file(
    input: 'scripts/cmake' / name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {'version': meson.project_version(), 'interface_version': interface_version},
    install_dir: get_option('libdir') / 'cmake/luge',
  )
endforeach

if not meson.is_subproject()
  foreach directory : ['examples', 'benchmarks', 'tests']
    if get_option(directory)
      subdir(directory)
    endif
  endforeach
endif
