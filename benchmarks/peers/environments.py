"""The peers, installed from conda-forge on first use under $LUGE_PEERS (default ~/.cache/luge-peers)."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PEERS_DIRECTORY = Path(os.environ.get("LUGE_PEERS", Path.home() / ".cache/luge-peers"))
PACKAGES = {
    "torch-mkl": ["pytorch=*=cpu_mkl*", "numpy", "safetensors", "packaging"],
    "torch-openblas": ["pytorch=*=cpu_generic*", "libblas=*=*openblas", "python=3.12", "numpy"],
    "jax": ["jax", "jaxlib=*=cpu*", "optax"],
}
# These two variables can halve OpenBLAS's speed.
ENV = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
ENV["PYTHONDONTWRITEBYTECODE"] = "1"
if ENV.get("LUGE_SIMD") == "avx2":  # limit the peers to AVX2 too
    ENV |= {
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    }


def make_peer_command(peer: str, script: str) -> list[str]:
    """Returns the command that runs `script`, from this directory, with the Python of `peer`."""
    python = PEERS_DIRECTORY / peer / "bin/python"
    if not python.exists():
        create = [
            "micromamba",
            "create",
            "-y",
            "-q",
            "-p",
            str(PEERS_DIRECTORY / peer),
            "-c",
            "conda-forge",
            *PACKAGES[peer],
        ]
        subprocess.run(create, check=True, stdout=sys.stderr)
    return [str(python), str(SCRIPT_DIRECTORY / script)]


def run_benchmark(command: list[str], stdin: str = "") -> list[dict[str, Any]]:
    """Runs `command`, and returns the JSON lines that it prints."""
    try:
        out = subprocess.run(command, input=stdin, env=ENV, check=True, stdout=subprocess.PIPE, text=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    return [json.loads(line) for line in out.splitlines() if line.startswith("{")]
