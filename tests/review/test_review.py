"""The weekly loop: review in a real browser, train again, and compare."""

import contextlib
import csv
import io
import json
import re
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import requests
from helpers import command, in_process, picture, read_csv, save
from playwright.sync_api import expect, sync_playwright
from searching import search, tiny_backbone

from imgcls.review.desk import Desk
from imgcls.review.server import listen
from imgcls.run import Run

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
CLASSES = ["<img src=x onerror=alert(1)>", "=b", "c"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A photo named `p7` belongs in class 7 % 3, and one in ten lies in another."""
    folder = tmp_path_factory.mktemp("loop")
    for n in range(150):
        save(picture(n, n % 3), folder / "data" / CLASSES[n % 3 - (n % 10 == 0)] / f"p{n}.png")
    for n in range(200, 230):
        save(picture(n, n % 3), folder / "new" / f"p{n}.png")
    for name in CLASSES[1:]:
        save(picture(301, 1), folder / "data" / name / "p301.png")
    options = tiny_backbone(folder) | {"budget": "25s", "groups": "none"}
    return search(folder / "data", results=str(folder), name="first", **options), folder


@pytest.fixture
def run(first, tmp_path):
    return Run(str(shutil.copytree(first[0].path, tmp_path / "first")))


@contextlib.contextmanager
def served(run, *paths):
    (desk := Desk(run, list(map(str, paths)))).prepare()
    assert not desk.activity
    server, address = listen(desk)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield address
    server.shutdown()


@contextlib.contextmanager
def browsing(address, width=1280):
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        context = browser.new_context(viewport={"width": width, "height": 800})
        faults, asked = [], []
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda request: asked.append(request.url))
        context.on("dialog", lambda d: d.accept() if d.type != "alert" else faults.append(d))
        (page := context.new_page()).goto(address)
        yield page
        assert not faults and all(url.startswith(address) for url in asked)


def truth(path):
    return CLASSES[int(Path(path).stem[1:]) % 3]


def decisions(run):
    rows = read_csv(f"{run.path}/corrections.csv")
    return {Path(row["path"]).name: row["label"].removeprefix("'") for row in rows}


def saved(page, count):
    expect(page.locator("#saved")).to_contain_text(f"Saved: {count} decided")


def label_rightly(page, queue, most):
    page.click(f"#queue-{queue}")
    expect(page.locator("#one")).to_be_visible()
    for _ in range(most):
        if page.locator("#one").is_visible():
            page.keyboard.press(str(CLASSES.index(truth(page.inner_text("#path"))) + 1))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.png")}


def test_review_retrain_and_compare(first, run, tmp_path):
    folder, before = first[1], contents(first[1] / "data") | contents(first[1] / "new")
    with served(run, folder / "new") as address, browsing(address) as page:
        expect(page.locator("#facts")).to_contain_text("Model:")
        expect(page.locator("#near img")).to_have_count(4)
        page.evaluate(
            "Promise.all([...document.querySelectorAll('#one img')].map(i => i.decode()))"
        )
        for queue, most in (("wrong", 30), ("alike", 2), ("new", 12), ("test", 40)):
            label_rightly(page, queue, most)
        expect(page.locator("#saved")).to_contain_text("Saved")
        next_command = shlex.split(page.inner_text("#command"))
        exported = requests.get(f"{address}labels.csv").text
    assert all(label == truth(name) for name, label in decisions(run).items())
    assert before == contents(folder / "data") | contents(folder / "new")
    rows = list(csv.DictReader(io.StringIO(exported)))
    assert len(rows) == 150 + 2 + 12
    assert sum(row["label"].removeprefix("'") != truth(row["path"]) for row in rows) <= 2

    subprocess.run(command(*next_command[1:], "--results", tmp_path, "--name", "next"), check=True)
    then, now = (
        {r["path"]: r for r in read_csv(f"{p}/split.csv")} for p in (run.path, tmp_path / "next")
    )
    assert all(now[path]["split"] == row["split"] for path, row in then.items())
    assert [row["split"] for path, row in now.items() if "/new/" in path] == ["train"] * 12
    assert len(now) == 150 + 2 + 12
    assert Run(str(tmp_path / "next")).summary["best"] == run.summary["best"]
    opening = re.sub(
        "<.*?>", "", (tmp_path / "next" / "report.html").read_text().split("<body>")[1]
    )
    assert re.search(r"Since first: 1\d labels changed, 13 photos added", opening[:300])
    result = json.loads(in_process("compare", run.path, tmp_path / "next", "--json"))
    assert result["images"] == run.summary["tested_on"] and result["new"] > 0.9
    assert result["verdict"] != "worse"


@pytest.mark.parametrize("width", [1280, 375])
def test_buttons_grid_undo_and_a_new_class(first, run, width):
    with served(run, first[1] / "new") as address, browsing(address, width) as page:
        expect(page.locator("#one")).to_be_visible()
        name = Path(page.inner_text("#path")).name
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert CLASSES[0] in page.inner_text("#classes")
        page.click("#drop")
        saved(page, 1)
        assert decisions(run) == {name: ""}
        page.reload()
        page.click("#undo")
        saved(page, 0)
        expect(page.locator("#path")).to_contain_text(name)
        page.fill("#name", "rust, flaking")
        page.keyboard.press("Enter")
        saved(page, 1)
        assert decisions(run) == {name: "rust, flaking"}
        page.click("#zoom-in")
        page.click("#zoom")
        page.click("#queue-new")
        page.click("#view")
        page.locator("#grid button").nth(3).click()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.click("#confirm")
        saved(page, 24)
        page.keyboard.press("Backspace")
        saved(page, 1)


def test_decisions_survive_a_second_tab_an_edit_and_a_killed_server(run):
    started = subprocess.Popen(command("review", run.path), stdout=subprocess.PIPE, text=True)
    with started as server, contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        page = stack.enter_context(browsing(address := server.stdout.readline().split()[1]))
        (other := page.context.new_page()).goto(address)
        label_rightly(other, "test", 3)
        saved(other, 3)
        with open(f"{run.path}/corrections.csv", "a") as file:
            file.write("c/p301.png,c\n")
        label_rightly(page, "wrong", 2)
        saved(page, 6)
        server.kill()
        server.wait()
        waiting = page.inner_text("#path")
        page.keyboard.press("1")
        expect(page.locator("#error")).to_contain_text("Not saved")
        expect(page.locator("#path")).to_have_text(waiting)
    assert len(decisions(run)) == Desk(run).state()["queues"]["decided"]["size"] == 6


def test_moved_photos_are_found_again_and_are_not_new(first, run, tmp_path):
    moved = (first[1] / "data").rename(tmp_path / "moved")
    try:
        with served(run, moved) as address:
            photo = requests.get(f"{address}queue/wrong/0").json()["items"][0]
            assert requests.get(f"{address}large/{photo['id']}").ok
            new = requests.get(f"{address}queue/new/0").json()["items"]
            assert [Path(item["path"]).name for item in new] == ["p301.png"]  # in no split
    finally:
        moved.rename(first[1] / "data")


def test_the_model_has_no_say_on_test_photos(run):
    with served(run) as address:
        tested = requests.get(f"{address}queue/test/0").json()["items"]
        doubted = requests.get(f"{address}queue/wrong/0").json()["items"]
        assert tested and not any({"opinion", "answer"} & item.keys() for item in tested)
        assert doubted and {item["split"] for item in doubted} <= {"train", "val"}
        assert requests.get(f"{address}map/{tested[0]['id']}").status_code == 404
        assert requests.get(f"{address}near/{tested[0]['id']}").json() == []
        near = requests.get(f"{address}near/{doubted[0]['id']}").json()
        assert {item["split"] for item in near} <= {"train", "val"}


def test_only_its_own_page_is_served_and_only_the_runs_photos(run):
    with served(run) as address:
        root = address.rsplit("/", 2)[0]
        assert root.startswith("http://127.0.0.1:")
        photo = requests.get(f"{address}queue/test/0").json()["items"][0]["id"]
        assert requests.get(f"{address}large/{photo}").ok
        decision = [{"id": photo, "labels": ["c"]}]
        refused = [
            requests.get(f"{root}/"),
            requests.get(f"{root}/wrong-token/large/{photo}"),
            requests.get(f"{address}state", headers={"Host": "elsewhere.test"}),
            requests.post(
                f"{address}decisions", json=decision, headers={"Origin": "http://a.test"}
            ),
            requests.post(f"{address}decisions", data=json.dumps(decision)),
            requests.post(f"{address}decisions", json=[{"id": photo, "labels": ["a|b"]}]),
            requests.post(f"{address}decisions", json=[{"id": "0" * 32, "labels": ["c"]}]),
            requests.get(f"{address}large/{'0' * 32}"),
            requests.get(f"{address}static/..%2Fserver.py"),
        ]
    assert [answer.status_code for answer in refused] == [
        403,
        403,
        400,
        403,
        415,
        400,
        404,
        404,
        404,
    ]
    assert not Path(run.path, "corrections.csv").exists()


def test_several_labels_among_a_hundred_classes(tmp_path):
    names = [f"kind {n:02}" for n in range(100)]
    with open(tmp_path / "labels.csv", "w") as file:
        file.write("path,labels\n")
        for n in range(300):
            save(picture(n, n % 3), tmp_path / f"p{n}.png")
            file.write(f"p{n}.png,{names[n % 3]}|{names[3 + n % 97]}\n")
    run = search(tmp_path / "labels.csv", **tiny_backbone(tmp_path), budget="1s", groups="none")
    with served(run) as address, browsing(address) as page:
        page.click("#queue-test")
        expect(page.locator("#one")).to_be_visible()
        first = int(Path(page.inner_text("#path")).stem[1:])
        page.keyboard.press(str(first % 3 + 1))
        page.keyboard.press("/")
        page.keyboard.type(f"KIND {3 + first % 97:02}\n")
        page.keyboard.press("Enter")
        second = int(Path(page.inner_text("#path")).stem[1:])
        page.keyboard.press(str((second + 1) % 3 + 1))
        page.keyboard.press("Enter")
        saved(page, 2)
    both = sorted([names[second % 3], names[(second + 1) % 3], names[3 + second % 97]])
    assert decisions(run) == {f"p{first}.png": "|", f"p{second}.png": "|".join(both)}
