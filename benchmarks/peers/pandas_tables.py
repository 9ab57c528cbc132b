"""Times pandas.read_csv, best of three, on the tables that `benchmarks/data tables DIRECTORY` generates."""

import json
import sys
import timeit
from functools import partial
from pathlib import Path

import pandas as pd

for path in sorted(Path(sys.argv[1]).glob("*.csv")):
    seconds = min(timeit.repeat(partial(pd.read_csv, path), number=1, repeat=3))
    print(json.dumps({"peer": f"pandas {pd.__version__}", "workload": path.name, "read_seconds": round(seconds, 4)}))
