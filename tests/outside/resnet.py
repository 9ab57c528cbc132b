"""Checks that timm's pretrained ResNet-18, from huggingface.co, loads unchanged and matches PyTorch's logits.

scripts/outside resnet
"""

import subprocess
import sys
import tempfile

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
model = timm.create_model("resnet18").eval()
model.load_state_dict(load_file(weights))

torch.manual_seed(0)
for shape in [(2, 3, 224, 224), (1, 3, 97, 131)]:
    images = torch.randn(shape)
    with tempfile.TemporaryDirectory() as directory, torch.no_grad():
        save_file({"images": images}, f"{directory}/in")
        subprocess.run([sys.argv[1], weights, f"{directory}/in", f"{directory}/out"], check=True)
        difference = (load_file(f"{directory}/out")["logits"] - model(images)).abs().max().item()
    print(f"{shape}: the largest difference is {difference:.2g}")
    assert difference < 1e-3
