"""Nothing is lost to a kill, a full disk or damage, and what is too large is refused."""

import gzip
import json
import re
import shutil
import signal
import struct
import subprocess
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from commands import run_command
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from paths import DATA
from safetensors.numpy import save_file
from synthetic import random_features
from table_samples import workbook

import pgmm
from pgmm._runtime.cache import Store
from pgmm.io import storage

MODELS = sorted(path.name for path in DATA.glob("*.pgmm"))
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and resource limits")

# Past a limit on the size of files, a write fails as on a full disk, or else the process is killed.
SAVE = """
import resource, signal, sys, numpy
from pgmm.io.storage import write_file
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
write_file(sys.argv[1], "dyads", {}, {"large": numpy.zeros(100_000)})
"""


@posix
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "full disk"])
def test_a_save_that_stops_part_way_leaves_the_old_model(tmp_path, killed):
    path = shutil.copy(DATA / "aspect-format-2.pgmm", tmp_path / "model")
    command = [sys.executable, "-B", "-c", SAVE, path, "SIG_DFL" if killed else "SIG_IGN"]
    result = subprocess.run(command, capture_output=True, text=True)
    parts = [part.stat().st_size for part in tmp_path.glob(".*.part")]
    if killed:
        assert result.returncode == -signal.SIGXFSZ and parts == [100_000]
    else:
        assert "cannot be written" in result.stderr and not parts
    assert pgmm.load(path).summary() == pgmm.load(DATA / "aspect-format-2.pgmm").summary()


def test_two_runs_that_share_a_cache_entry_only_ever_read_whole_ones(tmp_path):
    def work(value):
        store, arrays = Store(tmp_path), {"a": np.full(50_000, value)}
        return [store.write("key", arrays) or store.read("key")["a"] for _ in range(40)]

    with ThreadPoolExecutor(2) as pool:
        assert all(
            len(a) == 50_000 and np.ptp(a) == 0 for own in pool.map(work, (1, 2)) for a in own
        )


def use(path):
    model = pgmm.load(path)
    if isinstance(model, pgmm.inference.Result):
        return model.method, model.objectives, [v.tolist() for v in model.draws.values()]
    if isinstance(model, pgmm.GrammarModel):
        lower = getattr(model._fitted.detector, "ownership", None)
        size = len(lower.origin if lower else model.grammar_.components.background.basis.mean)
        model.detect(random_features(np.random.default_rng(0), 30, size), min_probability=0)
    else:
        model.top(2), model.recommend(1), model.assign(side="y")
    return model.summary()


@settings(max_examples=150)
@given(st.sampled_from(MODELS), st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_one_flipped_bit_is_noticed_or_changes_nothing(tmp_path_factory, name, place, bit):
    path, (header, arrays) = (
        tmp_path_factory.getbasetemp() / "flipped",
        storage.read_file(DATA / name, "grammar", "dyads", "result"),
    )
    storage.write_file(path, header["kind"], header, arrays)
    content = bytearray(path.read_bytes())
    content[int(place**2 * len(content))] ^= 1 << bit
    path.write_bytes(content)
    try:
        summary = use(path)
    except pgmm.InputError as error:
        assert "flipped" in str(error)
    else:
        assert summary == use(DATA / name)


def places(value, path=()):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:2])
        if isinstance(value, list)
        else ()
    )
    return [each for key, own in items for each in [(*path, key), *places(own, (*path, key))]]


WRONG = None, -1, 0, 1.5, 10**12, "os.system", [], [[]], {}, {"class": "eval"}, True


