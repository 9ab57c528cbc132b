#!/usr/bin/env bash
# Fails if a page of the manual has a C++ block but is not among the compiled PAGEs, or has a block with no known language,
# which could be C++. The blocks of api.md are signatures, which reference_test.cpp checks.
# usage: tests/docs/check_coverage.sh PAGE ...
set -euo pipefail
cd "$(dirname "$0")/../.."
status=0
for page in README.md docs/*.md; do
  [[ $page == docs/api.md ]] && continue
  awk -v is_compiled="$([[ " $* " == *" $page "* ]] && echo 1)" '
    function report(message) { print FILENAME ":" NR ": " message; failed = 1 }
    /^ *(```|~~~)/ && (inside = !inside) {
      if (/^ *```cpp( top)?$/) { if (!is_compiled) report("this C++ block is not compiled: add the page to tests/docs/meson.build") }
      else if (!/^ *```(cmake|ini|mermaid|meson|output|python|sh|text)$/) report("expected a known language after ```")
    }
    END { exit failed }
  ' "$page" || status=1
done
exit $status
