"""Priors and appearance families as objects: what they do to a fit, and to its file."""

import json
from dataclasses import dataclass

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from paths import DATA
from planted import QUICK, plant
from problems import (
    KITE,
    assert_same_mode,
    data_for,
    estimator,
    every_model,
    fitted,
    problem_of,
)
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy import optimize, stats
from torch.testing import assert_close

import pgmm
from pgmm import InputError
from pgmm.inference import EM, MAP, NUTS
from pgmm.inference.updates import Options, family_updates, m_step
from pgmm.models import Appearance, GaussianAppearance, StudentTAppearance

pytestmark = pytest.mark.slow

PROPORTIONS = {
    "aspect": "y_given_aspect",
    "one-sided": "y_given_cluster",
    "two-sided": "y_cluster_probability",
    "hierarchical": "y_given_node",
    "grammar": "observed_probability",
}
TIGHT = EM(tolerance=1e-9)


def even(concentration):
    return dist.Dirichlet(torch.tensor([float(concentration)]))


class OwnDirichlet(dist.Dirichlet):
    """The same density under a type that is not recognised as conjugate."""


@dataclass(frozen=True, kw_only=True)
class LaplaceAppearance(Appearance):
    def standard(self, dimensions):
        return dist.Laplace(0.0, 1.0)


def fit(kind, **arguments):
    return estimator(kind, **arguments).fit(data_for(kind))


def test_a_dirichlet_adds_its_pseudo_counts_and_keeps_the_exact_step():
    counts, concentration = np.array([[6, 3, 0], [4, 1, 1]]), torch.tensor([2.0, 11.0, 5.0])
    priors = {"y_given_cluster": dist.Dirichlet(concentration)}
    model = pgmm.OneSidedClustering(1, **QUICK, priors=priors).fit(counts)
    np.testing.assert_allclose(model.components_[0], np.array([11, 14, 5]) / 30)
    assert all(family.exact for family in model.problem().families)


def test_a_prior_that_is_not_conjugate_gives_the_mode_that_scipy_finds():
    priors = {"y_given_cluster": dist.LogisticNormal(torch.tensor([-1.0]), 0.3)}
    model = pgmm.OneSidedClustering(1, **QUICK, priors=priors, inference=TIGHT).fit([[30, 10]])

    def cost(p):  # the density of p, whose log odds are normal
        prior = stats.norm(-1, 0.3).logpdf(np.log(p / (1 - p))) - np.log(p * (1 - p))
        return -(30 * np.log(p) + 10 * np.log(1 - p) + prior)

    expected = optimize.minimize_scalar(cost, bounds=(0.01, 0.99)).x
    assert model.components_[0, 0] == pytest.approx(expected, abs=1e-3)


def test_the_grammars_conjugate_priors_move_its_estimates_as_their_formulas_say():
    priors = {
        "aspect_probability": dist.Dirichlet(torch.tensor([5.0, 21.0])),
        "observed_probability": dist.Beta(3.0, 9.0),
        "clutter_rate": dist.Gamma(101.0, 10.0),
        "appearance.precision": dist.Wishart(torch.tensor(104.0), torch.eye(4) / 25),
    }
    model = fit("grammar", priors=priors, inference=TIGHT)
    problem, found = problem_of(model, "grammar"), model.parameters_
    assert all(family.exact for family in problem.families)
    counts = problem.e_step(found).statistics
    close = {"rtol": 1e-4, "atol": 0}
    assert_close(
        found["aspect_probability"][0], (counts["aspect_probability"][0] + 4) / 54, **close
    )
    seen = counts["observed_probability"]
    assert_close(
        found["observed_probability"][:, 0], (seen[:, 0] + 2) / (seen.sum(1) + 10), **close
    )
    assert_close(found["clutter_rate"], (counts["clutter_rate"][0] + 100) / 40, **close)
    moments = counts["appearance"][0]
    scatter = moments[1:, 1:] - moments[0, 1:].outer(moments[0, 1:]) / (moments[0, 0] + 1)
    expected = (scatter + 25 * torch.eye(4)) / (moments[0, 0] + 100)
    assert_close(found["appearance.precision"][0].inverse(), expected, rtol=0, atol=1e-4)


