"""Training speed on a GPU, beside a stock ImageFolder and DataLoader loop with 16 loader workers.

python benchmarks/gpu.py [CLASS_FOLDERS]      with no folder, it generates one
"""

import sys
import tempfile
import time

import timm
import torch
from common import store
from torch import nn
from torchvision import datasets, transforms
from training import through_ray

from imgcls.data.demo import generate_demo
from imgcls.models.catalog import ARCHITECTURES
from imgcls.models.layers import build_layers
from imgcls.models.precision import best_device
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
    photos, device = datasets.ImageFolder(data, transforms.Compose(steps)), best_device()
    loader = torch.utils.data.DataLoader(
        photos,
        32,
        shuffle=True,
        num_workers=16,
        pin_memory=True,
        persistent_workers=True,
        drop_last=True,
    )
    model = stock_model(name, len(photos.classes)).to(device)
    optimiser = torch.optim.Adam(p for p in model.parameters() if p.requires_grad)
    for _ in range(EPOCHS):
        started = time.perf_counter()
        for images, labels in loader:
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimiser.step()
        loss.item()  # waits for the device
    return 32 * len(loader) / (time.perf_counter() - started)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device.")
    with tempfile.TemporaryDirectory() as scratch:
        demo = Demo(subject="concrete", classes="abcdef", photos_per_class=800, size=256)
        data = sys.argv[1] if len(sys.argv) > 1 else generate_demo(demo, scratch)
        for name in ("cnn", "mobilenetv2"):
            ours, stock = through_ray(data, scratch, EPOCHS, name), stock_loop(name, data)
            store(
                "gpu",
                name,
                {"device": torch.cuda.get_device_name(), "imgcls": ours, "stock": round(stock)},
            )


if __name__ == "__main__":
    main()
