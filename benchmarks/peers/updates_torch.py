"""Times PyTorch's fused Adam on the tensors of ../updates.cpp."""

import torch
from timing import report_timing

for side in (50, 250, 1582):
    weights = [torch.randn(side, side, requires_grad=True) for _ in range(4)]
    for weight in weights:
        weight.grad = torch.randn(side, side)
    report_timing(
        "torch", f"adam {4 * side * side}", torch.get_num_threads(), torch.optim.Adam(weights, fused=True).step
    )
