"""Checks that weights transfer between luge and PyTorch, and that TensorBoard and Python's csv read luge's logs.

scripts/outside exchange
python tests/outside/exchange.py build/tests/exchange [NETWORK ...]
"""

import csv
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file, save_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(6, 6), nn.Linear(6, 6)
        self.decode.weight = self.encode.weight

    def forward(self, x):
        return self.decode(torch.tanh(self.encode(x)))


class SequenceModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 32, 0, "gelu", batch_first=True, norm_first=True)
        self.lstm = nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(self.block(self.embed(x)))[0]


def make_mlp():
    inner = nn.Sequential(nn.Linear(33, 7, bias=False), nn.Tanh())
    return nn.Sequential(nn.Linear(6, 33), nn.ReLU(), nn.Dropout(0.5), inner, nn.Linear(7, 3))


def make_cnn():
    first = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, nn.Conv2d(8, 4, 3, groups=2), nn.Flatten(), nn.Linear(24, 5))


NETWORKS = {
    "mlp": (make_mlp, lambda: torch.randn(9, 6)),
    "tied": (Tied, lambda: torch.randn(9, 6)),
    "cnn": (make_cnn, lambda: torch.randn(9, 3, 8, 10)),
    "sequence": (SequenceModel, lambda: torch.randint(11, (9, 7))),
}


def run_luge(*arguments):
    subprocess.run([sys.argv[1], *arguments], check=True)


def compare_outputs(label, model, x, directory):
    difference = (model.eval()(x) - load_file(directory / "output.safetensors")["y"]).abs().max().item()
    print(f"{label}: outputs differ by {difference:.1e}")
    assert difference <= 1e-5


def check_network(name, directory):
    make_model, make_input = NETWORKS[name]
    x = make_input()
    save_file({"x": x}, directory / "input.safetensors")

    run_luge("train", name, directory)
    model = make_model()
    model.load_state_dict(load_file(directory / "luge.safetensors"), strict=True)
    compare_outputs(f"{name}, luge to PyTorch", model, x, directory)

    checkpoint = load_file(directory / "checkpoint.safetensors")
    assert checkpoint["run.epochs"] == 5
    assert all(torch.equal(checkpoint["model." + key], value) for key, value in model.state_dict().items())
    contents = (directory / "checkpoint.safetensors").read_bytes()
    assert zlib.crc32(contents[:-4]) == int.from_bytes(contents[-4:], "little")

    for dtype in [torch.float32, torch.float64, torch.float16, torch.bfloat16]:
        model = make_model()
        model(x)  # updates the running statistics
        save_model(model.to(dtype), directory / "torch.safetensors")  # keeps one name of a tied weight
        run_luge("run", name, directory)
        compare_outputs(f"{name}, PyTorch to luge as {dtype}", model.float(), x, directory)


def check_logs(directory):
    run_luge("log", directory)
    with open(directory / "history.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == list("123456")
    events = EventAccumulator(str(directory)).Reload()
    special_name = '=précision, "<b>"'
    for tag, column in [("loss", "loss"), ("lr", "lr"), (special_name, "'" + special_name)]:
        logged = [(event.step, event.value) for event in events.Scalars(tag)]
        assert logged == [(int(row["step"]), np.float32(row[column])) for row in rows], (tag, logged)
    assert [event.value for event in events.Scalars(special_name)] == [epoch / 8 for epoch in range(6)]
    assert [event.step for event in events.Scalars("step/loss")] == list(range(3, 25, 3))
    print("TensorBoard reads each epoch of a resumed run once, with the values of the CSV")


if __name__ == "__main__":
    torch.manual_seed(0)
    for network in sys.argv[2:] or NETWORKS:
        with tempfile.TemporaryDirectory() as directory:
            check_network(network, Path(directory))
    with tempfile.TemporaryDirectory() as directory:
        check_logs(Path(directory))
