"""Training on a GPU, beside a stock loop: fed by 16 DataLoader workers, and on preloaded tensors.

python benchmarks/gpu.py [CLASS_FOLDERS]      with no folder, it generates one
"""

import sys
import tempfile
import time
from collections.abc import Iterable

import timm
import torch
from common import store
from torch import nn
from torchvision import datasets, transforms
from training import through_ray

from imgcls.data.demo import generate_demo
from imgcls.models.catalog import ARCHITECTURES
from imgcls.models.layers import build_layers
from imgcls.study import Demo

EPOCHS = 3


def stock_model(name: str, classes: int) -> nn.Module:
    if name == "cnn":
        body, (width,) = build_layers(ARCHITECTURES["bridge-cnn"].layers, (3, 224, 224), 0.25)
    else:
        base = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True, num_classes=0)
        head, (width,) = build_layers(ARCHITECTURES[name].layers, (base.num_features,), 0.4)
        body = nn.Sequential(base.requires_grad_(False), head)
    return nn.Sequential(body, nn.Linear(width, classes))


def stock_loop(name: str, data: str) -> float:
    steps = [
        transforms.Resize((224, 224)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomAffine(15, (0.05, 0.05), (0.9, 1.1)),
        transforms.ColorJitter(brightness=0.1),
        transforms.ToTensor(),
    ]
    photos = datasets.ImageFolder(data, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(
        photos,
        32,
        shuffle=True,
        num_workers=16,
        pin_memory=True,
        persistent_workers=True,
        drop_last=True,
    )
    return timed_loop(stock_model(name, len(photos.classes)), loader)


def preloaded_loop(name: str) -> float:
    """The stock loop at its best: bf16, channels last, tuned kernels, and no augmentation."""
    torch.backends.cudnn.benchmark = True
    images = torch.rand(50 * 32, 224, 224, 3, device="cuda").permute(0, 3, 1, 2)
    labels = torch.randint(2, (len(images),), device="cuda")
    model = stock_model(name, 2).to(memory_format=torch.channels_last)
    return timed_loop(model, list(zip(images.split(32), labels.split(32), strict=True)), True)


def timed_loop(model: nn.Module, batches: Iterable, bf16: bool = False) -> float:
    trained = [p for p in model.cuda().parameters() if p.requires_grad]
    optimiser = torch.optim.Adam(trained, fused=bf16)
    for _ in range(EPOCHS):
        started, count = time.perf_counter(), 0
        for images, labels in batches:
            optimiser.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=bf16):
                logits = model(images.cuda(non_blocking=True))
            loss = nn.functional.cross_entropy(logits, labels.cuda(non_blocking=True))
            loss.backward()
            optimiser.step()
            count += len(labels)
        loss.item()  # waits for the device
    return count / (time.perf_counter() - started)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device.")
    with tempfile.TemporaryDirectory() as scratch:
        demo = Demo(subject="concrete", classes="abcdef", photos_per_class=800, size=256)
        data = sys.argv[1] if len(sys.argv) > 1 else generate_demo(demo, scratch)
        for name in ("cnn", "mobilenetv2"):
            speeds = {
                "imgcls": through_ray(data, scratch, EPOCHS, name),
                "stock": stock_loop(name, data),
                "preloaded": preloaded_loop(name),
            }
            rounded = {kind: round(speed) for kind, speed in speeds.items()}
            store("gpu", name, rounded | {"device": torch.cuda.get_device_name()})


if __name__ == "__main__":
    main()
