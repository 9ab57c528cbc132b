"""PyTorch's and NumPy's side of the sweep. It takes the arguments and the jobs of ../sweep.cpp."""

import json
import operator
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from time_torch import make_mlp
from timing import measure_microseconds
from torch import Tensor, nn, optim
from torch.distributions import Categorical, Normal, kl_divergence

Call = Callable[[], Any]

# Where luge copies and PyTorch returns a strided view, the PyTorch entry copies too.
OPS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(torch, name)
        for name in [
            "add",
            "sub",
            "mul",
            "div",
            "neg",
            "pow",
            "minimum",
            "maximum",
            "square",
            "sqrt",
            "exp",
            "expm1",
            "log",
            "sin",
            "cos",
            "abs",
            "sign",
            "relu",
            "tanh",
            "sigmoid",
            "sum",
            "clone",
            "matmul",
        ]
    },
    **{
        name: getattr(F, name)
        for name in [
            "softplus",
            "gelu",
            "silu",
            "elu",
            "leaky_relu",
            "mse_loss",
            "l1_loss",
            "huber_loss",
            "cross_entropy",
            "nll_loss",
        ]
    },
    "add.row": torch.add,
    "add.transposed": lambda a, b: a + b.T,
    "sub.column": torch.sub,
    "mul.number": lambda x: x * 1.5,
    "mul.short_row": torch.mul,
    "mul.short_column": torch.mul,
    "pow.number": lambda x: x.pow(1.7),
    "pow.cube": lambda x: x.pow(3),
    "clamp": lambda x: x.clamp(-1, 1),
    "where": lambda a, b, mask: torch.where(mask, a, b),
    "equal": torch.eq,
    "less": lambda x: x < 0.5,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "all_finite": lambda x: x.isfinite().all(),
    "dropout": lambda x: F.dropout(x, 0.3),
    "softmax": lambda x: x.softmax(-1),
    "softmax.axis0": lambda x: x.softmax(0),
    "softmax.short": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "log_softmax.channels": lambda x: x.log_softmax(1),
    "sum.axis0": lambda x: x.sum(0),
    "sum.short": lambda x: x.sum(1),
    "sum.long": lambda x: x.sum(0),
    "sum_to": lambda x, like: x.sum_to_size(like.shape),
    "mean": lambda x: x.mean(1),
    "mean.channels": lambda x: x.mean((0, 2, 3)),
    "var": lambda x: x.var(1),
    "max": lambda x: x.amax(1),
    "min": lambda x: x.amin(0),
    "argmax": lambda x: x.argmax(1),
    "argmax.short": lambda x: x.argmax(1),
    "argmin": lambda x: x.argmin(0),
    "logsumexp": lambda x: x.logsumexp(1),
    "norm": torch.linalg.vector_norm,
    "norm.rows": lambda x: torch.linalg.vector_norm(x, dim=1),
    "norm.p1": lambda x: torch.linalg.vector_norm(x, 1, dim=1),
    "reshape": lambda x: x.reshape(-1),
    "reshape.transposed": lambda x: x.T.reshape(-1),
    "transpose": lambda x: x.T.contiguous(),
    "permute": lambda x: x.permute(0, 2, 3, 1).contiguous(),
    "broadcast_to": lambda x, like: x.expand_as(like).contiguous(),
    "cast": lambda x: x.double() if x.dtype == torch.float32 else x.float(),
    "cast.integer": Tensor.long,
    "slice": lambda x: x[:, 1:].contiguous(),
    "slice.step": lambda x: x[:, ::2].contiguous(),
    "select": lambda x: x[:, 1].contiguous(),
    "chunk": lambda x: [part.contiguous() for part in x.chunk(4, 2)][1],
    "cat": lambda *x: torch.cat(x, 1),
    "stack": lambda *x: torch.stack(x, -1),
    "gather": lambda x, index: x.gather(1, index),
    "gather.axis0": lambda x, index: x.gather(0, index),
    "index_select": lambda x, index: x.index_select(1, index),
    "one_hot": lambda x, labels: F.one_hot(labels, x.shape[1]).to(x.dtype),
    "full": lambda x: torch.full_like(x, 2),
    "eye": lambda x: torch.eye(min(x.shape)),
    "arange": lambda x: torch.arange(x.numel(), dtype=x.dtype),
    "linspace": lambda x: torch.linspace(0, 1, x.numel()),
    "rand": torch.rand_like,
    "randn": torch.randn_like,
    "randint": lambda x: torch.randint(1000, x.shape),
    "randperm": lambda x: torch.randperm(x.numel()),
    "Categorical.sample": lambda x: Categorical(logits=x).sample(),
    "Categorical.log_prob": lambda x, classes: Categorical(logits=x).log_prob(classes),
    "Categorical.entropy": lambda x: Categorical(logits=x).entropy(),
    "Normal.rsample": lambda mean, deviation: Normal(mean, deviation).rsample(),
    "Normal.log_prob": lambda mean, deviation, x: Normal(mean, deviation).log_prob(x),
    "kl_divergence": lambda a, b: kl_divergence(Normal(a, b), Normal(b, b)),
    "hessian": lambda x: torch.autograd.functional.hessian(lambda v: v.logsumexp(0), x),
    "kl_div": partial(F.kl_div, reduction="batchmean"),
    "binary_cross_entropy": F.binary_cross_entropy_with_logits,
    "cross_entropy.smoothed": partial(F.cross_entropy, label_smoothing=0.1),
    "cross_entropy.soft": F.cross_entropy,
    "matmul.vector": torch.matmul,
    "matmul.batched": torch.matmul,
    "attention": partial(F.scaled_dot_product_attention, is_causal=True),
}

