#!/usr/bin/env bash
# Prints the program that a page's C++ blocks form. Blocks fenced as `cpp top` are at namespace scope, and the others are
# statements, in order.
# - Without CONTEXT, the page is a complete program: the statements are the body of main, if it does not define one.
# - CONTEXT is a header that defines `struct Context`, whose members are the names that the page uses without declaring
#   them. Each block then opens a nested scope, so that it can use or redeclare the names of earlier blocks.
# usage: tests/docs/extract.sh PAGE [CONTEXT]
set -euo pipefail
awk -v context="${2:-}" '
  /^ *```/ && section { section = ""; next }
  /^ *```(cpp|c\+\+)/ {
    section = $2 == "top" ? "top" : "body"
    if (context && section == "body") { text[section] = text[section] "{\n"; closing_braces = closing_braces "}" }
    $0 = "#line " NR + 1 " \"" FILENAME "\""
  }
  section { text[section] = text[section] $0 "\n" }
  END {
    if (context) print "#include \"" context "\""
    print text["top"]
    if (context) print "struct Page : Context {\nvoid run() {\n" text["body"] closing_braces "}\n};\nint main() { Page().run(); }"
    else if ("body" in text) print "int main() {\n" text["body"] "}"
  }
' "$1"
