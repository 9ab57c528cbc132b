#!/usr/bin/env bash
# Builds and runs a user's program outside the checkout: the README's, or the file that PROGRAM names.
# usage: tests/install_test.sh BUILD METHOD...
#   pkg-config, cmake   against an install of BUILD, relocated from its prefix
#   dist                the same two, against a shared library built from the `meson dist` archive
#   wrap                as a Meson subproject from this repository's URL, with every optional feature off
# The last two build luge again, from the last commit.
set -euo pipefail
(($# > 1)) || { sed -n '3,6s/^# //p' "$0" >&2; exit 2; }
source "$(dirname "$0")/../scripts/toolchain.sh"
build=$(realpath "$1")
shift
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# Use the Meson and the compiler that configured BUILD: those on PATH may be older.
meson_command=$(sed -n 's/^ command = \(.*\) --internal regenerate .*/\1/p' "$build/build.ninja")
meson() { eval "$meson_command" '"$@"'; }
CXX=$(python3 -c 'import json, sys; print(*json.load(sys.stdin)["host"]["cpp"]["exelist"])' <"$build/meson-info/intro-compilers.json")
export CXX
select_compiler

if [[ -n ${PROGRAM:-} ]]; then
  cat "$PROGRAM"
else
  awk '/^```cpp/ { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md"
fi >"$stage/main.cpp"

check_training() {
  [[ -d /usr/share/datasets/fashion-mnist ]] || exit 77 # skipped
  "$1" | grep -E 'test_accuracy=0\.8[5-9]'
}

# Sets `libdir`.
install_build() {
  meson install -C "$1" --no-rebuild --quiet --destdir "$PWD/install"
  libdir=$(find "$PWD/install" -name pkgconfig -printf %h)
}

test_pkg_config() {
  local flags
  flags=$(PKG_CONFIG_PATH=$libdir/pkgconfig:${PKG_CONFIG_PATH:-} pkg-config --cflags --libs luge)
  $CXX -std=c++23 -Wall -Wextra -Werror main.cpp $flags -Wl,-rpath,"$libdir" ${LDFLAGS:-} -o main
  check_training ./main
}

test_cmake() {
  has_version cmake 4.4 || exit 77 # scripts/test installs it
  cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 4.4)
project(consumer CXX)
find_package(luge 0.1 REQUIRED)
add_executable(main main.cpp) # luge::luge raises it to cxx_std_23
target_link_libraries(main PRIVATE luge::luge)
END
  cmake -S . -B build-cmake -G Ninja -DCMAKE_PREFIX_PATH="$(find "$PWD/install" -name include -printf %h)"
  cmake --build build-cmake
  check_training build-cmake/main
}

test_archive() {
  meson dist -C "$build" --no-tests --allow-dirty
  tar -xf "$build"/meson-dist/luge-*.tar.xz
  meson setup shared luge-* -Ddefault_library=shared -Dwerror=true -Dexamples=false -Dbenchmarks=false -Dtests=false
  ninja -C shared
  install_build shared
  rm -r shared luge-*
  test_pkg_config
  test_cmake
  strip "$libdir"/libluge*.so
  wc -c "$libdir"/libluge*.so
}

test_wrap() {
  mkdir subprojects
  cat >subprojects/luge.wrap <<END
[wrap-git]
url = file://$root
revision = $(git -C "$root" rev-parse HEAD)
END
  cat >meson.build <<'END'
project('consumer', 'cpp', default_options: ['cpp_std=c++23'])
executable('main', 'main.cpp', dependencies: dependency('luge'))
END
  meson setup build-meson --force-fallback-for=luge -Dauto_features=disabled -Dluge:werror=true -Ddebug=false
  ninja -C build-meson
  check_training build-meson/main
}

for method; do
  mkdir "$stage/$method"
  cd "$stage/$method"
  cp ../main.cpp .
  case $method in
    pkg-config) install_build "$build"; test_pkg_config ;;
    cmake) install_build "$build"; test_cmake ;;
    dist) test_archive ;;
    wrap) test_wrap ;;
    *) echo "METHOD must be pkg-config, cmake, dist or wrap, got '$method'." >&2; exit 2 ;;
  esac
done