@every_model
def test_gradient_steps_within_em_find_what_the_exact_step_finds(kind):
    site, loose = PROPORTIONS[kind], EM(tolerance=1e-6)
    exact = fit(kind, priors={site: even(9)}, inference=loose)
    own = fit(
        kind, priors={site: lambda shape: OwnDirichlet(9 * torch.ones(shape))}, inference=loose
    )
    assert [family.name for family in problem_of(own, kind).families if not family.exact] == [site]
    assert_same_mode(own.parameters_, exact.parameters_, 0.01)
    assert (own.parameters_[site] - fitted(kind).parameters_[site]).abs().max() > 0.01


OTHER_PRIORS = {
    "clutter_rate": dist.Normal(9.0, 0.3),
    "aspect_probability": dist.LogNormal(-0.7, 0.2),
    "observed_probability": dist.Kumaraswamy(3.0, 6.0),
    "appearance.mean": dist.MultivariateNormal(torch.zeros(4), 0.05 * torch.eye(4)),
    "triplet.mean": dist.StudentT(3.0, 0.0, 1.0),
    "bearing": dist.Normal(0.0, 20.0),
}


def test_with_any_priors_em_and_map_agree_and_the_file_keeps_them(tmp_path):
    model = fit("grammar", priors=OTHER_PRIORS, inference=EM(tolerance=1e-6))
    problem = problem_of(model, "grammar")
    by_map = MAP(start=fitted("grammar"), tolerance=1e-6).run(problem)
    assert problem.log_joint(problem.start).item() == pytest.approx(by_map.objectives[-1], abs=0.02)
    for site in OTHER_PRIORS:
        assert not torch.allclose(
            model.parameters_[site], fitted("grammar").parameters_[site], 1e-4
        )
    model.save(tmp_path / "m")
    again = pgmm.load(tmp_path / "m")
    assert again.summary() == model.summary() and again.summary()["priors"]["bearing"] == "Normal"
    assert problem_of(again, "grammar").log_joint(problem.start) == problem.log_joint(problem.start)


@pytest.mark.parametrize(
    "method", [EM(), MAP(), NUTS(draws=5, warmup=5, chains=1, max_tree_depth=2)]
)
@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
def test_a_prior_with_bounds_keeps_the_estimate_inside_them(method):
    priors = {
        "clutter_rate": dist.Uniform(6.0, 8.0),
        "observed_probability": dist.Uniform(0.2, 0.5),
    }
    found = fit("grammar", priors=priors, inference=method).parameters_
    assert 6 <= found["clutter_rate"] < 6.5  # the data say 4, and 0.8
    assert ((found["observed_probability"][:, 0] - 0.45).abs() <= 0.1).all()
    assert (found["observed_probability"][:, 0] <= 0.5).all()


@pytest.mark.parametrize("method", ["em", "gradient-em", "map"])
@pytest.mark.parametrize(
    ("low", "high", "mode"), [(0.15, 1, [0.15, 0.15, 0.7]), (0, 0.5, [0.25, 0.25, 0.5])]
)
def test_bounds_on_probabilities_give_the_constrained_mode(low, high, mode, method):
    table = 20 * torch.eye(3).repeat_interleave(torch.tensor([16, 2, 2]), 0).numpy() + 1
    priors = {"cluster_probability": dist.Uniform(float(low), float(high))}
    model = pgmm.OneSidedClustering(
        3, beta=1, smoothing=0.1, restarts=1, priors=priors, inference=method
    )
    shares = model.fit(table).parameters_["cluster_probability"]
    assert shares.sum() == pytest.approx(1) and sorted(shares) == pytest.approx(mode, abs=0.01)


