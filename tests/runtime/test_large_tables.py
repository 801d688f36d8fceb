"""Work that threads share in pieces, against torch on the whole table."""

from itertools import permutations

import numpy as np
import pytest
import torch

import pgmm
from pgmm._runtime import elementwise
from pgmm.inference.dyadic import initialiser
from pgmm.inference.handlers.collapse.by_member import sum_by_member
from pgmm.models import Dyads


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in elementwise, initialiser:
        monkeypatch.setattr(module, "PIECE", 20)
    torch.manual_seed(0)
    with pgmm.using(jobs=3):
        yield


@pytest.mark.parametrize("shape", [(5, 7, 9), (1, 1, 50), (50, 1, 1)])
@pytest.mark.parametrize("order", [*permutations(range(3))])
def test_a_table_is_worked_on_in_any_layout(shape, order):
    table = torch.rand(shape).permute(order)
    logs = elementwise.log(table)
    torch.testing.assert_close(logs, table.log())
    assert logs.data_ptr() % 64 == 0 and logs.squeeze().stride() == table.squeeze().stride()
    torch.testing.assert_close(table / table.sum(-1, True), elementwise.normalised(table))


@pytest.mark.parametrize("members", [1, 13])
def test_the_sum_over_clusters_has_torchs_value_and_two_derivatives(members):
    own, shared = (torch.randn(n, 4).double().requires_grad_() for n in (members, 1))
    beta, extreme = 0.2 + torch.rand(members, 1).double(), torch.tensor([0, 0, -900, -torch.inf])

    def run(own, shared):
        return sum_by_member([each.expand(members, 4) for each in (own, shared, extreme)], beta)

    logits = own + shared + extreme
    expected = (beta * logits).logsumexp(1) / beta[:, 0], logits, (beta * logits).softmax(1)
    torch.testing.assert_close(run(own, shared), expected)
    for check in torch.autograd.gradcheck, torch.autograd.gradgradcheck:
        assert check(lambda *tables: run(*tables)[0], (own, shared), fast_mode=True)


def test_a_member_without_any_cluster_is_impossible():
    table = torch.tensor([[-torch.inf] * 2, [-torch.inf, 2]])
    assert sum_by_member([table], torch.ones(2, 1))[0].tolist() == [-torch.inf, 2]


def test_noise_is_log_normal_repeats_no_piece_and_is_the_same_on_any_threads():
    def twice():
        random, like = np.random.default_rng(0), torch.empty(0).double()
        return torch.stack([initialiser.noise(random, (70, 30), 0.5, like) for _ in range(2)])

    values = twice()
    assert len(values.unique()) == values.numel()
    assert [*map(float, torch.std_mean(values.log()))] == pytest.approx([0.5, 0], abs=0.03)
    with pgmm.using(jobs=1):
        assert torch.equal(twice(), values)


@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_a_transposed_table_is_sorted_like_one_that_was_read_so(density):
    counts = (torch.rand(9, 14) * (torch.rand(9, 14) < density)).numpy()
    assert Dyads.of(counts).transposed.same_as(Dyads.of(counts.T))
