#!/usr/bin/env bash
# Kills the mnist example at random times and resumes it. Each run that finishes must write a model that is bitwise
# identical to that of an uninterrupted run. Then checks the same for Ctrl-C.
# usage: kill_mnist.sh MNIST KILLS [OPTION ...]
set -euo pipefail
mnist=$1 expected_kills=$2
shift 2
options=("$@")
[[ -d /usr/share/datasets/fashion-mnist || $* == *--data* ]] || exit 77  # skipped
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
fail() { echo "$1" >&2; cat "$directory/log" >&2; exit 1; }

# Sends the signal $1 after $2 milliseconds, unless the run has ended.
resume() {
  status=0
  timeout --foreground --preserve-status -s "$1" "${2}e-3" "$mnist" "${options[@]}" \
    --out "$directory/resumed" --resume >"$directory/log" 2>&1 || status=$?
}

check_finished() {
  ((status == 0)) || fail "the run did not resume"
  grep -q ' resumed_from_step=[0-9]*$' "$directory/log" || fail "the last line has no resumed_from_step"
  cmp "$directory"/{uninterrupted,resumed}/model.safetensors
  cmp <(cut -d, -f1-4,6- "$directory/uninterrupted/history.csv") <(cut -d, -f1-4,6- "$directory/resumed/history.csv")
  [[ -s $directory/resumed/report.html && -z $(find "$directory/resumed" -name '.*') ]] ||
    fail "the output directory has missing or unexpected files"
  rm -r "$directory/resumed"
}

start=$(date +%s%3N)
"$mnist" "${options[@]}" --out "$directory/uninterrupted" >"$directory/log" 2>&1 || fail "the uninterrupted run failed"
duration_ms=$(($(date +%s%3N) - start))
! "$mnist" "${options[@]}" --out "$directory/uninterrupted" >"$directory/log" 2>&1 ||
  fail "a checkpoint was overwritten"

RANDOM=1
kills=0 finished=0
while ((kills < expected_kills)); do
  resume KILL $((1 + duration_ms * RANDOM / 32768))
  if ((status == 137)); then ((++kills)); else check_finished; ((++finished)); fi
done
resume KILL 0
check_finished

# The directory is created by fit, after it has installed its signal handlers.
"$mnist" "${options[@]}" --out "$directory/resumed" >"$directory/log" 2>&1 &
until [[ -d $directory/resumed ]] || ! kill -0 $!; do sleep 0.01; done
kill -INT $!
wait $! || status=$?
step=$(sed -n 's/^interrupted after step \([0-9]*\).*/\1/p' "$directory/log")
[[ $status == 130 && -n $step ]] || fail "Ctrl-C did not save and exit"
resume KILL 0
grep -q " resumed_from_step=$step\$" "$directory/log" || fail "the run did not resume from step $step"
check_finished
echo "kills=$kills finished_runs=$((finished + 1))"
