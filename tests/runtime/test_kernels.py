"""The vector arithmetic under the kernels, against numpy and torch."""

import sys
from time import sleep

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numba.core.caching import IndexDataCacheFile

from pgmm._runtime.kernels import compiled
from pgmm._runtime.resources import Resources, in_force
from pgmm._runtime.vector_kernel import atan2, cos, exp, loader, log, sin, spreader, store
from pgmm._runtime.work import Shared
from pgmm.models.families.gaussians import gaussian_log_densities, gaussian_log_density

load, spread = loader(8), spreader(8)


@numba.njit
def both(values, exponentials, logarithms):
    for at in range(0, len(values), 8):
        store(exponentials, (at,), exp(load(values, (at,))))
        store(logarithms, (at,), log(load(exponentials, (at,))))


@pytest.mark.parametrize(("kind", "reach"), [(np.float32, 80), (np.float64, 700)])
def test_exp_and_log_are_right_to_the_rounding_of_their_argument(kind, reach):
    values = np.append(np.linspace(-reach, reach, 3999), np.linspace(-1, 1, 4001)).astype(kind)
    both(values, powers := np.empty_like(values), logs := np.empty_like(values))
    allowed = 2 * np.finfo(kind).eps * (1 + abs(values))
    assert (abs(powers / np.exp(values.astype(float)) - 1) < allowed).all()
    assert (abs(logs - np.log(powers.astype(float))) < allowed).all()


def test_angles_survive_the_round_trip_through_their_cosine_and_sine():
    @numba.njit
    def opposite(angles, result):
        each = load(angles, (0,))
        store(result, (0,), atan2(-sin(each) * spread(2.0), cos(each) * 2.0))

    opposite(angles := np.linspace(-3.1, 3.1, 8), result := np.empty(8))
    np.testing.assert_allclose(result, -angles)


@given(st.integers(1, 11), st.integers(0, 70), st.integers(1, 4), st.booleans())
def test_compiled_gaussians_are_torchs_at_any_size(size, items, rows, shared):
    table, mean = torch.randn(50, size).double(), torch.randn(rows, size).double()
    root = torch.randn(rows, size, size).double().tril(-1) + 2 * torch.eye(size)
    index = torch.randint(50, (1 if shared else rows, items))
    expected = gaussian_log_density(table[index], mean[:, None], root[:, None])
    torch.testing.assert_close(gaussian_log_densities(table, index, mean, root), expected)


def doubled(value):
    return 2 * value


def compiled_for(_, value):
    (kernel := compiled(doubled))(value)
    return sum(kernel.stats.cache_misses.values())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_processes_compile_a_kernel_once_and_keep_their_own_files(tmp_path, monkeypatch):
    """Without the lock, all would read the index before any writes it."""
    monkeypatch.setenv("PGMM_CACHE", str(tmp_path))
    read = IndexDataCacheFile._load_index
    monkeypatch.setattr(IndexDataCacheFile, "_load_index", lambda own: (read(own), sleep(0.3))[0])
    with in_force(Resources(3, forks=True)):
        assert sum(Shared(None).map(compiled_for, [1, 1.5, 1])) == 2
    later = compiled(doubled)
    assert (later(2), later(0.25)) == (4, 0.5) and not later.stats.cache_misses
