#!/usr/bin/env bash
# The tabular example ($1) learns two known rules, saves them, and predicts from a file of another layout.
set -euxo pipefail
tabular=$(realpath "$1")
directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
cd "$directory"

awk 'BEGIN {
  print "side,x,shop,price"
  for (row = 0; row < 400; ++row) {
    x = row * 37 % 100 + 0.5
    print (x < 50 ? "low" : "\"high, very\"") "," x "," (row % 3 ? "a" : "b") "," 1000 + 10 * x + (row % 3 ? 0 : 300)
  }
}' >train.csv
printf 'shop;price;x;side\r\nb;1505;20,5;low\r\na;1805;80,5;high, very\r\n' >new.csv

"$tabular" train.csv --target 0 --test new.csv --out sides | grep -x 'task=classification .* test_accuracy=1.0000'
[[ $("$tabular" --model sides --predict new.csv) == $'low\n"high, very"\npredictions=2' ]]

"$tabular" train.csv --target -1 --out prices | grep -x 'task=regression .* test_rows=80 .* test_r2=0.99..'
"$tabular" --model prices --predict new.csv |
  awk 'NR == 1 { error = ($1 - 1505) ^ 2 } NR == 2 { error += ($1 - 1805) ^ 2 } END { exit !(NR == 3 && error < 50 ^ 2) }'

"$tabular" --model sides --predict new.csv --predictions sides.csv | grep -x 'predictions=2'
"$tabular" --model sides --predict new.csv --predictions new.csv && exit 1
[[ $(<sides.csv) == $'low\n"high, very"' ]]
"$tabular" --model sides --predict new.csv >/dev/full && exit 1

"$tabular" train.csv --target price --out sides 2>errors && exit 1
grep 'sides/model.safetensors: it exists already' errors

# A target far from zero keeps its small differences.
awk 'BEGIN { print "x,time"; for (row = 0; row < 200; ++row) printf "%d,1700000001.%d\n", row % 2, row % 2 * 5 + 2 }' >times.csv
"$tabular" times.csv --target time --out times
"$tabular" --model times --predict times.csv | awk 'NR == 2 { error = $1 - 1700000001.7 } END { exit !(error ^ 2 < 0.01) }'

# --quote strips the single quotes, and --merge-case makes Co and CO one label.
{ echo x,element; printf "1.5,'Co'\n1.5,'Co'\n1.5,'CO'\n2.5,'Fe'\n%.0s" {1..10}; } >elements.csv
"$tabular" elements.csv --target element --quote "'" --merge-case --out elements | grep 'test_accuracy=1.0000'
[[ $("$tabular" --model elements --predict elements.csv --quote "'" | sort -u) == $'Co\nFe\npredictions=40' ]]

sed -i 's/low/middle/' new.csv
"$tabular" train.csv --target side --test new.csv 2>errors && exit 1
grep 'new.csv: line 2, column 4 ("side"): the label "middle"' errors
