# Sourced by toolchain.sh: the Debian packages that the scripts need, and their installation.

library_packages=(
  ninja-build pkg-config
  libfmt-dev libhwy-dev libopenblas-dev libutf8proc-dev libxtensor-blas-dev libxtensor-dev nlohmann-json3-dev zlib1g-dev
  libcli11-dev
)
feature_packages=(
  libcsv-dev libjpeg-dev libpng-dev libprotozero-dev libzip-dev
  libopenmpi-dev openmpi-bin
)
test_packages=(doctest-dev librapidcheck-dev locales)

has_command() { command -v "$1" >/dev/null; }

# Prints each argument as a line of standard error, and exits.
exit_with_error() {
  printf '%s\n' "$@" >&2
  exit 1
}

run_apt_get() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  ((EUID == 0)) || has_command sudo || exit_with_error "sudo is missing. As root, run: apt-get $*"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -y -qq --no-install-recommends "$@" >&2
}

is_package_available() {
  has_command apt-get || return 1
  [[ $(apt-get indextargets) ]] || run_apt_get update # a new container has no package index
  apt-cache pkgnames "$1" | grep -Fx "$1" >/dev/null
}

# Installs the given packages that are missing. Without apt it does nothing, and Meson names what it cannot find.
install_packages() {
  has_command apt-get || return 0
  local package missing=()
  for package; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || has_command sudo || exit_with_error "Missing packages. As root, run: apt-get install ${missing[*]}"
  echo "Installing with apt-get: ${missing[*]}" >&2
  run_apt_get update
  run_apt_get install "${missing[@]}"
}
