"""Times one JAX + optax training step of each workload of ../steps.cpp.

usage: time_jax.py [WORKLOAD ...]      (JAX uses every core it may run on: pin it with taskset)
Prints one JSON line per workload and mode: `jit` is one compiled call per step,
`scan` compiles a run of steps into one call, which leaves no Python in the loop.
"""

import os
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax, nn
from timing import report_timing
from workloads import NAMED_WORKLOADS, parse_workload

Tree = Any  # arrays in nested tuples and lists
Workload = tuple[Tree, Tree, Callable[[Tree, Array, Array], Array]]  # parameters, a batch and the loss

rng = np.random.default_rng(0)


def sample_uniform(*shape: int, scale: float = 1.0) -> Array:
    return jnp.asarray(rng.uniform(-scale, scale, shape), jnp.float32)


def init_layer(*shape: int) -> Tree:
    scale = float(np.prod(shape[:-1])) ** -0.5
    return sample_uniform(*shape, scale=scale), sample_uniform(shape[-1], scale=scale)


def init_layers(*sizes: int) -> Tree:
    return [init_layer(a, b) for a, b in pairwise(sizes)]


def init_affine(n: int) -> Tree:
    return jnp.ones(n), jnp.zeros(n)


def dense(p: Tree, x: Array) -> Array:
    return x @ p[0] + p[1]


def mlp(params: Tree, x: Array, act: Callable[[Array], Array] = nn.relu) -> Array:
    for p in params[:-1]:
        x = act(dense(p, x))
    return dense(params[-1], x)