# Each factory takes the shapes of the inputs.
LAYERS: dict[str, Callable[..., nn.Module]] = {
    "Linear": lambda out, x: nn.Linear(x[1], out[0]),
    "Embedding": lambda table, _: nn.Embedding(*table),
    "Conv1d": lambda out, x: nn.Conv1d(x[1], out[0], 3),
    "Conv2d": lambda out, x: nn.Conv2d(x[1], out[0], 3, padding=1),
    "Conv2d.strided": lambda out, x: nn.Conv2d(x[1], out[0], 5, stride=2),
    "Conv2d.depthwise": lambda x: nn.Conv2d(x[1], x[1], 3, groups=x[1]),
    "ConvTranspose2d": lambda out, x: nn.ConvTranspose2d(x[1], out[0], 3, stride=2),
    "MaxPool1d": lambda _: nn.MaxPool1d(2),
    "MaxPool2d": lambda _: nn.MaxPool2d(2),
    "AvgPool1d": lambda _: nn.AvgPool1d(2),
    "AvgPool2d": lambda _: nn.AvgPool2d(2),
    "AdaptiveAvgPool2d": lambda _: nn.AdaptiveAvgPool2d(1),
    "AdaptiveMaxPool2d": lambda _: nn.AdaptiveMaxPool2d(3),
    "BatchNorm1d": lambda x: nn.BatchNorm1d(x[1]),
    "BatchNorm2d": lambda x: nn.BatchNorm2d(x[1]),
    "LayerNorm": lambda x: nn.LayerNorm(x[1]),
    "RMSNorm": lambda x: nn.RMSNorm(x[1]),
    "GroupNorm": lambda x: nn.GroupNorm(4, x[1]),
    "RNN": lambda x: nn.RNN(x[2], x[2], batch_first=True),
    "GRU": lambda x: nn.GRU(x[2], x[2], batch_first=True),
    "LSTM": lambda x: nn.LSTM(x[2], x[2], batch_first=True),
    "MultiheadAttention": lambda x: nn.MultiheadAttention(x[2], 4, batch_first=True),
    "TransformerBlock": lambda x: nn.TransformerEncoderLayer(
        x[2], 4, 4 * x[2], 0, "gelu", batch_first=True, norm_first=True
    ),
}

OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "optim.sgd": partial(optim.SGD, fused=True),
    "optim.momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "optim.nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "optim.rmsprop": optim.RMSprop,
    "optim.adam": partial(optim.Adam, fused=True),
    "optim.adagrad": partial(optim.Adagrad, fused=True),
    "optim.adamw": partial(optim.AdamW, fused=True),
    "optim.nadam": optim.NAdam,
    "optim.radam": optim.RAdam,
    "optim.adamax": optim.Adamax,
    "optim.adadelta": optim.Adadelta,
    "optim.muon": optim.Muon,
    "optim.lbfgs": partial(optim.LBFGS, history_size=5, max_iter=1),
}


