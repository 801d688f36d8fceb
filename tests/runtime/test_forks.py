"""The command's forks give the serial results, report what went wrong, and leave nothing behind."""

import gc
import os
import signal
import sys
import warnings
from unittest.mock import patch

import pytest
import torch
from learnt import fit
from typer.testing import CliRunner

import pgmm
from pgmm._runtime.forks import meanwhile
from pgmm._runtime.resources import Resources, in_force
from pgmm._runtime.work import Resident, Shared
from pgmm.cli.main import app

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def forks():
    if torch.cuda.is_available():
        pytest.skip("nothing forks beside a GPU; hide it with CUDA_VISIBLE_DEVICES=")
    with in_force(Resources(3, forks=True)):
        yield


def counted(piece, amount):
    piece.append(amount)
    return os.getpid(), sum(piece)


def has_ended(process):
    return not os.path.exists(f"/proc/{process}")


def test_pieces_stay_in_their_processes_which_end_with_them(forks):
    resident = Resident([[n] for n in range(5)])
    first, second = ([*resident.map(counted, [10] * 5, pyro=True)] for _ in range(2))
    processes, sums = zip(*second, strict=True)
    assert sums == (20, 21, 22, 23, 24) and processes == tuple(own for own, _ in first)
    assert len({*processes}) == 3 and processes[0] == os.getpid()
    del resident
    gc.collect()
    assert all(map(has_ended, processes[1:3]))


def test_a_library_call_does_not_fork():
    with pgmm.using(jobs=3):
        assert {own for own, _ in Shared([]).map(counted, range(4))} == {os.getpid()}


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_nothing_forks_once_torch_sees_a_gpu(kind, forks, monkeypatch):
    monkeypatch.setattr(getattr(torch, kind), "is_available", lambda: True)
    assert {own for own, _ in Shared([]).map(counted, range(4))} == {os.getpid()}


@pytest.mark.parametrize("command", ["learn", "discover"])
@pytest.mark.parametrize(
    ("options", "visible"), [((), ""), (("--device", "cpu"), ""), (("--device", "cuda"), "1")]
)
def test_a_command_that_needs_no_gpu_hides_them(command, options, visible, forks, tmp_path):
    with patch.dict(os.environ, CUDA_VISIBLE_DEVICES="1"):
        CliRunner().invoke(app, [command, str(tmp_path), "-o", str(tmp_path / "out"), *options])
        assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def troubled(_, trouble):
    if trouble == "warning":
        warnings.warn("from afar", pgmm.PgmmWarning, stacklevel=1)
    if trouble == "error":
        raise pgmm.InputError("from afar")
    if trouble == "death":
        os.kill(os.getpid(), signal.SIGKILL)
    return os.getpid()


def test_a_forks_warning_error_or_death_reaches_the_caller(forks):
    with pytest.warns(pgmm.PgmmWarning, match="from afar"):
        assert [*Shared(None).map(troubled, [None, "warning"])][1] != os.getpid()
    for trouble, message in ("error", "from afar"), ("death", "--jobs 1"):
        results = Shared(None).map(troubled, [None, None, trouble])
        _, other = next(results), next(results)
        with pytest.raises(pgmm.InputError, match=message):
            next(results)
        assert has_ended(other)


def test_work_on_the_side_ends_with_its_block(forks):
    reading, writing = os.pipe()
    with meanwhile(lambda: (os.write(writing, b"%d" % os.getpid()), signal.pause())):
        process = int(os.read(reading, 20))
        assert process != os.getpid() and not has_ended(process)
    assert has_ended(process)
    os.close(reading), os.close(writing)


def test_a_grammar_is_the_same_with_forks(forks, monkeypatch):
    monkeypatch.setattr("pgmm.grammar.keypoint_learning._Reader.shard", 16)
    fork, made = os.fork, []
    monkeypatch.setattr(os, "fork", lambda: made.append(1) or fork())
    with in_force(Resources(2, forks=True)):
        found = fit()
    assert len(made) >= 2  # for the trials, and for the shards
    with in_force(Resources()):
        torch.testing.assert_close(found.parameters_, fit().parameters_, rtol=0, atol=0)
