"""Systems that the tests do not run on, mocked as their own documents and sources describe them."""

import errno
import os
import tempfile
from types import SimpleNamespace

import pytest
import torch

import pgmm
from pgmm._runtime import limits, threads
from pgmm._runtime.limits import memory_size
from pgmm._runtime.resources import Resources, in_force
from pgmm.inference.problem import isolated
from pgmm.io.storage import make_folder

MB = 10**6
SYSTEMS = {  # /proc/self/cgroup, the files under /sys/fs/cgroup, and the bytes
    "a container": ("0::/", {"memory.max": 5 * MB}, 5 * MB),
    "no limit": ("0::/", {"memory.max": "max"}, None),
    "a job inside a slice": (
        "0::/slice/job:1",
        {"slice/memory.max": 3 * MB, "slice/job:1/memory.max": 9 * MB, "other/memory.max": MB},
        3 * MB,
    ),
    "a container of version 1": (
        "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/\n0::/",
        {"memory/memory.limit_in_bytes": 7 * MB},
        7 * MB,
    ),
    "a job of version 1": (
        "5:memory:/job\n4:cpu:/",
        {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/job/memory.limit_in_bytes": 2 * MB},
        2 * MB,
    ),
    "not Linux": (None, {}, None),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_control_groups_limit_the_memory(system, tmp_path, monkeypatch):
    membership, files, size = SYSTEMS[system]
    monkeypatch.setattr(limits, "MOUNT", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "self")
    machine = memory_size()
    for name, content in (files | ({"self": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory_size() == (size or machine) > MB


def test_the_jobs_are_as_many_as_the_cores_that_joblib_allows(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setattr(threads, "core_count", threads.core_count.__wrapped__)
    assert threads.job_count() == 1


def test_a_folder_that_windows_denies_is_tried_once(tmp_path, monkeypatch):
    """``os.access`` does not see its access lists, so ``tempfile`` would go on trying."""
    tries = []

    def denied(path, *_, **__):
        tries.append(path)
        assert len(tries) < 9
        raise PermissionError(errno.EACCES, "Access is denied")

    make_folder(tmp_path / "a" / "b")
    assert [*(tmp_path / "a" / "b").iterdir()] == []
    with monkeypatch.context() as windows, pytest.raises(pgmm.InputError, match="is denied"):
        windows.setattr(os, "open", denied)
        windows.setattr(tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt"}))
        windows.setattr(tempfile, "TemporaryFile", tempfile.NamedTemporaryFile)
        make_folder(tmp_path)
    assert len(tries) == 1


@pytest.mark.parametrize(("started", "device"), [(True, "cpu"), (False, "cuda:1"), (False, "cpu")])
def test_gpus_are_seeded_and_put_back_if_they_are_in_use(started, device, monkeypatch):
    gpus = [torch.Generator().manual_seed(number) for number in (1, 2)]
    stand_ins = {
        "is_initialized": lambda: started,
        "device_count": lambda: 2,
        "get_rng_state": lambda number: gpus[number].get_state(),
        "set_rng_state": lambda state, number: gpus[number].set_state(state),
        "manual_seed_all": lambda seed: [gpu.manual_seed(seed) for gpu in gpus],
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    with in_force(Resources(device=device)), isolated(7):
        inside = [gpu.initial_seed() for gpu in gpus]
    assert inside == ([7, 7] if started or device != "cpu" else [1, 2])
    assert [gpu.initial_seed() for gpu in gpus] == [1, 2]
