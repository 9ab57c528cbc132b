#!/usr/bin/env python3
"""Runs luge and its peers on the same training steps, sequentially, and prints the ratios. See docs/performance.md.

usage: compare.py STEPS_BINARY [WORKLOAD ... | other-shapes]
"""

import statistics
import sys

from environments import make_peer_command, run_benchmark
from workloads import NAMED_WORKLOADS, OTHER_SHAPES

TORCH = ["time_torch.py", "--modes", "eager"]  # torch.compile was no faster on any workload
PEERS = {"torch-mkl": TORCH, "torch-openblas": TORCH, "jax": ["time_jax.py"]}


def main(binary: str, workloads: list[str]) -> None:
    ratios = []
    for workload in workloads:
        (luge_row,) = run_benchmark([binary, workload])
        peer_rows = [
            {**row, "build": peer}
            for peer, (script, *flags) in PEERS.items()
            for row in run_benchmark([*make_peer_command(peer, script), *flags, workload])
        ]
        best = min(peer_rows, key=lambda row: row["us_per_step"])
        ratios.append(best["us_per_step"] / luge_row["us_per_step"])
        torch_peak_mb = min(row["peak_mb"] for row in peer_rows if row["build"] != "jax")
        print(
            f"{workload:{max(map(len, workloads))}} {ratios[-1]:5.2f}x  luge {luge_row['us_per_step']:9.1f} us  "
            f"fastest peer {best['us_per_step']:9.1f} us ({best['build']}: {best['peer']})  "
            f"memory {luge_row['peak_mb']} MB, PyTorch {torch_peak_mb} MB",
            flush=True,
        )
    print(f"geomean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    if len(sys.argv) < 2 or "--help" in sys.argv:
        sys.exit(__doc__)
    main(sys.argv[1], OTHER_SHAPES if sys.argv[2:] == ["other-shapes"] else sys.argv[2:] or list(NAMED_WORKLOADS))
