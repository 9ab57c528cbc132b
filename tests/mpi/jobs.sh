#!/usr/bin/env bash
# End to end: a rank that is killed, throws or returns early ends its job, and the checkpoint resumes on any number
# of ranks.
# usage: jobs.sh MPI_JOB
set -euo pipefail
job=$(realpath "$1") launch=$(realpath "$(dirname "$0")/launch.sh")
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
cd "$directory"
fail() { echo "$1" >&2; cat log >&2; exit 1; }

# Runs the command ${@:2}, whose sorted stdout must equal $1.
expect_output() {
  local output
  output=$("${@:2}" 2>log | sort) || fail "${*:2} failed"
  [[ $output == "$1" ]] || fail "${*:2} printed: $output"
}

# Launches the job ${@:2}, which must fail before the timeout and print $1.
expect_failure() {
  local status=0
  "$launch" "${@:2}" >log 2>&1 || status=$?
  ((status != 0 && status != 124)) && grep -q "$1" log || fail "${*:2} ended with status $status"
}

expect_output 'ranks=1 mpi=0 steps=50 resumed_from_step=0' "$job" single_process

expect_failure 'signal 9' 3 "$job" on_two kill
cp -r on_two on_one
expect_output 'ranks=2 mpi=1 steps=50 resumed_from_step=22' "$launch" 2 "$job" on_two
expect_output 'ranks=1 mpi=0 steps=50 resumed_from_step=22' "$job" on_one

expect_failure 'injected failure' 2 "$job" on_three throw
expect_output 'ranks=3 mpi=1 steps=50 resumed_from_step=22' "$launch" 3 "$job" on_three

expect_failure 'rank 1 to end its program' 2 "$job" unused return
expect_failure 'rank 1 to end its program' 2 "$job" unused host_return
expect_output $'ranks=2 mpi=1 steps=50 resumed_from_step=0\nthe host continues' "$launch" 3 "$job" hosted host

for run in on_one on_two on_three hosted; do "$job" $run compare single_process; done