def make_layer_call(layer: nn.Module, x: Tensor) -> Call:
    if isinstance(layer, nn.MultiheadAttention):
        return lambda: layer(x, x, x, need_weights=False)[0]
    return (lambda: layer(x)[0]) if isinstance(layer, nn.RNNBase) else partial(layer, x)


def make_update_call(name: str, weights: list[Tensor]) -> Call:
    for weight in weights:
        weight.requires_grad_().grad = torch.randn(weight.shape)
    optimizer = OPTIMIZERS[name](weights, lr=1e-4)

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        value = weights[0].cos().sum() + weights[1].cos().sum()
        value.backward()
        return value

    return partial(optimizer.step, compute_loss) if name == "optim.lbfgs" else optimizer.step


def make_read_call(name: str, values: np.ndarray, path: Path) -> Call:
    """Writes the file, which luge reads later."""
    with path.open("wb") as file:
        if name == "read.npy":
            np.save(file, values)
            return lambda: np.load(path)
        if name == "read.npz":
            np.savez(file, values=values)
            return lambda: np.load(path)["values"]
        if name == "read.csv":
            np.savetxt(file, values, "%.6f", ",")
            return lambda: np.loadtxt(path, values.dtype, delimiter=",")
        if name == "read.idx":
            big = values.dtype.newbyteorder(">")
            header = bytes([0, 0, 0x0D if big.itemsize == 4 else 0x0E, 2]) + np.array(values.shape, ">i4").tobytes()
            file.write(header + values.astype(big).tobytes())
            return lambda: np.fromfile(path, big, offset=len(header)).astype(values.dtype)
        import safetensors.numpy  # only one of the builds has it

        file.write(safetensors.numpy.save({"values": values}))
        return lambda: safetensors.numpy.load_file(path)


def make_training_call(name: str, x: Tensor, labels: Tensor) -> Call:
    """Loops over slices, which is faster than a DataLoader."""
    model = make_mlp([x.shape[1], 64, 10], nn.ReLU)
    adam = optim.Adam(model.parameters(), fused=True)

    def fit() -> None:
        for rows in torch.randperm(len(x)).split(64):
            adam.zero_grad()
            F.cross_entropy(model(x[rows]), labels[rows]).backward()
            adam.step()

    @torch.inference_mode()
    def predict() -> Tensor:
        return torch.cat([model(batch) for batch in x.split(256)])

    return {"fit": fit, "predict": predict, "evaluate": lambda: F.cross_entropy(predict(), labels).item()}[name]


def make_input(text: str, requires_grad: bool) -> Tensor:
    kind, *numbers = text.split(",")
    bound, *shape = map(int, numbers)
    if bound:
        return torch.randint(bound, shape)
    if kind == "?":
        return torch.rand(shape) < 0.5
    values = torch.randn(shape) if kind == "n" else 0.01 + 0.98 * torch.rand(shape)
    return values.requires_grad_(requires_grad and kind != "=")


def add_backward_pass(forward: Call, leaves: list[Tensor]) -> Call:
    gradient = torch.ones_like(forward())

    def run_passes() -> None:
        for leaf in leaves:
            leaf.grad = None
        forward().backward(gradient)

    return run_passes


def prepare_call(name: str, x: list[Tensor], backward: bool, file: Path) -> Call | None:
    if name in OPS or name in LAYERS:
        call: Call
        if name in OPS:
            call, leaves = partial(OPS[name], *x), x
        else:
            layer = LAYERS[name](*(tensor.shape for tensor in x)).requires_grad_(backward)
            call, leaves = make_layer_call(layer, x[-1]), [x[-1], *layer.parameters()]
        return add_backward_pass(call, leaves) if backward else call
    if name.startswith("optim."):
        return make_update_call(name, x) if name in OPTIMIZERS else None
    return make_read_call(name, x[0].numpy(), file) if name.startswith("read.") else make_training_call(name, *x)


def main(directory: str, seconds: str, windows: str) -> None:
    torch.distributions.Distribution.set_default_validate_args(False)
    for line in sys.stdin:
        job, name, dtype, passes, *texts = line.split()
        if name == "read.safetensors" and not find_spec("safetensors"):
            continue
        torch.set_default_dtype(getattr(torch, dtype))
        backward = passes == "backward"
        if call := prepare_call(name, [make_input(text, backward) for text in texts], backward, Path(directory, job)):
            print(json.dumps({"job": int(job), "us": measure_microseconds(call, float(seconds), int(windows))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
