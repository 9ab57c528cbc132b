"""Times PyTorch's single-sample inference, eager and as frozen TorchScript."""

from functools import partial

import torch
from time_torch import make_mlp
from timing import report_timing
from torch import nn

torch.set_num_threads(1)
for name, sizes, activation in [("tiny", [8, 64, 64, 4], nn.Tanh), ("mlp", [784, 256, 128, 10], nn.ReLU)]:
    model = make_mlp(sizes, activation).eval()
    sample = torch.randn(1, sizes[0])
    for mode, variant in [("eager", model), ("script", torch.jit.freeze(torch.jit.trace(model, sample)))]:
        with torch.inference_mode():
            report_timing(f"torch {torch.__version__} {mode}", f"predict_{name}", 1, partial(variant, sample))