@pytest.mark.parametrize("kind", ["aspect", "one-sided"])
def test_a_prior_that_names_classes_gets_them_in_its_order(kind):
    data = plant(kind, length=200)
    for order in [0, 1, 2], [2, 0, 1]:
        seeds = dist.Dirichlet(torch.tensor(1.1 + 3 * data.items[order]))
        site = "y_given_aspect" if kind == "aspect" else "y_given_cluster"
        model = estimator(kind, priors={site: seeds}).fit(data.train)
        assert abs(model.components_ - data.items[order]).max() < 0.06


@pytest.mark.parametrize(
    ("kind", "priors"),
    [
        ("aspect", {"aspect_given_x": even(5)}),
        ("aspect", {"aspect_given_x": lambda shape: dist.Dirichlet(torch.full(shape, 5.0))}),
        ("aspect", {"aspect_given_x": dist.Dirichlet(1 + torch.arange(72.0).view(24, 3))}),
        (
            "hierarchical",
            {"level_probability": lambda shape: dist.Dirichlet(torch.ones(shape) * 4)},
        ),
        ("two-sided", {"association": dist.LogNormal(0.0, 0.1)}),
        ("one-sided", {"y_given_cluster": even(0.5)}),
    ],
)
def test_a_dyadic_file_keeps_its_priors_for_new_rows(kind, priors, tmp_path):
    model, new = fit(kind, priors=priors), data_for(kind)[:5] // 8
    model.save(tmp_path / "m")
    again = pgmm.load(tmp_path / "m")
    np.testing.assert_allclose(again.conditional(new), model.conditional(new))
    assert not np.allclose(model.conditional(new), fitted(kind).conditional(new), 1e-3)
    start = model.problem().start
    assert_close(again.problem().log_joint(start), model.problem().log_joint(start))


def test_new_rows_are_folded_in_under_the_users_prior():
    model = fit("aspect", priors={"aspect_given_x": even(1e4)}, prediction_beta=1)
    np.testing.assert_allclose(model.transform(data_for("aspect")[:2]), 1 / 3, atol=0.01)


@pytest.mark.parametrize("kind", ["one-sided", "grammar"])
def test_a_users_own_prior_is_asked_for_on_loading(kind, tmp_path):
    site = "aspect_probability" if kind == "grammar" else "cluster_probability"
    priors = {site: lambda shape: OwnDirichlet(3 * torch.ones(shape))}
    model = fit(kind, priors=priors)
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match=rf"OwnDirichlet.*priors=\{{'{site}'"):
        pgmm.load(tmp_path / "m")
    again = pgmm.load(tmp_path / "m", priors=priors)
    assert again.score(data_for(kind)) == model.score(data_for(kind))


@pytest.mark.parametrize(
    ("kind", "priors", "message"),
    [
        ("aspect", {"topics": even(2)}, "no parameter 'topics'.*y_given_aspect"),
        ("aspect", [even(2)], "must be a dict"),
        ("aspect", {"y_given_aspect": dist.Dirichlet}, "with its arguments"),
        ("aspect", {"y_given_aspect": 0.5}, "give a Pyro distribution"),
        ("aspect", {"y_given_aspect": dist.Dirichlet(torch.ones(5))}, r"\(5,\).*\(3, 16\)"),
        ("aspect", {"y_given_aspect": dist.Poisson(1.0)}, "continuous"),
        ("aspect", {"y_given_aspect": lambda _: pyro.sample("a", even(1))}, "hyperpriors"),
        ("aspect", {"y_given_aspect": lambda: even(2)}, "one argument"),
        ("one-sided", {"cluster_probability": dist.Uniform(0.4, 0.9)}, "allows no value"),
        ("one-sided", {"cluster_probability": dist.Uniform(0.0, 0.3)}, "allows no value"),
        ("grammar", {"observed_probability": dist.Uniform(2.0, 3.0)}, "allows no value"),
        ("grammar", {"clutter_rate": dist.Uniform(-3.0, -1.0)}, "allows no value"),
        ("hierarchical", {"level_probability.9": even(2)}, "no parameter"),
        ("grammar", {"looks": even(2)}, "no parameter 'looks'.*appearance.mean"),
        ("grammar", {"appearance.mean": dist.Normal(torch.zeros(7), 1)}, "broadcasts"),
    ],
)
def test_a_prior_that_cannot_work_is_refused(kind, priors, message):
    with pytest.raises(InputError, match=message):
        fit(kind, priors=priors)


