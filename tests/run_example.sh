#!/usr/bin/env bash
# Runs a short form of an example to its end, on generated data, and checks its result line and its argument errors.
# usage: tests/run_example.sh EXAMPLE
set -euxo pipefail
example=$(realpath "$1")
source_directory=$(realpath "$(dirname "$0")/..")
directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
cd "$directory"

# Checks that the last line is name=value pairs, among them KEY with a value in [MIN, MAX].
# usage: expect_result KEY MIN MAX [OPTION ...]
expect_result() {
  "$example" "${@:4}" >output
  tail -n 1 output | grep -Ex '([a-z_]+=[-+.0-9e]+ ?)+' | tr ' ' '\n' |
    awk -F= -v key="$1" -v min="$2" -v max="$3" '{ print } $1 == key && $2 >= min && $2 <= max { found = 1 } END { exit !found }'
}

# usage: expect_error MESSAGE [OPTION ...]
expect_error() {
  "$example" "${@:2}" 2>errors && exit 1
  grep -qF -- "$1" errors
}

# Writes 512 training and 512 test images of 28 by 28 pixels in MNIST's format. Class k of 4 is a bright band of 7 rows.
write_mnist_files() {
  mkdir data
  for part in train t10k; do
    { printf '\0\0\10\1\0\0\2\0'; printf '\0\1\2\3%.0s' {1..128}; } >data/$part-labels-idx1-ubyte
    { printf '\0\0\10\3\0\0\2\0\0\0\0\34\0\0\0\34'
      awk 'BEGIN { for (n = 0; n < 512; ++n) for (i = 0; i < 784; ++i) printf "%s", int(i / 196) == n % 4 ? "1" : "0" }' |
        tr 01 '\0\377'
    } >data/$part-images-idx3-ubyte
  done
}

"$example" --help | grep -F -- --seed
expect_error 'negative' text --seed -1

case $(basename "$example") in
autoencoder)
  write_mnist_files
  # An untrained decoder has a loss of 784 ln 2 = 543.
  expect_result test_loss 0 100 --data data --epochs 10
  [[ -s reconstructions.png ]]
  expect_error 'no/x.png: cannot write it' --data absent --out no/x.png
  ;;
cartpole)
  # A random policy has a return of about 22.
  expect_result mean_return 100 500 --updates 30
  expect_error 'negative' --updates -1
  expect_error 'standard output' --updates 0 >/dev/full
  ;;
char_lm)
  printf 'the quick brown fox jumps over the lazy dog\n%.0s' {1..100} >text
  # A uniform guess among the 28 bytes has a loss of ln 28 = 3.3.
  expect_result val_loss 0 1 text --steps 40 --batch-size 4 --sample 20
  expect_error 'negative' text --sample -1
  ;;
mnist)
  write_mnist_files
  for model in mlp lenet cnn lstm; do expect_result test_accuracy 0.99 1 --data data --model $model --epochs 2 --batch-size 16; done
  expect_result resumed_from_step 0 0 --data data --epochs 1 --out run --resume
  expect_result resumed_from_step 4 4 --data data --epochs 1 --out run --resume
  for file in checkpoint.safetensors model.safetensors history.csv report.html; do [[ -s run/$file ]]; done

  echo existing >model.safetensors
  expect_error 'exists already' --data data --out .
  expect_error 'exists already' --data data --out . --resume
  [[ $(<model.safetensors) == existing ]]
  ;;
optimizers)
  write_mnist_files
  expect_result figures 11 11 --data data --epochs 1
  # These are the manual's figures, and each is complete.
  diff <(ls figures) <(ls "$source_directory/docs/figures")
  [[ -z $(grep -L '</svg>' figures/*) ]]
  ;;
pinn)
  expect_result relative_error 0 0.01 --adam-steps 300 --lbfgs-steps 20
  expect_error 'negative' --adam-steps -1
  # With no steps, both optimizers report the untrained residual.
  "$example" --adam-steps 0 --lbfgs-steps 0 2>&1 | awk '/residual/ && $3 > 1 { ++count } END { exit count != 2 }'
  ;;
*)
  echo "$0 has no case for $example" >&2
  exit 1
  ;;
esac
