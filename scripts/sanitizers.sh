# Sourced by `sanitize` and `fuzz`: their build directories.
source scripts/toolchain.sh
prepare_toolchain clang-22 libclang-rt-22-dev llvm-22

# A test may allocate more memory than is available, and expect an error.
export ASAN_OPTIONS=allocator_may_return_null=1 TSAN_OPTIONS=allocator_may_return_null=1
export UBSAN_OPTIONS=print_stacktrace=1

# Configures build-address or build-thread, unless that is done. Both treat clang's warnings as errors.
configure_sanitized_build() {
  local sanitizers=$1
  # The checks prevent vectorization. Highway's emulated vectors would triple the kernels' compile time.
  local flags='-gline-tables-only -D_GLIBCXX_ASSERTIONS -Wno-pass-failed -DHWY_BROKEN_EMU128=1'
  if [[ $1 == address ]]; then
    sanitizers+=,undefined
    flags+=" -fno-sanitize-recover=all -fsanitize=fuzzer-no-link -fsanitize-coverage-allowlist=$PWD/tests/fuzz/coverage.txt"
  fi
  CXX="$(command -v ccache || true) $(get_clang_command)" configure_build "build-$1" -Dwerror=true \
    -Dauto_features=enabled -Dexamples=false -Dbenchmarks=false -Doptimization=1 -Ddebug=false \
    -Db_sanitize="$sanitizers" -Db_lundef=false -Dcpp_args="$flags"
}
