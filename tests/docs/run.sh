#!/usr/bin/env bash
# Runs a page's program in an empty directory. If the page has `output` blocks, the program must print exactly those.
# Training amplifies the differences between instruction sets, so a number with a decimal point may differ by 0.015.
# usage: tests/docs/run.sh PAGE PROGRAM
set -euo pipefail
page=$(realpath "$1")
program=$(realpath "$2")
data=/usr/share/datasets/fashion-mnist
if [[ ! -d $data ]] && grep -qF $data "$page"; then exit 77; fi # skipped
directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
cd "$directory"

awk '/^```/ { inside = $0 == "```output"; next } inside' "$page" >expected
"$program" >actual
[[ -s expected ]] || exit 0

decimal='[0-9]+\.[0-9]+'
extract_numbers() { grep -oE "$decimal" "$1" || true; }
diff <(sed -E "s/$decimal/#/g" expected) <(sed -E "s/$decimal/#/g" actual)
paste <(extract_numbers expected) <(extract_numbers actual) |
  awk '($1 - $2) ^ 2 > 0.015 ^ 2 { print "The page shows " $1 ", and its program printed " $2; failed = 1 } END { exit failed }'
