"""Tempered EM on the dyadic programs: its objective, precision and memory."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from scipy import sparse
from tiny_dyads import every_program, seeds, tiny, with_gradient
from torch.utils._python_dispatch import TorchDispatchMode

from pgmm.inference import Collapse
from pgmm.inference.dyadic.em import fit_program
from pgmm.inference.dyadic.merging import merge_clusters
from pgmm.inference.handlers.collapse import by_pair
from pgmm.models import (
    Aspects,
    DyadFactor,
    Dyads,
    Hierarchy,
    OneSided,
    SymmetricAspects,
    TwoSided,
    to_asymmetric,
)


@every_program
@given(seeds, st.sampled_from([1.0, 0.6]))
def test_em_never_lowers_its_objective(program, seed, beta):
    _, dyads, start = tiny(program, seed, shape=(6, 4))
    fit = fit_program(program, start, dyads, Collapse(beta, sweeps=1), max_steps=8, tolerance=-1)
    assert np.diff(fit.objectives).min() > -1e-9 and fit.objectives[-1] > fit.objectives[0]


@every_program
def test_ems_fixed_point_is_stationary_for_the_programs_own_log_joint(program):
    program = replace(program, **{k: 1.0 for k in vars(program) if k.endswith("smoothing")})
    _, dyads, start = tiny(program, shape=(6, 4), most=20)
    fit = fit_program(program, start, dyads, Collapse(0.9), max_steps=900, tolerance=1e-12)
    free = with_gradient({name: value.log() for name, value in fit.parameters.items()})
    values = {k: v.exp() if k == "association" else v.softmax(-1) for k, v in free.items()}
    model = Collapse(0.9, columns=fit.memberships.get("y_cluster"))(program)
    joint = poutine.trace(poutine.condition(model, values)).get_trace(dyads).log_prob_sum()
    assert fit.converged and joint.item() == pytest.approx(fit.objectives[-1])
    assert max(slope.abs().max() for slope in torch.autograd.grad(joint, [*free.values()])) < 1e-3


@given(seeds, st.sampled_from([1.0, 0.6]))
def test_momentum_never_lowers_the_objective_and_reports_that_of_its_parameters(seed, beta):
    _, dyads, start = tiny(program := Aspects(3), seed, shape=(6, 4))
    run = partial(fit_program, program, dyads=dyads, handler=Collapse(beta), tolerance=-1)
    fit = run(start, max_steps=30, momentum=True)
    assert len(fit.objectives) == 31 and np.diff(fit.objectives).min() > -1e-9
    assert run(fit.parameters, max_steps=0).objectives == [fit.objectives[-1]]
    for value in fit.parameters.values():
        assert value.min() > 0 and value.sum(-1).numpy() == pytest.approx(1)


def test_momentum_reaches_ems_fixed_point_in_far_fewer_steps():
    _, dyads, start = tiny(program := Aspects(2, 1.0, 1.0), shape=(12, 9), most=20)
    run = partial(fit_program, program, start, dyads, Collapse(), max_steps=2000, tolerance=1e-12)
    plain, quick = run(), run(momentum=True)
    assert plain.converged and quick.converged
    assert len(quick.objectives) < len(plain.objectives) / 2
    torch.testing.assert_close(quick.parameters, plain.parameters, rtol=0, atol=1e-3)


def test_em_takes_the_same_steps_in_both_forms_of_the_aspect_model():
    _, dyads, start = tiny(SymmetricAspects(3))
    options = {"max_steps": 5, "tolerance": -1}
    symmetric = fit_program(SymmetricAspects(3), start, dyads, Collapse(0.8), **options)
    other = fit_program(Aspects(3), to_asymmetric(start)[0], dyads, Collapse(0.8), **options)
    torch.testing.assert_close(to_asymmetric(symmetric.parameters)[0], other.parameters)


@pytest.mark.parametrize("program", [Aspects(20), Hierarchy((*[19] * 18, 20, 20, -1))])
def test_single_precision_follows_double_on_long_rows(program):
    counts, dyads, start = tiny(program, shape=(5, 700), most=4)
    handler = Collapse({"aspect": 0.7, "cluster": 0.01, "items": 0.7})
    exact, single = (
        fit_program(
            program,
            {name: value.to(kind) for name, value in start.items()},
            Dyads.of(counts, kind),
            handler,
            max_steps=2,
            tolerance=-1,
        )
        for kind in (torch.float64, torch.float32)
    )
    assert single.objectives == pytest.approx(exact.objectives, abs=0.1)
    torch.testing.assert_close(
        single.parameters, exact.parameters, check_dtype=False, rtol=1e-3, atol=0
    )
    if isinstance(program, Hierarchy):
        model = poutine.condition(program, start)
        stock = TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda _: None, dyads)
        assert poutine.trace(Collapse()(model)).get_trace(dyads).log_prob_sum() == pytest.approx(
            -stock
        )


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.size = max(self.size, result.untyped_storage().nbytes() // result.element_size())
        return result


@pytest.mark.parametrize(
    "program",
    [
        Aspects(16),
        Aspects(16, factors={"f": DyadFactor(lambda x, y, a: 1.0 * (x.index == a))}),
        OneSided(16),
        TwoSided(16, 16, torch.full((500,), 1 / 500)),
        Hierarchy((*[16] * 16, -1)),
    ],
)
def test_no_tensor_has_an_entry_for_every_cell_observation_or_pair_and_class(program, monkeypatch):
    monkeypatch.setattr(by_pair, "CHUNK", 40_000)
    dyads = Dyads.of(sparse.random(500, 500, 0.1, random_state=0) * 1e9)
    start = program.sample_parameters(dyads.shape)
    with LargestTensor() as largest:
        fit_program(program, start, dyads, Collapse(0.8, sweeps=1), max_steps=1, tolerance=-1)
    assert 0 < largest.size <= 2 * len(dyads.count)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("columns", [3, 300])
def test_each_merge_loses_the_least_likelihood(columns, dtype):
    def log_likelihood(row):
        return torch.xlogy(row, row / row.sum()).sum()

    counts = torch.poisson(20 * torch.rand(9, columns, dtype=torch.float64) ** 3) + torch.eye(
        9, columns
    )
    counts[:, 0] += 1
    rows, parents = dict(enumerate(counts)), merge_clusters(counts.to(dtype), 2)
    for node in range(9, 16):
        losses = {
            (a, b): sum(map(log_likelihood, (rows[a], rows[b]))) - log_likelihood(rows[a] + rows[b])
            for a, b in combinations(rows, 2)
        }
        pair = tuple(child for child, parent in enumerate(parents) if parent == node)
        assert losses[pair] <= min(losses.values()) + 1e-2
        rows[node] = rows.pop(pair[0]) + rows.pop(pair[1])
