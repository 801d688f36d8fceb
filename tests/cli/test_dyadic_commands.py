"""The ``pgmm dyads`` commands."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from commands import UNTUNED, dyads, run_command
from paths import DATA
from planted import KINDS, as_pairs, plant
from scipy import sparse
from scipy.io import mmwrite
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

from pgmm import load
from pgmm.cli.main import app

GRAMMAR = DATA / "grammar-format-1.pgmm"


def frame(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


def write(path, pairs, columns=("x", "y", "count")):
    pd.DataFrame(pairs, columns=columns).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module", params=KINDS)
def run(request, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("dyads"), plant(request.param)
    train = write(folder / "train.csv", as_pairs(data.train))
    test = write(folder / "test.csv", as_pairs(data.test * data.train.any(0))[::-1])
    dyads("fit", train, "-o", folder / "m", "--model", request.param, "-k", 3, *UNTUNED)
    return SimpleNamespace(kind=request.param, model=folder / "m", test=test, data=data)


def test_score_and_predict_agree(run, tmp_path):
    figures = json.loads(dyads("score", run.model, run.test, "--json"))
    dyads("predict", run.model, run.test, "-o", tmp_path / "p.csv")
    given, found = pd.read_csv(run.test), pd.read_csv(tmp_path / "p.csv")
    assert [*found] == ["x", "y", "probability"] and found[["x", "y"]].equals(given[["x", "y"]])
    mean = np.average(np.log(found["probability"]), weights=given["count"])
    assert figures["perplexity"] == pytest.approx(np.exp(-mean))
    assert (figures["observations"], figures["unseen"]) == (given["count"].sum(), 0)
    assert f"{figures['perplexity']:.2f}" in dyads("score", run.model, run.test)


def test_assign_top_recommend_and_info(run):
    for table in [], [run.test]:
        found = frame(dyads("assign", run.model, *table))
        assert [*found] == ["x", "cluster", "probability", "name"]
        assert found["cluster"].tolist() == load(run.model).predict(*table).tolist()
        assert adjusted_rand_score(run.data.truth, found["cluster"]) > 0.6  # aspects blend
    assert len(frame(dyads("assign", run.model, "--side", "y"))) == run.data.train.any(0).sum()
    top = dyads("top", run.model, "-n", 4).splitlines()
    assert [line.count(", ") for line in top] == [3] * (5 if run.kind == "hierarchical" else 3)
    if run.kind == "hierarchical":
        assert top[0].startswith("cluster 4") and sum("- cluster" in line for line in top) == 4
    suggested = frame(dyads("recommend", run.model, "-n", 2))
    assert [*suggested] == ["x", "y", "rank", "probability"] and len(suggested) == 120
    assert json.loads(run_command("info", run.model, "--json").stdout)["model"] == run.kind
    assert "60 x" in run_command("info", run.model).stdout


def test_auto_is_the_default_and_shows_its_curve(tmp_path):
    table = write(tmp_path / "t.csv", as_pairs(plant().train))
    lines = dyads("fit", table, "-o", tmp_path / "m", "--model", "one-sided", *UNTUNED).splitlines()
    assert [line.split()[0] for line in lines if "#" in line] == ["1", "2", "3", "4", "8"]
    assert [line.split()[0] for line in lines if "chosen" in line] == ["3"]


def test_the_columns_of_the_fit_are_remembered(tmp_path):
    pairs = [(y, 1, x) for x, y, _ in as_pairs(plant().train)]
    table = write(tmp_path / "t.csv", pairs, ["what", "stars", "who"])
    options = "--x", "who", "--y", "what", "--count", "stars", "--model", "two-sided", "--ky", 2
    assert "3 by 2" in dyads("fit", table, "-o", tmp_path / "m", "-k", 3, *options, *UNTUNED)
    assert json.loads(dyads("score", tmp_path / "m", table, "--json"))["unseen"] == 0


def test_positions_and_uncounted_lines_are_remembered_too(tmp_path):
    (table := tmp_path / "t.csv").write_text("1,2,5\n1,3,5\n1,4,5\n")
    dyads("fit", table, "-o", tmp_path / "m", "-k", 1, "--x", 2, "--y", 1, "--count", "none")
    figures = json.loads(dyads("score", tmp_path / "m", table, "--json"))
    assert (figures["observations"], figures["unseen"]) == (3, 0)


def test_matrix_market_and_documents(tmp_path):
    data = plant()
    mmwrite(tmp_path / "t.mtx", sparse.coo_array(data.train))
    dyads("fit", tmp_path / "t.mtx", "-o", tmp_path / "m", "-k", 3, "--ensemble", 2, *UNTUNED)
    assert frame(dyads("assign", tmp_path / "m"))["x"].tolist() == [*range(1, 61)]
    found = frame(dyads("predict", tmp_path / "m", tmp_path / "t.mtx"))
    np.testing.assert_allclose(found["probability"], data.chances[data.train > 0], atol=0.06)
    (tmp_path / "texts").mkdir()
    for number, text in enumerate(["the wing wing lift", "a cell gene gene"] * 3):
        (tmp_path / f"texts/{number}.txt").write_text(text)
    dyads("fit", tmp_path / "texts", "-o", tmp_path / "m", "-k", 2, "--keep-stop-words", *UNTUNED)
    assert {line.split()[-1] for line in dyads("top", tmp_path / "m", "-n", 1).splitlines()} == {
        "wing",
        "gene",
    }
    assert (
        json.loads(dyads("score", tmp_path / "m", tmp_path / "texts", "--json"))["observations"]
        == 21
    )


def test_labels_stay_text(tmp_path):
    table = write(tmp_path / "t.csv", [("=1+1", "\x1b[2J", 1), ("-5", "@home", 2)])
    dyads("fit", table, "-o", tmp_path / "m", "-k", 1, *UNTUNED)
    written = dyads("predict", tmp_path / "m", table)
    assert "'=1+1," in written and "\n-5,'@home," in written
    assert "'" not in dyads("predict", tmp_path / "m", table, "--raw")
    assert "\x1b" not in dyads("top", tmp_path / "m")
    (tmp_path / "again.csv").write_text(written)
    assert dyads("predict", tmp_path / "m", tmp_path / "again.csv") == written


def test_labels_survive_a_terminal_that_lacks_their_letters(tmp_path):
    dyads("fit", write(tmp_path / "t.csv", [("Zoë", "茶", 1)]), "-o", tmp_path / "m", "-k", 1)
    top, assign = (
        CliRunner(charset="ascii").invoke(app, ["dyads", command, str(tmp_path / "m")])
        for command in ("top", "assign")
    )
    assert b"\\u8336" in top.stdout_bytes and "Zoë".encode() in assign.stdout_bytes


def test_mistakes_exit_2_with_one_message_and_lose_nothing(tmp_path):
    table, model = write(tmp_path / "t.csv", [("a", "b", 1), ("c", "d", 2)]), tmp_path / "m"
    bad, other = (
        write(tmp_path / "bad.csv", [("a", "b", -1)]),
        write(tmp_path / "o.csv", [("b", "a", 1)]),
    )
    dyads("fit", table, "-o", model, "-k", 1, *UNTUNED)
    before = table.read_bytes(), model.read_bytes()
    for arguments, cause in [
        (["dyads", "fit", bad, "-o", model], "bad.csv, line 2"),
        (["dyads", "fit", tmp_path / "absent", "-o", model], "absent: cannot be opened"),
        (["dyads", "fit", table, "-o", table], "also an input"),
        (["dyads", "fit", table, "-o", model, "-k", "few"], "-k is 'few'"),
        (["dyads", "fit", table, "-o", model, "-k", 9], "t.csv: 9 classes"),
        (["dyads", "fit", table, "-o", model, "--ky", 2], "two-sided"),
        (["dyads", "fit", table, "-o", model, "--x", "who"], "no column 'who'"),
        (["dyads", "fit", table, "-o", model, "--beta", 0], "beta must"),
        (["dyads", "score", model, other], "o.csv: nothing can be scored"),
        (["dyads", "assign", model, bad, "-o", table], "bad.csv, line 2"),
        (["dyads", "recommend", model, "-o", model], "also an input"),
        (["dyads", "top", table], "not a pgmm model"),
        (["dyads", "top", GRAMMAR], "holds a grammar file"),
        (["detect", model, table], "holds a dyads file"),
    ]:
        result = run_command(*arguments)
        assert result.exit_code == 2 and cause in result.stderr.splitlines()[-1], result.stderr
    assert before == (table.read_bytes(), model.read_bytes())


@pytest.mark.parametrize("command", ["fit", "score", "predict", "assign", "top", "recommend"])
def test_help_has_an_example(command):
    assert f"Example: pgmm dyads {command}" in dyads(command, "--help")
