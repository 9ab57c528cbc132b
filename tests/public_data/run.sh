#!/usr/bin/env bash
# Runs a test that reads public datasets, or exits with Meson's skip status if LUGE_TEST_DATA is not a directory.
[[ -d ${LUGE_TEST_DATA:-} ]] || { echo "LUGE_TEST_DATA is not a directory"; exit 77; }
exec "$@"
