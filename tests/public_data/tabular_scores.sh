#!/usr/bin/env bash
# With its defaults, the tabular example ($1) scores close to scikit-learn's MLP, which reaches 0.99 and 0.79.
set -euo pipefail
tabular=$1

# Usage: check_score FILE TARGET METRIC MIN_SCORE
check_score() {
  "$tabular" "$LUGE_TEST_DATA/tables/$1" --target "$2" | tail -n 1 |
    awk -v metric="$3" -v min_score="$4" '{ print; split($NF, pair, "=") } END { exit !(pair[1] == metric && pair[2] >= min_score) }'
}

check_score penguins.csv species test_accuracy 0.97
check_score california-housing.csv median_house_value test_r2 0.78
