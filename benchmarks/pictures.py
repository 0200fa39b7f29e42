"""The README's pictures, from the synthetic set: a traced crack, and the top of a report.

python benchmarks/pictures.py      needs Chromium
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import HERE
from PIL import Image, ImageDraw, ImageFilter
from playwright.sync_api import sync_playwright

import imgcls
from imgcls.data.demo import generate_demo
from imgcls.study import Demo

DOCS = HERE.parent / "docs"
WIDTH, HEIGHT = 1024, 384


def wall() -> Image.Image:
    """Concrete like the set's, many photos wide, with a crack that forks."""
    random, mask = np.random.default_rng(3), Image.new("L", (WIDTH, HEIGHT))
    start = np.array([50.0, 120.0])
    for heading, steps in ((0.08, 230), (0.7, 60)):
        turns = heading + random.normal(0, 0.6, steps) + 0.4 * np.sin(np.arange(steps) / 14)
        path = start + 4.6 * np.cumsum(np.c_[np.cos(turns), np.sin(turns)], axis=0)
        ImageDraw.Draw(mask).line(path.ravel().tolist(), 255, 2)
        start = path[steps // 3]
    grey = 150 - 70.0 * np.asarray(mask.filter(ImageFilter.GaussianBlur(0.6))) / 255
    for cell, strength in ((32, 3), (2, 5)):
        coarse = random.standard_normal((HEIGHT // cell, WIDTH // cell), np.float32)
        grey += strength * np.asarray(Image.fromarray(coarse).resize(mask.size, Image.BICUBIC))
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8)).convert("RGB")


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    demo = Demo(subject="concrete", classes=("no defect", "cracks"), photos_per_class=150)
    photos = generate_demo(demo, scratch)
    run = imgcls.tune(photos, budget="90s", results=scratch, name="synthetic")
    (found,) = imgcls.load(run.path).predict(wall(), tile=True, explain=True)
    found.overlay.save(DOCS / "traced.jpg", quality=85)
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
    )
    page = browser.new_page(viewport={"width": 1080, "height": 760})
    page.set_content(Path(run.report).read_text().replace(scratch, "results"))
    page.screenshot(path=DOCS / "report.png")
