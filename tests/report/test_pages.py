"""The report and the gallery, in a real browser."""

import shutil

import pytest
from helpers import AWKWARD_CLASSES, run
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = [pytest.mark.ray, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]


def visible_text(path, width):
    """Also checks that the page fits the width, shows every image and asks for nothing else."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(
            viewport={"width": width, "height": 900}
        )
        requests, dialogs = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: dialogs.append(dialog) or dialog.dismiss())
        page.goto(path.as_uri())
        page.evaluate(
            "Promise.all([...document.images].map(i => (i.loading = 'eager', i.decode())))"
        )
        assert not dialogs and all(url.startswith(("file:", "data:")) for url in requests)
        assert page.evaluate("document.images.length") > 5
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page.inner_text("body")


@pytest.mark.parametrize("width", [1280, 375])
def test_report_rebuilt_elsewhere(bridge_run, tmp_path, width):
    shutil.copytree(
        bridge_run[0], tmp_path / "run", ignore=shutil.ignore_patterns("*.html", "*.png")
    )
    moved = bridge_run[1].rename(tmp_path / "away")
    try:
        run("report", tmp_path / "run")
    finally:
        moved.rename(bridge_run[1])
    text = visible_text(tmp_path / "run" / "report.html", width)
    assert "The best model is" in text[:300] and "To find 30% of NA" in text
    assert all(name in text for name in (*AWKWARD_CLASSES, "Grad-CAM", "Seed 0"))
    assert (tmp_path / "run" / "report.html").stat().st_size < 10e6


def test_gallery(bridge_run, tmp_path):
    folder, data, _ = bridge_run
    run("predict", folder, data / AWKWARD_CLASSES[1], data / "NA", "--explain", tmp_path)
    for width in (1280, 375):
        text = visible_text(tmp_path / "index.html", width)
        assert AWKWARD_CLASSES[1] in text
        assert text.index("possible NA") < text.index("not classified")
