"""The timing method of ../timing.hpp, for the peers."""

import json
import resource
import statistics
import time
from collections.abc import Callable


def measure_microseconds(call: Callable[[], object], seconds: float = 0.2, windows: int = 7) -> float:
    """Returns the time per call: the median of `windows` windows of `seconds` each, after a warm-up of 1.5 windows."""

    def time_window(length: float) -> float:
        calls, start = 0, time.perf_counter()
        while True:
            call()
            calls += 1
            if (elapsed := time.perf_counter() - start) >= length:
                return elapsed / calls * 1e6

    call()  # triggers compilation, for peers that compile
    time_window(1.5 * seconds)
    return statistics.median(time_window(seconds) for _ in range(windows))


def report_timing(peer: str, workload: str, threads: int, call: Callable[[], object], steps_per_call: int = 1) -> None:
    """Times `call`, and prints one line of JSON."""
    us = round(measure_microseconds(call) / steps_per_call, 2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row = {"peer": peer, "workload": workload, "threads": threads, "peak_mb": round(peak), "us_per_step": us}
    print(json.dumps(row), flush=True)
