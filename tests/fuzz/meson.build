# For scripts/fuzz, whose build has the flags that libFuzzer needs.
fuzz_lib = static_library(
  'fuzz',
  'fuzz.cpp',
  cpp_args: source_root_flag,
  dependencies: luge_dep,
  build_by_default: false,
  override_options: test_options,
)
foreach name : ['arrays', 'checkpoints', 'images', 'tables', 'weights']
  executable(
    name,
    name + '.cpp',
    link_args: '-fsanitize=fuzzer',
    link_whole: fuzz_lib,
    dependencies: [luge_dep, dependency('zlib')],
    build_by_default: false,
    override_options: test_options,
  )
endforeach