def test_a_prior_of_fixed_shape_is_refused_before_a_structure_grows(monkeypatch):
    monkeypatch.setattr("pgmm.inference.grammar.pursuit.search.Search.run", None)
    priors = {"observed_probability": dist.Beta(torch.ones(4), 1)}
    with pytest.raises(InputError, match="a function from the shape"):
        fit("grammar", priors=priors, grow=True)


def test_student_t_has_scipys_density_and_the_mode_of_reweighted_least_squares():
    values = torch.tensor(np.random.default_rng(0).standard_t(2, (1, 200, 3))) + 1
    family = StudentTAppearance(freedom=3, covariance_strength=5).family(1, torch.eye(3).double())
    statistics = family.statistics(values, torch.ones(1, 200).double())
    found = m_step(
        family_updates([family], Options(steps=150)), family.maximise(), {"appearance": statistics}
    )
    x, mean, scale = values[0].numpy(), np.zeros(3), np.eye(3)
    for _ in range(200):
        weight = 6 / (3 + np.einsum("nd,de,ne->n", x - mean, np.linalg.inv(scale), x - mean))
        mean = weight @ x / (weight.sum() + 1)
        scale = ((x - mean).T * weight @ (x - mean) + np.outer(mean, mean) + 5 * np.eye(3)) / 205
    np.testing.assert_allclose(found["appearance.mean"][0], mean, atol=1e-4)
    np.testing.assert_allclose(found["appearance.precision"][0].inverse(), scale, atol=1e-4)
    oracle, own = stats.multivariate_t(mean, scale, df=3), family.distribution(found, 0)
    np.testing.assert_allclose(own.log_prob(values[0]), oracle.logpdf(x), atol=1e-3)
    drawn, expected = own.sample((3000,)).numpy(), oracle.rvs(3000, random_state=0)
    assert stats.ks_2samp(drawn @ [1, -2, 1], expected @ [1, -2, 1]).pvalue > 0.001


def test_heavy_tailed_looks_are_scored_better_by_student_t(tmp_path):
    truth = pgmm.Sketch([KITE], appearance=StudentTAppearance(freedom=2), clutter=4, variation=0.15)
    train, test = truth.sample(60), truth.sample(60, seed=1)
    heavy = pgmm.GrammarModel(start=truth).fit(train)
    light = pgmm.GrammarModel(start=truth, appearance=GaussianAppearance()).fit(train)
    assert heavy.score(test) > light.score(test) + 0.3
    heavy.save(tmp_path / "m")
    assert pgmm.load(tmp_path / "m").score(test) == heavy.score(test)


def test_a_users_own_appearance_is_fitted_and_asked_for_on_loading(tmp_path):
    model = fit("grammar", appearance=LaplaceAppearance())
    assert_same_mode(model.parameters_, {"appearance.mean": torch.eye(4) * 2.0}, 0.15)
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match=r"LaplaceAppearance.*appearance="):
        pgmm.load(tmp_path / "m")
    again = pgmm.load(tmp_path / "m", appearance=LaplaceAppearance())
    assert again.score(data_for("grammar")) == model.score(data_for("grammar"))


@pytest.mark.parametrize(
    "prior",
    [{"class": "torch", "arguments": []}, {"class": "Gamma", "arguments": ["rate"]}, {}],
)
@pytest.mark.parametrize("kind", ["aspect", "grammar"])
def test_a_file_with_an_altered_prior_is_refused(kind, prior, tmp_path):
    with safe_open(DATA / f"{kind}-format-2.pgmm", "np") as file:
        stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(file.metadata()["pgmm"])
    header["priors"] = dict.fromkeys(header["priors"], prior)
    save_file(stored, tmp_path / "m", {"pgmm": json.dumps(header)})
    with pytest.raises(InputError, match="damaged"):
        pgmm.load(tmp_path / "m")
