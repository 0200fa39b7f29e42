import json

import pytest
from helpers import make_folders, run
from hypothesis import given
from hypothesis import strategies as st

from imgcls.tables import as_text, from_text


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda folder: folder, "holds no images"),
        (lambda folder: make_folders(folder, ["only"]), "Only one class"),
        (lambda folder: make_folders(folder, count=2), "too small to split"),
        (
            lambda folder: (folder / "l.csv").write_text("path\na.jpg") and folder / "l.csv",
            "no label column",
        ),
    ],
)
def test_bad_data_gets_one_sentence(tmp_path, prepare, message):
    done = run("tune", prepare(tmp_path), "--results", tmp_path / "results", succeeds=False)
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "results").exists()


def test_audit_prints_only_json(tmp_path):
    result = json.loads(run("audit", make_folders(tmp_path), "--json").stdout)
    assert (result["classes"], result["skipped"], result["duplicates"]) == (
        {"a": 10, "b": 10},
        [],
        [],
    )


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import imgcls.cli", "{'torch', 'ray', 'numpy'}"),
        (
            "import imgcls.training.loop, imgcls.inference.batch, imgcls.inference.evaluate",
            "{'ray'}",
        ),
        ("import imgcls.report.page", "{'ray', 'torch'}"),
        ("import imgcls.runtime.network_trial", "{'torch'}"),
    ],
)
def test_heavy_imports_stay_where_they_belong(code, absent):
    assert (
        run(f"{code}; import sys; print({absent} & set(sys.modules))", program=["-c"]).stdout
        == "set()\n"
    )


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_formulas_are_escaped(cell):
    assert as_text(cell) == f"'{cell}"


@given(st.integers().map(str) | st.from_regex(r"\w.*", fullmatch=True))
def test_nothing_else_is(cell):
    assert as_text(cell) == cell


@given(st.text("'=+-@ \t1a"))
def test_every_cell_reads_back_unchanged(cell):
    assert from_text(as_text(cell)) == cell


def test_audit_names_a_rare_class(tmp_path):
    make_folders(make_folders(tmp_path, ["a", "b", "rare"], count=4), count=20)
    assert "Few photos of rare (4)." in run("audit", tmp_path).stdout
