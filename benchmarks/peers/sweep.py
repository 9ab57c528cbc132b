#!/usr/bin/env python3
"""Times every op, layer, optimizer and reader against PyTorch or NumPy, and prints the worst ratios first.

See docs/performance.md.
"""

import argparse
import random
import re
import statistics
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from math import inf

from environments import make_peer_command, run_benchmark

# The letters of ../sweep.cpp: a matrix RC; a tall, narrow one LS; a GEMM of MK by KN; B images of I channels, H by W,
# with O output channels; B sequences of T steps and width D. E is a width divisible by four heads or groups.
RANGES = {
    "small": {"RCLMKN": (4, 32), "S": (2, 10), "B": (2, 4), "IO": (2, 8), "HWTDE": (6, 12)},
    "large": {
        "RC": (512, 768),
        "L": (32768, 65536),
        "S": (2, 10),
        "MKN": (256, 512),
        "B": (16, 24),
        "IOHW": (24, 40),
        "TDE": (48, 96),
    },
    "awkward": {"RCMKN": (9, 500), "L": (1000, 30000), "S": (2, 10), "B": (1, 9), "IO": (1, 40), "HWTDE": (7, 70)},
}


@dataclass
class Job:
    name: str
    size: str
    dtype: str
    passes: str
    inputs: list[str]
    luge_us: float = inf
    peer_us: float = inf

    @property
    def ratio(self) -> float:
        return self.peer_us / self.luge_us

    def format_request(self) -> str:
        return " ".join([self.name, self.dtype, self.passes, *self.inputs])

    def __str__(self) -> str:
        shapes = " ".join("x".join(text.split(",")[2:]) for text in self.inputs)
        times = f"luge {self.luge_us:9.2f} us  peer {self.peer_us:9.2f} us"
        return f"{self.ratio:6.2f}x {self.name:22} {self.passes:8} {self.dtype} {self.size:7} {times}  {shapes}"


def sample_input_specs(pattern: str, size: str, rng: random.Random) -> list[str]:
    """Returns each input as `kind,bound,size,size,...`. Large sizes are multiples of 8, and awkward ones are odd."""
    sizes = {"1": 1, "4": 4, "X": 10}
    for letters, (low, high) in RANGES[size].items():
        for letter in letters:
            sampled = rng.randint(low, high)
            sizes[letter] = sampled | 1 if size == "awkward" else sampled // 8 * 8 if low >= 16 else sampled
    sizes["E"] = sizes["E"] // 4 * 4
    return [
        ",".join([kind or "n", str(sizes.get(bound, 0)), *(str(sizes[axis]) for axis in axes)])
        for kind, axes, bound in re.findall(r"([+=?]?)(\w+)<?(\w?)", pattern)
    ]


def measure_jobs(jobs: list[Job], args: argparse.Namespace) -> None:
    """Times the peers and luge sequentially, keeping the best time of each. Skips jobs that no peer implements."""

    def time_jobs(command: list[str], indices: Iterable[int]) -> list[tuple[Job, float]]:
        lines = "".join(f"{index} {jobs[index].format_request()}\n" for index in indices)
        rows = run_benchmark([*command, directory, str(args.seconds), str(args.windows)], lines)
        return [(jobs[row["job"]], row["us"]) for row in rows]

    with tempfile.TemporaryDirectory() as directory:
        for peer in args.peers.split(","):
            for job, us in time_jobs(make_peer_command(peer, "sweep_torch.py"), range(len(jobs))):
                job.peer_us = min(job.peer_us, us)
        for job, us in time_jobs([args.binary], (index for index, job in enumerate(jobs) if job.peer_us < inf)):
            job.luge_us = min(job.luge_us, us)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("binary", help="build/benchmarks/sweep")
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for `NAME PASSES DTYPE SIZE`")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="the seed for the sizes")
    parser.add_argument("--peers", default="torch-mkl,torch-openblas", help="comma-separated; the fastest is used")
    parser.add_argument("--seconds", type=float, default=0.001, help="the duration of a timing window")
    parser.add_argument("--windows", type=int, default=3, help="the number of windows; their median is used")
    parser.add_argument("--again", type=float, default=0.8, help="below this ratio, both sides are timed once more")
    args = parser.parse_args()

    jobs = []
    for entry, size, dtype in product(run_benchmark([args.binary]), RANGES, ["float32", "float64"]):
        inputs = sample_input_specs(entry["inputs"], size, random.Random(f"{args.seed} {entry['name']} {size} {dtype}"))
        for passes in ["forward", "backward"] if entry["backward"] else ["forward"]:
            if re.search(args.filter, f"{entry['name']} {passes} {dtype} {size}"):
                jobs.append(Job(entry["name"], size, dtype, passes, inputs))
    measure_jobs(jobs, args)
    unmatched = sorted({job.name for job in jobs if job.peer_us == inf})
    jobs = [job for job in jobs if job.peer_us < inf]
    if not jobs:
        parser.error(f"no entry that the peers have matches {args.filter!r}")
    if slow := [job for job in jobs if job.ratio < args.again]:
        measure_jobs(slow, args)

    print(*sorted(jobs, key=lambda job: job.ratio), sep="\n")
    if unmatched:
        print("no peer for", *unmatched)
    for group in [*RANGES, "float32", "float64", "all"]:
        if ratios := [job.ratio for job in jobs if group in (job.size, job.dtype, "all")]:
            below = sum(ratio < 0.8 for ratio in ratios)
            print(f"{group:7} {len(ratios):4} entries, median {statistics.median(ratios):.2f}x, {below} below 0.8x")
    print("seed", args.seed)


if __name__ == "__main__":
    main()
