"""No command deletes or replaces a file that imgcls did not write."""

import shutil
from pathlib import Path

import pytest
from helpers import in_process, make_folders, read_csv, save, saved_model
from PIL import Image

from imgcls import ImgclsError
from imgcls.cli import app
from imgcls.data.demo import Demo, generate_demo

MINE = b"path,label\r\nmine.jpg,cracks\r\n"
# Each command, and files of the user's that stand where it would write or delete.
REFUSED = [
    ("predict model photos --out labels.csv", "labels.csv"),
    ("predict model photos --out photos/a/p0.png", None),
    ("predict model photos --explain photos/a", "photos/a/index.html"),
    ("predict model photos --explain notes", "notes"),
    ("predict model photos --tile --explain review", "review/tiles.csv"),
    ("predict model photos --tile --out p.csv", "p-tiles.csv"),
    ("predict model photos --tile --out p.csv", "p-regions.csv"),
    ("predict model photos --tile --out p.csv", "p-regions.json"),
    ("predict model photos --tile --out p.csv", "p-overlays/index.html"),
    ("export model --onnx mine.onnx", "mine.onnx"),
    ("export model --onnx model/weights.safetensors", None),
    ("export model --onnx photos", None),
    ("download lists photos", "photos/failures.csv"),
    ("pull run mine", "mine/model.json"),
    ("pull run mine", "mine"),
    ("report mine", "mine/summary.json mine/run.json mine/report.html"),
    ("review mine", "mine/summary.json mine/run.json mine/corrections.csv"),
    ("compare mine model photos", "mine/summary.json mine/run.json mine/corrections.csv"),
    ("tune photos --after mine", "mine/summary.json mine/run.json mine/corrections.csv"),
    ("tune photos --results . --name mine", "mine/split.csv"),
    ("tune photos --results . --name mine --resume", "mine/run.json mine/split.csv"),
]
HARMLESS = [
    ("audit photos", "cache/audits/mine/facts-1.parquet"),
    ("evaluate model photos", None),
    ("runs .", "mine/summary.json"),
    ("pull run copy", "copy/.gitignore"),
    ("cache list", "cache/weights/mine/backbone.safetensors"),
    (
        "cache clear",
        "cache/weights/mine/backbone.safetensors cache/weights/resnet18.a1_in1k-224px/notes.txt "
        "cache/embeddings/sizes/mine.json cache/demos/holiday/cat/0001.jpg cache/mine.txt "
        "cache/shards/224px-rgb/train.parquet cache/audits/2026/facts.csv",
    ),
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IMGCLS_CACHE", str(tmp_path / "cache"))
    make_folders(tmp_path / "photos", count=5)
    shutil.copytree(saved_model(tmp_path / "model"), "run/models/tiny")
    for name in ("run/summary.json", "run/run.json"):
        Path(name).write_text(
            '{"format": 1, "best": "tiny", "candidates": [], "finished": true, "seconds": 1}'
        )
    plant("lists/cars.txt")


def plant(names):
    for name in (names or "").split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(b'{"mine": 1}' if name.endswith(".json") else MINE)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_every_command_is_tried():
    commands = {name for name in app if not name.startswith("-")}
    assert {line.split()[0] for line, _ in REFUSED + HARMLESS} == commands


@pytest.mark.parametrize(("line", "mine"), REFUSED)
def test_a_users_file_in_the_way_is_a_refusal(line, mine):
    plant(mine)
    before = files()
    with pytest.raises(ImgclsError):
        in_process(*line.split())
    assert {
        path: content for path, content in files().items() if "cache" not in path.parts
    } == before


@pytest.mark.parametrize(("line", "mine"), HARMLESS)
def test_other_commands_leave_them_alone(line, mine):
    plant(mine)
    before = files()
    in_process(*line.split())
    assert before.items() <= files().items()


def test_clearing_the_cache_deletes_all_that_imgcls_put_there():
    in_process("audit", "photos")
    generate_demo(
        Demo(subject="concrete", classes="ab", photos_per_class=2), str(Path("cache").resolve())
    )
    plant(f"cache/shards/16px-rgb/{'0' * 32}.parquet cache/shards/16px-rgb/.{'0' * 32}.partial")
    assert "shards/16px-rgb" in in_process("cache", "list")
    in_process("cache", "clear")
    assert not list(Path("cache").glob("*/*"))


def test_earlier_outputs_are_replaced_and_overlays_never_become_photos():
    line = "predict model photos --tile --out photos/p.csv --explain photos/a"
    before = in_process("audit", "photos")
    in_process(*line.split())
    written = files().keys()
    in_process(*line.split())
    assert files().keys() == written and len(read_csv("photos/p.csv")) == 10
    assert in_process("audit", "photos") == before
    for _ in range(2):
        in_process("export", "model", "--onnx", "m.onnx")


@pytest.mark.parametrize(
    "edit",
    [
        lambda row: row.replace(",a,", ",x,").replace(",b,", ",a,").replace(",x,", ",b,"),
        lambda row: row.replace("unsure", "checked on site"),
        lambda row: row + ",ask Monday",
    ],
)
def test_predictions_that_someone_corrected_are_theirs(edit):
    in_process("predict", "model", "photos", "--out", "p.csv")
    *others, last = Path("p.csv").read_text().splitlines()
    Path("p.csv").write_text("\n".join([*others, edit(last)]))
    with pytest.raises(ImgclsError, match="left alone"):
        in_process("predict", "model", "photos", "--out", "p.csv")


def test_a_picture_saved_over_an_overlay_is_kept():
    in_process("predict", "model", "photos/a/p0.png", "--explain", "review")
    overlay = next(Path("review").glob("*.jpg"))
    mine = save(Image.open(overlay).rotate(90), overlay).read_bytes()
    in_process("predict", "model", "photos/a/p0.png", "--explain", "review")
    assert [path.read_bytes() == mine for path in Path("review").glob("*.jpg")].count(False) == 1
    assert mine in files().values()
    page = Path("review/index.html")
    page.write_text(page.read_text().replace("</h1>", "</h1>Ask Monday"))
    with pytest.raises(ImgclsError, match="left alone"):
        in_process("predict", "model", "photos/a/p0.png", "--explain", "review")


def test_a_link_is_written_through():
    Path("latest.csv").symlink_to("monday.csv")
    in_process("predict", "model", "photos", "--out", "latest.csv")
    assert Path("latest.csv").is_symlink() and len(read_csv("monday.csv")) == 10
