# luge's dependencies from conda-forge. See docs/install.md.
name: luge
channels:
  - conda-forge
dependencies:
  - gxx=16
  - meson>=1.3
  - ninja
  - pkg-config
  - cmake>=4.4
  - fmt
  - libhwy
  - libutf8proc
  - nlohmann_json
  - openblas
  - xtensor
  - xtensor-blas
  - zlib
  # Optional features
  - libjpeg-turbo
  - libpng
  - libzip
  - openmpi
  # Examples and tests
  - cli11
  - doctest
  - rapidcheck
