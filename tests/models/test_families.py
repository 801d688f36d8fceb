"""The exact M-steps and evidences, against autograd and scipy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from scipy import stats

from pgmm.models.families.gaussians import Gaussians
from pgmm.models.families.quadratic import moments
from pgmm.models.families.von_mises import VonMises
from pgmm.models.families.wishart import Wishart
from pgmm.models.grammar.scenes import as_double


@given(
    count=st.integers(1, 300),
    spread=st.sampled_from([0.0, 0.02, 0.5, 10.0]),
    expected=st.floats(0.01, 1.0),
)
def test_the_von_mises_update_is_stationary(count, spread, expected):
    angles = as_double(np.random.default_rng(count).normal(2, spread, count))
    family = VonMises("angle", as_double([[0.0, expected]]), 5.0)
    statistics = moments(torch.stack([angles.cos(), angles.sin()], 1)[None], torch.ones(1, count))
    natural = family.maximise(statistics)["angle"].requires_grad_()
    prior = poutine.trace(poutine.condition(family.sample, {"angle": natural})).get_trace()
    objective = prior.log_prob_sum() + (family.form({"angle": natural}) * statistics).sum()
    assert torch.autograd.grad(objective, natural)[0].abs().max() < 1e-6


def test_the_occam_factor_gives_the_evidence_of_sequential_prediction():
    values = np.random.default_rng(0).normal(1, 2, (7, 3))
    mean, scatter, weight, freedom = np.array([0.5, 0, -1]), 4 * np.diag([1.0, 2, 3]), 2.0, 7.0
    family = Gaussians("x", as_double(mean[None]), as_double(scatter[None] / 4), 2.0, 4.0)
    statistics = moments(as_double(values[None]), torch.ones(1, 7))
    at_mode = family.distribution(family.maximise(statistics), 0).log_prob(as_double(values)).sum()

    evidence = 0.0
    for value in values:
        shape = scatter * (weight + 1) / (weight * (freedom - 2))
        evidence += stats.multivariate_t(mean, shape, df=freedom - 2).logpdf(value)
        scatter = scatter + weight / (weight + 1) * np.outer(value - mean, value - mean)
        mean, weight, freedom = (weight * mean + value) / (weight + 1), weight + 1, freedom + 1
    assert float(at_mode + family.log_occam_factors(statistics)) == pytest.approx(evidence)


def test_the_wishart_has_a_bijection_with_the_right_jacobian():
    transform = torch.distributions.biject_to(Wishart.support)
    x = torch.randn(6, dtype=torch.float64)
    jacobian = torch.func.jacrev(lambda x: transform(x)[*torch.tril_indices(3, 3)])(x)
    torch.testing.assert_close(
        transform.log_abs_det_jacobian(x, transform(x)), jacobian.slogdet()[1]
    )
    torch.testing.assert_close(transform.inv(transform(x).clone()), x)