def conv(p: Tree, x: Array, padding: str) -> Array:
    return lax.conv_general_dilated(x, p[0], (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")) + p[1]


def relu_pool(x: Array) -> Array:
    n, h, w, c = x.shape
    return nn.relu(x[:, : h // 2 * 2, : w // 2 * 2]).reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))


def norm(p: Tree, x: Array, axis: int | tuple[int, ...]) -> Array:
    return nn.standardize(x, axis) * p[0] + p[1]


def make_classifier(params: Tree, forward: Callable[[Tree, Array], Array], *shape: int) -> Workload:
    batch = jnp.abs(sample_uniform(*shape)), jnp.asarray(rng.integers(10, size=shape[0]))
    return params, batch, lambda p, x, y: optax.softmax_cross_entropy_with_integer_labels(forward(p, x), y).mean()


def make_regressor(batch: int, *sizes: int) -> Workload:
    data = sample_uniform(batch, sizes[0]), sample_uniform(batch, sizes[-1])
    return init_layers(*sizes), data, lambda p, x, y: ((mlp(p, x, jnp.tanh) - y) ** 2).mean()


def make_lenet(batch: int, channels: int, height: int, width: int) -> Workload:
    def forward(p: Tree, x: Array) -> Array:
        x = relu_pool(conv(p[1], relu_pool(conv(p[0], x, "SAME")), "VALID"))
        return mlp(p[2], x.reshape(len(x), -1))

    head = init_layers(16 * ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2), 120, 84, 10)
    return make_classifier(
        (init_layer(5, 5, channels, 6), init_layer(5, 5, 6, 16), head), forward, batch, height, width, channels
    )


def make_cnn(batch: int, channels: int, height: int, width: int, *stages: int) -> Workload:
    def forward(p: Tree, x: Array) -> Array:
        for weights, scale in p[0]:
            x = relu_pool(norm(scale, conv(weights, x, "SAME"), (0, 1, 2)))
        return mlp(p[1], x.reshape(len(x), -1))

    body = [(init_layer(3, 3, a, b), init_affine(b)) for a, b in pairwise([channels, *stages])]
    head = init_layers(stages[-1] * (height >> len(stages)) * (width >> len(stages)), 128, 10)
    return make_classifier((body, head), forward, batch, height, width, channels)


def make_lstm(batch: int, steps: int, features: int, size: int) -> Workload:
    def forward(p: Tree, x: Array) -> Array:
        def cell(state: Tree, projected: Array) -> tuple[Tree, None]:
            i, f, g, o = jnp.split(projected + dense(p[1], state[0]), 4, -1)
            c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
            return (nn.sigmoid(o) * jnp.tanh(c), c), None

        zero = jnp.zeros((batch, size))
        return dense(p[2], lax.scan(cell, (zero, zero), dense(p[0], x.swapaxes(0, 1)))[0][0])

    params = init_layer(features, 4 * size), init_layer(size, 4 * size), init_layer(size, 10)
    return make_classifier(params, forward, batch, steps, features)


def make_gpt(batch: int, length: int, d: int, heads: int, depth: int, vocab: int) -> Workload:
    blocks = [
        (init_affine(d), init_layer(d, 3 * d), init_layer(d, d), init_affine(d), init_layers(d, 4 * d, d))
        for _ in range(depth)
    ]

    def loss(p: Tree, tokens: Array, y: Array) -> Array:
        x = (p[0][tokens] + p[1]).reshape(-1, d)
        for ln1, qkv, proj, ln2, feed in p[2]:
            q, k, v = dense(qkv, norm(ln1, x, -1)).reshape(batch, length, 3, heads, -1).transpose(2, 0, 1, 3, 4)
            x = x + dense(proj, nn.dot_product_attention(q, k, v, is_causal=True).reshape(-1, d))
            x = x + mlp(feed, norm(ln2, x, -1), lambda h: nn.gelu(h, approximate=False))
        return optax.softmax_cross_entropy_with_integer_labels(dense(p[4], norm(p[3], x, -1)), y).mean()

    data = jnp.asarray(rng.integers(vocab, size=(batch, length))), jnp.asarray(rng.integers(vocab, size=batch * length))
    return (
        (sample_uniform(vocab, d), sample_uniform(length, d), blocks, init_affine(d), init_layer(d, vocab)),
        data,
        loss,
    )


def make_pinn(batch: int, *sizes: int) -> Workload:
    def loss(p: Tree, x: Array, y: Array) -> Array:
        du = jax.grad(lambda x: mlp(p, x, jnp.tanh).sum())
        return ((jax.grad(lambda x: du(x).sum())(x) - y) ** 2).mean()

    return init_layers(*sizes), (sample_uniform(batch, sizes[0]), sample_uniform(batch, sizes[0])), loss


FAMILIES: dict[str, Callable[..., Workload]] = {
    "regressor": make_regressor,
    "mlp": lambda batch, *sizes: make_classifier(init_layers(*sizes), mlp, batch, sizes[0]),
    "lenet": make_lenet,
    "cnn": make_cnn,
    "lstm": make_lstm,
    "gpt": make_gpt,
    "pinn": make_pinn,
}
SCAN_STEPS = {"regressor": 500, "pinn": 200, "mlp": 50}


def time_workload(name: str, mode: str) -> None:
    family, sizes = parse_workload(name)
    params, batch, loss = FAMILIES[family](*sizes)
    adam = optax.adam(1e-4)

    def step(state: Tree, batch: Tree) -> Tree:
        updates, moments = adam.update(jax.grad(loss)(state[0], *batch), state[1])
        return optax.apply_updates(state[0], updates), moments

    steps = SCAN_STEPS[family] if mode == "scan" else 1
    if mode == "scan":
        batch = jax.tree.map(lambda a: jnp.stack([a] * steps), batch)
        run = jax.jit(lambda s, b: lax.scan(lambda s, b: (step(s, b), None), s, b)[0], donate_argnums=0)
    else:
        run = jax.jit(step, donate_argnums=0)
    state = params, adam.init(params)

    def call() -> None:
        nonlocal state
        state = jax.block_until_ready(run(state, batch))

    report_timing(f"jax-{jax.__version__}-{mode}", name, len(os.sched_getaffinity(0)), call, steps)


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMED_WORKLOADS:
        family, sizes = parse_workload(name)
        short = family in SCAN_STEPS and sizes[0] * sum(a * b for a, b in pairwise(sizes[1:])) < 5e7
        for mode in ["jit", "scan"] if short else ["jit"]:  # Python's overhead is negligible in a long step
            time_workload(name, mode)
