"""The user's priors act while settings and sizes are chosen."""

import pyro.distributions as dist
import pytest
import torch
from planted import KINDS, plant

import pgmm

pytestmark = pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")

TABLE = plant("one-sided", rows=24, columns=16, length=80).train


def even(concentration):
    return dist.Dirichlet(torch.tensor([concentration]))


def held_out(model):
    return model.fit(TABLE)._fitted.record["held_out_perplexity"]


@pytest.mark.parametrize(
    ("kind", "site"),
    [("aspect", "y_given_aspect"), ("one-sided", "y_given_cluster")],
)
def test_under_a_prior_that_allows_only_even_items_no_class_predicts(kind, site):
    model = KINDS[kind]("auto", restarts=1, priors={site: even(1e8)})
    assert held_out(model) == pytest.approx(16, rel=1e-4)
    assert model._fitted.record["sizes"] == [1]


def test_a_prior_is_tuned_under_as_the_same_smoothing_is():
    def tuned(**arguments):
        return held_out(pgmm.OneSidedClustering(3, restarts=1, max_steps=1, **arguments))

    smoothed = tuned(smoothing=30)
    assert smoothed > 1.05 * tuned()
    assert tuned(priors={"y_given_cluster": even(31.0)}) == pytest.approx(smoothed, rel=2e-3)


def test_a_prior_for_one_number_of_classes_lets_the_others_be_tried():
    priors = {"cluster_probability": dist.Dirichlet(torch.tensor([2.0, 3.0, 4.0]))}
    model = pgmm.OneSidedClustering("auto", restarts=1, priors=priors).fit(TABLE)
    assert model._fitted.record["sizes"] == [3]


def test_coherence_is_that_of_the_classes_under_the_prior():
    def curve(priors):
        arguments = {"choose_by": "coherence", "max_components": 3, "restarts": 1, "beta": 1}
        model = pgmm.OneSidedClustering("auto", smoothing=0.1, priors=priors, **arguments)
        return [
            each["coherence"] for each in model.fit(TABLE // 4)._fitted.record["coherence_curve"]
        ]

    alike = curve({"y_given_cluster": dist.Dirichlet(1e6 * torch.arange(1.0, 17))})
    assert alike != pytest.approx(curve(None), abs=0.01)
