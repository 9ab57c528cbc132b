"""Times one PyTorch training step of each workload of ../steps.cpp.

usage: time_torch.py [--threads N] [--modes eager,compile,bf16] [WORKLOAD ...]
Prints one JSON line per workload and mode.
"""

import argparse
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from timing import report_timing
from torch import Tensor, nn
from workloads import NAMED_WORKLOADS, parse_workload

Workload = tuple[nn.Module, Callable[[], Tensor]]  # a model and its loss


def make_mlp(sizes: list[int], act: type[nn.Module]) -> nn.Sequential:
    layers = []
    for a, b in pairwise(sizes):
        layers += [nn.Linear(a, b), act()]
    return nn.Sequential(*layers[:-1])


class Block(nn.Module):
    def __init__(self, d: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln1, self.ln2 = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.proj = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.mlp = make_mlp([d, 4 * d, d], nn.GELU)

    def forward(self, x: Tensor) -> Tensor:
        b, t, d = x.shape
        q, k, v = self.qkv(self.ln1(x)).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).reshape(b, t, d))
        return x + self.mlp(self.ln2(x))


class Gpt(nn.Module):
    def __init__(self, context: int, d: int, heads: int, blocks: int, vocab: int) -> None:
        super().__init__()
        self.tok, self.pos = nn.Embedding(vocab, d), nn.Embedding(context, d)
        self.body = nn.Sequential(*[Block(d, heads) for _ in range(blocks)], nn.LayerNorm(d), nn.Linear(d, vocab))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(self.tok(x) + self.pos.weight).flatten(0, 1)


class Lstm(nn.Module):
    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.rnn, self.head = nn.LSTM(features, size, batch_first=True), nn.Linear(size, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(x)[0][:, -1])


def make_classifier(model: nn.Module, *shape: int) -> Workload:
    x, y = torch.rand(*shape), torch.randint(10, shape[:1])
    if x.dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    return model, lambda: F.cross_entropy(model(x), y)


def make_regressor(batch: int, *sizes: int) -> Workload:
    model, x, y = make_mlp(list(sizes), nn.Tanh), torch.randn(batch, sizes[0]), torch.randn(batch, sizes[-1])
    return model, lambda: F.mse_loss(model(x), y)


def make_lenet(batch: int, channels: int, height: int, width: int) -> Workload:
    first = nn.Conv2d(channels, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)
    head = make_mlp([16 * ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2), 120, 84, 10], nn.ReLU)
    return make_classifier(nn.Sequential(*first, *second, nn.Flatten(), head), batch, channels, height, width)


def make_cnn(batch: int, channels: int, height: int, width: int, *stages: int) -> Workload:
    model = nn.Sequential()
    for a, b in pairwise([channels, *stages]):
        model.extend([nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)])
    model.extend(
        [nn.Flatten(), make_mlp([stages[-1] * (height >> len(stages)) * (width >> len(stages)), 128, 10], nn.ReLU)]
    )
    return make_classifier(model, batch, channels, height, width)


def make_gpt(batch: int, tokens: int, d: int, heads: int, blocks: int, vocab: int) -> Workload:
    model = Gpt(tokens, d, heads, blocks, vocab)
    x, y = torch.randint(vocab, (batch, tokens)), torch.randint(vocab, (batch * tokens,))
    return model, lambda: F.cross_entropy(model(x), y)


def make_pinn(batch: int, *sizes: int) -> Workload:
    model, x = make_mlp(list(sizes), nn.Tanh), torch.rand(batch, sizes[0], requires_grad=True)

    def compute_loss() -> Tensor:
        (du,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (ddu,) = torch.autograd.grad(du.sum(), x, create_graph=True)
        return F.mse_loss(ddu, torch.sin(x.detach()))

    return model, compute_loss


def make_dense(batch: int, *sizes: int) -> Workload:
    return make_classifier(make_mlp(list(sizes), nn.ReLU), batch, sizes[0])


FAMILIES: dict[str, Callable[..., Workload]] = {
    "regressor": make_regressor,
    "mlp": make_dense,
    "lenet": make_lenet,
    "cnn": make_cnn,
    "lstm": lambda batch, steps, features, size: make_classifier(Lstm(features, size), batch, steps, features),
    "gpt": make_gpt,
    "pinn": make_pinn,
}


def make_step(name: str, mode: str) -> Callable[[], None]:
    torch.manual_seed(0)
    family, sizes = parse_workload(name)
    model, loss = FAMILIES[family](*sizes)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    if mode == "bf16":
        loss = torch.autocast("cpu", torch.bfloat16)(loss)
    if mode == "compile":
        torch.compiler.reset()
        loss = torch.compile(loss)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(NAMED_WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--modes", default="eager,compile,bf16")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(args.threads)
    for name in args.workloads:
        for mode in args.modes.split(","):
            if (parse_workload(name)[0], mode) != ("pinn", "compile"):  # torch.compile has no double backward
                report_timing(f"torch-{torch.__version__}-{mode}", name, args.threads, make_step(name, mode))