@pytest.mark.slow
@settings(max_examples=200, phases=[Phase.generate])
@given(st.sampled_from(MODELS), st.data())
def test_a_wrong_value_anywhere_gives_an_input_error_or_a_working_model(
    tmp_path_factory, name, data
):
    header, arrays = storage.read_file(DATA / name, "grammar", "dyads", "result")
    if data.draw(st.integers(0, 3)):
        *parents, key = data.draw(st.sampled_from(places(header)))
        holder = header
        for parent in parents:
            holder = holder[parent]
        holder[key] = data.draw(st.sampled_from(WRONG))
    else:
        own = arrays[key := data.draw(st.sampled_from(sorted(arrays)))]
        options = (
            own * 0,
            -own,
            own.ravel()[:1],
            own[None],
            own.astype(np.int8),
            own.astype(np.float16),
        )
        arrays[key] = np.array(options[data.draw(st.integers(0, 5))], order="C")
    save_file(
        arrays, path := tmp_path_factory.getbasetemp() / "altered", {"pgmm": json.dumps(header)}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = run_command("info", path)
        assert result.exit_code == 0 or "altered" in result.stderr
        if result.exit_code == 0:
            assert use(path)["kind"] == header["kind"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["guide-format-5.pgmm", "sites-format-4.pgmm"])
def test_no_number_in_a_header_is_taken_for_a_size_unchecked(name, tmp_path):
    whole, arrays = storage.read_file(DATA / name, "grammar")
    for *parents, key in places(whole):
        holder = header = json.loads(json.dumps(whole))
        for parent in parents:
            holder = holder[parent]
        holder[key] = 10**12
        save_file(arrays, tmp_path / "altered", {"pgmm": json.dumps(header)})
        result = run_command("info", tmp_path / "altered")
        assert result.exit_code == 0 or "altered" in result.stderr, (parents, key)


@pytest.mark.parametrize("name", ["tokens-format-3.pgmm", "layers-format-4.pgmm"])
@pytest.mark.parametrize("empty", [{}, [], ""])
def test_an_empty_value_is_not_taken_for_a_part_that_is_left_out(name, empty, tmp_path):
    header, arrays = storage.read_file(DATA / name, "grammar")
    changes = [{key: empty} for key in ("outlines", "parts") if key in header]
    for change in changes + [{"views": header["views"] | {key: empty}} for key in header["views"]]:
        storage.write_file(tmp_path / name, "grammar", header | change, arrays)
        with pytest.raises(pgmm.InputError, match="damaged"):
            pgmm.load(tmp_path / name)


def empty_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(999)))
        + chunk(b"IEND", b"")
    )


CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
from typer.testing import CliRunner
from pgmm.cli.main import app
results = [CliRunner().invoke(app, line.split(), catch_exceptions=False) for line in sys.argv[1:]]
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps([int(peak), [(each.exit_code, each.stderr) for each in results]]))
"""


@pytest.mark.slow
@posix
def test_what_is_too_large_is_refused_before_its_memory_is_taken(tmp_path):
    market = "%%MatrixMarket matrix {} real general\n{}\n1 1 1\n".format
    files = {
        "huge.png": empty_png(60_000),
        "line.gz": gzip.compress(b"a" * 2**24) * 500,
        "lines.gz": gzip.compress(b"a,b\n" * 2**22) * 500,
        "shape.mtx": market("coordinate", f"{10**11} {10**11} 1").encode(),
        "dense.mtx": market("array", "100000 100000").encode(),
        "tall.mtx": market("coordinate", "20000000 3 1").encode(),
        "empty.mtx": market("array", "400000000 0").encode(),
        "wide.gz": gzip.compress(b"x" + b"".join(b",y%d" % n for n in range(2**12)) + b"\n")
        + gzip.compress((b"a" + b",1" * 2**12 + b"\n") * 2**10) * 20,
        "stray.xlsx": workbook(one=[["a", "b"], *[[]] * 99_999, {"XFD": 1}]),
        "pairs.csv": "".join(f"x{n},y{n}\n" for n in range(100_000)).encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "film.mp4").open("wb") as file:
        file.truncate(20 * 10**9)
    causes = {
        "segment huge.png -o a.png": "over 250 megapixels",
        "segment film.mp4 -o a.png": "up to 2 GB",
        "info film.mp4": "not a pgmm model",
        "dyads fit film.mp4 -o m": "not a text file",
        "dyads fit line.gz -o m": "line 1: is over",
        "dyads fit lines.gz -o m": "GB of memory",
        "dyads fit shape.mtx -o m": "entries",
        "dyads fit dense.mtx -o m": "entries",
        "dyads fit tall.mtx -o m": "labels hold over",
        "dyads fit empty.mtx -o m": "its sizes are",
        "dyads fit wide.gz -o m --wide": "GB of memory",
        "dyads fit stray.xlsx -o m": "reaches XFD100001",
        "dyads fit pairs.csv -o m -k 100000": "to 4096",
        "dyads fit pairs.csv -o m -k 4000": "GB of memory",
        "dyads fit pairs.csv -o m -k 9 --ensemble 9999": "parameters",
    }
    command = [sys.executable, "-c", CAPPED, *causes]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kilobytes, results = json.loads(done.stdout)
    for cause, (status, message) in zip(causes.values(), results, strict=True):
        assert status == 2 and cause in message
    assert kilobytes < 1_200_000


COMMANDS = [
    "learn {photos} -o {out} --background {photos}",
    "detect {grammar} {photos} -o {out} --coco {out}2 --draw {out}3",
    "evaluate {grammar} --positives {photos} --negatives {photos} --boxes {table}",
    "report {dyads} {table} -o {out}",
    "report {grammar} {photos} -o {out}",
    "diagnose {dyads} {table} -o {out} --groups none",
    "info {grammar}",
    "segment {photos} -k 0 -o {out}.png",
    "dyads fit {table} -o {out} -k 99",
    "dyads score {dyads} {table}",
    "dyads predict {dyads} {table} -o {out}",
    "dyads assign {dyads} {table} -o {out}",
    "dyads recommend {dyads} -o {out}",
    "dyads top {dyads}",
    "datasets fetch caltech101 --source {table} -o {out}",
]


@pytest.mark.slow
@posix
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[:16])
def test_no_wrong_path_in_any_place_shows_a_traceback(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {
        "table": "x,y\na,b\nc,d\n",
        "photos.jpg": "no photo",
        "empty": "",
    }.items():
        Path(name).write_text(content)
    Path("folder").mkdir(), Path("loop").symlink_to("loop"), Path("dangling").symlink_to("no/where")
    usual = {"photos": "photos.jpg", "out": "out", "table": "table"}
    usual |= {"grammar": DATA / "grammar-format-3.pgmm", "dyads": DATA / "aspect-format-2.pgmm"}
    words = [word.format(**usual) for word in command.split()]
    for place in (n for n, word in enumerate(command.split()) if "{" in word):
        for wrong in (
            "",
            "folder",
            "loop",
            "dangling",
            "empty",
            "empty/below",
            "n" * 300,
            "\udcff\x1b",
            "/dev/full",
        ):
            result = run_command(*words[:place], wrong, *words[place + 1 :])
            assert result.exit_code in (0, 2) and "\x1b" not in result.stderr, (place, wrong)


@pytest.mark.parametrize("done", [0, 2])
def test_a_stopped_detect_leaves_its_lines_or_else_the_old_file(done, tmp_path, monkeypatch):
    def stopping(*_, **__):
        yield from [pgmm.Detection("photo")] * done
        raise KeyboardInterrupt

    monkeypatch.setattr("pgmm.grammar.detector.Detector.scan", stopping)
    (old := tmp_path / "old").write_text("kept")
    for output in old, tmp_path / "new":
        assert run_command(
            "detect", DATA / "grammar-format-3.pgmm", __file__, "-o", output
        ).exit_code
    assert old.read_text() == "kept"
    assert (output.read_text().count("photo") == 2) if done else not output.exists()


@pytest.mark.parametrize(
    "command",
    [
        "dyads fit docs -o docs/a",
        "dyads assign {dyads} docs -o docs/a",
        "report {dyads} docs -o docs/a",
        "diagnose {dyads} docs -o docs/a",
        "detect {grammar} -o a.JPG b.jpg",
        "detect {grammar} --coco a.JPG b.jpg",
        "report {grammar} -o a.JPG b.jpg",
        "learn -o a.JPG b.jpg",
    ],
)
def test_no_output_takes_the_place_of_a_document_or_a_photo(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").mkdir()
    for path in (files := [*map(Path, ("docs/a", "docs/b", "a.JPG", "b.jpg"))]):
        path.write_text("wing flow")
    models = {"grammar": DATA / "grammar-format-3.pgmm", "dyads": DATA / "aspect-format-2.pgmm"}
    result = run_command(*(word.format(**models) for word in command.split()))
    assert result.exit_code == 2 and re.search("also an input|would be lost", result.stderr)
    assert {path.read_text() for path in files} == {"wing flow"}


@posix
def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (tmp_path / "model").touch(0o600)
    storage.write_file(tmp_path / "model", "dyads", {}, {"a": np.zeros(1)})
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
