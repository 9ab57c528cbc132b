# Sourced by the other scripts: selects the compiler, obtains the build tools, and configures build directories.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/packages.sh"

# Whether the command $1 is GCC 16 or later, or clang 22 or later with its libstdc++. meson.build has the same test.
is_supported_compiler() {
  $1 -x c++ -E - &>/dev/null <<'END'
#include <version>
#if _GLIBCXX_RELEASE < 16 || (defined(__clang__) && __clang_major__ < 22)
#error
#endif
END
}

# Prints the directory of the libstdc++ that the compiler command $1 links.
get_runtime_directory() { dirname "$(realpath "$($1 -print-file-name=libstdc++.so)")"; }

# Sets CXX if it is unset and `c++` is too old.
select_compiler() {
  local candidate
  if [[ -z ${CXX:-} ]] && ! is_supported_compiler c++; then
    for candidate in g++ g++-16; do
      is_supported_compiler $candidate && export CXX=$candidate && break
    done
    if [[ -z ${CXX:-} ]] && is_package_available g++-16; then
      install_packages g++-16
      export CXX=g++-16
    fi
  fi
  local compiler=${CXX:-c++}
  is_supported_compiler "$compiler" || exit_with_error \
    "luge needs GCC 16 or later, but '$compiler' is $($compiler --version 2>/dev/null | sed -n 1p | grep . || echo missing)." \
    "Install your distribution's g++-16 and select it with: export CXX=g++-16" \
    "If it has none, use conda-forge's: micromamba create -f environment.yml && micromamba activate luge" \
    "See docs/install.md."

  # Otherwise the programs of a compiler outside /usr would load the system's older libstdc++.
  local runtime
  runtime=$(get_runtime_directory "$compiler")
  [[ $runtime == /usr/lib* || ${LDFLAGS:-} == *"-rpath,$runtime"* ]] || export LDFLAGS="${LDFLAGS:-} -Wl,-rpath,$runtime"
}

# Prints the command for clang 22 with the selected compiler's libstdc++. By default clang takes the system's.
get_clang_command() {
  echo "clang++-22 --gcc-install-dir=$(dirname "$(realpath "$(${CXX:-c++} -print-libgcc-file-name)")")"
}

# Whether the program $1 is on PATH, in version $2 or later.
has_version() {
  local version
  version=$("$1" --version 2>/dev/null | grep -Eo '[0-9]+(\.[0-9]+)+' | sed -n 1p) || return 1
  printf '%s\n' "$2" "$version" | sort --check=quiet --version-sort
}

# Puts version $2 of the PyPI program $1 first on PATH, from a virtual environment in .cache/.
install_tool() {
  local environment=$root/.cache/$1-$2
  if ! "$environment/path/$1" --version &>/dev/null; then
    echo "Installing $1 $2 from PyPI into $environment" >&2
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv --clear "$environment" &&
      "$environment/bin/pip" install --quiet --disable-pip-version-check "$1==$2" >&2 ||
      exit_with_error "Could not install $1 $2 from PyPI. Check that python3 has the venv module, and that pip can download."
    # bin/ itself would shadow the user's python3.
    mkdir "$environment/path"
    ln -s "../bin/$1" "$environment/path/$1"
  fi
  export PATH=$environment/path:$PATH
}

# Selects the compiler, and then installs Meson, luge's dependencies and the given Debian packages.
prepare_toolchain() {
  select_compiler
  install_packages "${library_packages[@]}" "${feature_packages[@]}" "${test_packages[@]}" "$@"
  has_version meson 1.3 || install_tool meson 1.13.1
  local tool
  for tool in ninja pkg-config; do
    has_command $tool || exit_with_error "$tool is missing. See docs/install.md."
  done
}

# Whether the build directory $1 was configured by this release of Meson, for C++23 or later.
is_configured() {
  local version
  version=$(meson --version)
  [[ -f $1/build.ninja ]] && grep -qsF "\"full\": \"${version%.*}." "$1/meson-info/meson-info.json" &&
    grep -qsE -- '-std=(c|gnu)\+\+2[3-9bc]' "$1/compile_commands.json"
}

# Configures the build directory $1, unless that is done. Further arguments go to `meson setup`.
configure_build() {
  local directory=$1 log
  shift
  is_configured "$directory" && return
  if [[ -f $directory/build.ninja ]]; then
    echo "$directory was configured with another Meson release or an older C++ standard: configuring it again." >&2
  fi
  # --wipe keeps the options of the previous command line.
  log=$(meson setup --wipe "$directory" "$root" -Dcpp_std=c++23 "$@" 2>&1) ||
    exit_with_error "$log" "" "Could not configure $directory: see Meson's error above, and docs/install.md."
}
