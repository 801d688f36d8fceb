"""The docs' code runs, on small files with the names that it uses, and their links hold."""

import ast
import re
import shlex
import shutil
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import arviz as az
import cv2
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from cats import paste_cats
from commands import run_command
from page_checks import CHECKS, SUBJECTS
from pages import PAGES, blocks
from planted import QUICK, as_pairs, plant

import pgmm
from pgmm.grammar import configuration, teaching
from pgmm.inference import NUTS, Gibbs, Variational
from pgmm.inference.methods.base import Method

NEEDS = {"DINOv2": "dinov2|kinds.pgmm|found/", "a cluster": "--scheduler"}
BRIEF = {
    NUTS: {"draws": 8, "warmup": 4, "max_tree_depth": 2},
    Gibbs: {"draws": 8, "warmup": 2, "thinning": 1},
    Variational: {"steps": 8, "draws": 8},
}


def commands(page, need=None):
    """Those that need this, or else nothing but pgmm."""
    lines = [line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("pgmm ")]
    for words in (shlex.split(line, comments=True)[1:] for line in lines):
        if need == next((k for k, v in NEEDS.items() if re.search(v, " ".join(words))), None):
            yield words


def pages_with_commands(need=None):
    return pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page, need))])


def assert_runs(words):
    """It ends well, and gives something new: each file that it names for output, or else text."""
    outputs = [Path(b) for a, b in pairwise(words) if a in ("-o", "--draw", "--coco")]
    began = time.time()
    result = run_command(*words)
    assert result.exit_code == 0, (words, result.stderr)
    assert outputs or result.stdout, words
    for output in outputs:
        written = [p.stat() for p in [output, *output.rglob("*")] if p.is_file()]
        assert any(each.st_size and each.st_mtime > began - 0.1 for each in written), words


@pytest.fixture(scope="module")
def files(demo, tmp_path_factory):
    folder, photos = tmp_path_factory.mktemp("docs"), sorted(demo.folder.glob("train/*"))
    for name, some in {"photos": photos[:7], "new": photos[7:9], "new-photos": photos[7:9]}.items():
        (folder / name).mkdir()
        for photo in some:
            shutil.copy(photo, folder / name)
    shutil.copy(photos[0], folder / "photo.jpg")
    cv2.imwrite(str(folder / "face.jpg"), cv2.resize(cv2.imread(str(photos[0])), (480, 360)))
    lines = "".join(f"{x},{y},{n}\n" for x, y, n in as_pairs(plant("aspect").train))
    for name in "pairs", "train", "test":
        (folder / f"{name}.csv").write_text(f"x,y,count\n{lines}")
    for name in "train", "test":
        shutil.copytree(demo.folder / name, folder / "pgmm-demo" / name)
    random = np.random.default_rng(0)
    posts = (" ".join(random.choice(words, 10)) for words in SUBJECTS * 20)
    (folder / "posts.csv").write_text("\n".join(["text", *posts]))
    shutil.copy(demo.model, folder / "thing.pgmm")
    pgmm.AspectModel(3, **QUICK).fit(folder / "pairs.csv").save(folder / "topics.pgmm")
    return folder


@pytest.fixture
def reader(page, files, tmp_path, monkeypatch):
    """In a copy of the files, with short searches and short chains."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    usual, whole = configuration.PRESETS[None], Method.run
    if page != "tutorial-photos.md":  # whose printed figures are those of the whole search
        short = replace(usual, pursuit=replace(usual.pursuit, max_nodes=4))
        monkeypatch.setitem(configuration.PRESETS, None, short)
    monkeypatch.setattr(
        Method,
        "run",
        lambda self, *a, **k: whole(replace(self, **BRIEF.get(type(self), {})), *a, **k),
    )


def chain(values):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    for step in pyro.markov(range(len(values)), history=2):
        on = pyro.sample(f"on_{step}", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
        pyro.sample(f"value_{step}", dist.Normal(on * mean, 1.0), obs=values[step])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_a_pages_python_gives_what_it_says(page, reader, monkeypatch, capsys):
    def render(graph, name, **_):  # drawing needs dot
        Path(name).with_suffix(".gv").write_text(graph.source)

    monkeypatch.setattr("graphviz.Digraph.render", render)
    names = {"az": az, "pgmm": pgmm, "pyro": pyro, "torch": torch, "program": chain}
    names |= {"model": pgmm.load("thing.pgmm"), "topics": pgmm.load("topics.pgmm")}
    names["photos"] = sorted(Path("photos").iterdir())
    names["data"] = torch.arange(4.0) if page == "own-programs.md" else names["photos"]
    for block, check in zip(blocks(page, "python"), CHECKS[page], strict=True):
        code = ast.parse(block)
        if isinstance(final := code.body[-1], ast.Expr):  # kept, as a notebook would show it
            code.body[-1] = ast.Assign([ast.Name("last", ast.Store())], final.value)
        exec(compile(ast.fix_missing_locations(code), page, "exec"), names)
        check(SimpleNamespace(**names), capsys.readouterr().out)


@pytest.mark.slow
@pages_with_commands()
def test_a_pages_commands_run(page, reader, monkeypatch):
    for words in commands(page):
        if words[0] == "cache":  # so that the user's own is not cleared
            monkeypatch.setenv("PGMM_CACHE", str(Path("cache").absolute()))
        assert_runs(words)


@pytest.mark.slow
@pages_with_commands("DINOv2")
def test_a_pages_commands_run_with_dinov2(page, reader, dinov2_weights, monkeypatch):
    for name in "WINDOWS", "CROPS", "STEPS":
        monkeypatch.setattr(teaching, name, (0, 40, 40))
    monkeypatch.setattr("pgmm.review.server.Server.run", lambda *_, **__: None)  # it would not end
    for name in "photos", "unsorted":
        shutil.rmtree(name, ignore_errors=True)
        boxes = paste_cats(Path(name), 9, np.random.default_rng(0))
    rows = (f"photos/{own.name},cat,{','.join(map(str, box))}\n" for own, box in boxes.items())
    Path("boxes.csv").write_text("".join(rows))
    for words in commands(page, "DINOv2"):
        assert_runs(words)


@pytest.mark.slow
@pages_with_commands("a cluster")
def test_a_pages_commands_run_on_a_cluster(page, reader, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, local_directory=tmp_path, **options) as cluster:
        for words in commands(page, "a cluster"):
            words[words.index("--scheduler") + 1] = cluster.scheduler_address
            assert_runs(words)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`(?!\])", "", PAGES[page].read_text(), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        titles = re.findall("^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], name
