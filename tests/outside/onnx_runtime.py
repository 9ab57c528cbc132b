"""Checks that each exported model, layer and op passes the ONNX checker and matches luge's outputs in ONNX Runtime.

scripts/outside onnx_runtime
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

TOLERANCE = 1e-4


def compute_max_error(actual, expected, relative):
    """Returns the maximum absolute error. If `relative`, each error is divided by max(1, abs(expected))."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else np.inf
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual - expected) / (np.maximum(1, np.abs(expected)) if relative else 1)
    return np.nan_to_num(np.where(actual == expected, 0, errors), nan=np.inf, posinf=np.inf).max(initial=0)


def check_case(case):
    onnx.checker.check_model(case / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(case / "model.onnx")
    batch_sizes = sorted(int(directory.name) for directory in case.iterdir() if directory.is_dir())
    assert len(batch_sizes) >= 2
    worst_error = 0
    for batch_size in batch_sizes:
        directory = case / str(batch_size)
        inputs = {spec.name: np.load(directory / f"input_{i}.npy") for i, spec in enumerate(session.get_inputs())}
        outputs = session.run(None, inputs)
        assert len(outputs) == len(list(directory.glob("output_*")))
        for i, actual in enumerate(outputs):
            expected = np.load(directory / f"output_{i}.npy")
            max_error = compute_max_error(actual, expected, not case.name.startswith("model_"))
            if max_error > TOLERANCE:
                print(f"{case.name}: output {i} differs by {max_error:.2g} at batch size {batch_size}")
            worst_error = max(worst_error, max_error)
    print(f"{case.name}: the largest difference at batch sizes {batch_sizes} is {worst_error:.2g}")
    return worst_error <= TOLERANCE


def rejects_negative_tokens(case):
    """ONNX counts a negative index from the end, which luge's embedding must not do."""
    session = onnxruntime.InferenceSession(case / "model.onnx")
    try:
        session.run(None, {session.get_inputs()[0].name: np.full_like(np.load(case / "1" / "input_0.npy"), -1)})
    except InvalidArgument as error:
        return "out of data bounds" in str(error)
    return False


with tempfile.TemporaryDirectory() as root:
    subprocess.run([sys.argv[1], root], check=True)
    cases = sorted(Path(root).iterdir())
    models = {f"model_{source.stem}" for source in (Path(__file__).parents[2] / "models").glob("*.cpp")}
    assert models == {case.name for case in cases if case.name.startswith("model_")}, "a model has no case"
    assert rejects_negative_tokens(Path(root) / "model_gpt")
    failed = [case.name for case in cases if not check_case(case)]
sys.exit(f"failed: {failed}" if failed else 0)
