"""The checks tell right models from wrong ones, and agree with ArviZ 0.23 and 1.x."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from commands import UNTUNED, run_command
from corpus import corpus
from planted import QUICK, plant
from problems import SKETCH, data_for, fitted, own_program
from programs import chain_problem, sticky_readings
from scipy import stats

import pgmm
from pgmm.diagnostics import align, review
from pgmm.diagnostics.advice import Advice
from pgmm.diagnostics.arviz_data import arviz, as_inference_data, groups_of
from pgmm.diagnostics.findings import DISCREPANCIES, QUANTITIES, pareto_limit
from pgmm.diagnostics.of_dyads import association, blending, deviance
from pgmm.inference import ChainDP, Gibbs, Problem, Variational
from pgmm.models import Dyads
from pgmm.models.dyadic.distributions import Mixture

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning"),
]
az, SHORT = arviz(), Gibbs(draws=40, thinning=1, warmup=10)


def failed(result):
    return {
        f.check: f.text
        for f in review(result)
        if f.sound is False and f.check not in ("r_hat", "ess", "loo")
    }


def test_the_discrepancies_are_those_of_the_dense_table():
    truth = plant("aspect", rows=20, columns=9)
    weights, table = torch.full((20, 2), 0.5).double(), truth.train + 0.0
    mixture = Mixture(weights, torch.from_numpy(truth.items[:2]) * 0.9 + 0.1 / 9)
    expected = table.sum(1, keepdims=True) * (weights @ mixture.items).numpy()
    scaled = (table - expected) / np.sqrt(np.outer(table.sum(1) + 1, expected.sum(0) + 1))
    assert association(Dyads.of(table), mixture) == pytest.approx(np.linalg.norm(scaled, 2))
    profiles = mixture.items.numpy() / np.sqrt(expected.sum(0) + 1)
    along = scaled @ np.linalg.pinv(profiles) @ profiles
    assert blending(Dyads.of(table), mixture) == pytest.approx(np.linalg.norm(along))
    g = stats.power_divergence(table, expected, axis=None, lambda_=0).statistic
    assert deviance(Dyads.of(table), mixture) == pytest.approx(g / table.sum())


@pytest.mark.parametrize("classes", [1, 2, 4])
def test_too_few_classes_leave_an_association_and_get_a_remedy(classes):
    random = np.random.default_rng(0)
    chances = random.dirichlet([0.5] * 4, 100) @ random.dirichlet([2.0] * 20, 4)
    model = pgmm.AspectModel(classes, restarts=1).fit(random.multinomial(300, chances))
    found = failed(pgmm.diagnose(model, inference=SHORT))
    assert "more classes" in found["association"] if classes < 4 else found == {}


@pytest.mark.parametrize("kind", ["aspect", "one-sided", "grammar", "program"])
def test_loo_pit_works_and_is_even_for_a_right_model(kind):
    values = 2 * torch.randn(60, generator=torch.Generator().manual_seed(0))
    given = (Problem(own_program, values),) if kind == "program" else (fitted(kind), data_for(kind))
    if kind == "grammar":  # with so much clutter that no photo is left out as blank
        photos = (sketch := replace(SKETCH, clutter=12)).sample(40)
        given = pgmm.GrammarModel(start=sketch).fit(photos), photos
    result = pgmm.diagnose(*given, inference=SHORT)
    name = "y" if az.__version__.startswith("0.") else "var_names"
    found = az.loo_pit(result, **{name: "log_likelihood"})
    ranks = np.asarray(found if name == "y" else found["log_likelihood"])
    assert ranks.shape == result.log_likelihood["log_likelihood"].shape[2:]
    assert stats.kstest(ranks[:300], "uniform").pvalue > 0.005


@pytest.mark.parametrize("draws", [25, 50])
def test_the_limit_on_pareto_k_is_arviz_s(draws):
    result = pgmm.diagnose(fitted("one-sided"), inference=Gibbs(draws=draws, thinning=1, warmup=0))
    assert pareto_limit(2 * draws) == pytest.approx(az.loo(result).good_k)
    assert any(f"above {az.loo(result).good_k:.2f}" in each.text for each in review(result))
    assert pareto_limit(4000) == 0.7


def independent(readings):
    means = pyro.sample("means", dist.Normal(torch.zeros(2).double(), 9).to_event(1))
    with pyro.plate("series", readings.shape[1]):
        for t in pyro.markov(range(len(readings))):
            state = pyro.sample(
                f"state_{t}", dist.Categorical(torch.ones(2)), infer={"enumerate": "parallel"}
            )
            pyro.sample(f"reading_{t}", dist.Normal(means[state], 1), obs=readings[t])


def test_a_users_chain_is_checked_by_drawing_it_again():
    method = Gibbs(draws=10, thinning=1, warmup=2)
    result = pgmm.diagnose(chain_problem(), inference=method)
    assert failed(result) == {}
    assert result.observed_data["reading"].size == 360
    forgetful = Problem(ChainDP()(independent), sticky_readings(12, 30))
    assert (
        "more memory" in failed(pgmm.diagnose(forgetful, inference=method))["reading.persistence"]
    )

    groups = groups_of(result)
    first, second = (groups["posterior"].isel(chain=[n]) for n in range(2))
    turned = second.isel({k: [1, 0] for k in second.dims if "_dim_" in k}).assign_coords(
        second.coords
    )
    mixed = as_inference_data(
        {"posterior": first.merge(turned, join="outer", compat="no_conflicts")}
    )
    assert groups_of(align(mixed))["posterior"].equals(groups["posterior"])


def test_a_program_with_a_factor_is_not_drawn_again():
    def program():
        own_program(torch.ones(3))
        pyro.factor("tilt", torch.ones(()))

    assert "posterior_predictive" not in groups_of(pgmm.diagnose(Problem(program), inference=SHORT))


BRIEF = Variational(steps=8, draws=8)


def test_a_model_that_cannot_be_checked_is_never_sound_and_its_advice_works(tmp_path):
    corpus(40).to_csv(table := tmp_path / "t.csv", index=False)
    fit = "dyads", "fit", table, "--text", "body", "-k", 4, *UNTUNED, "-o", tmp_path / "m"
    check = "diagnose", tmp_path / "m", table, "-o", tmp_path / "p.nc", "--draws", 8
    run_command(*fit, "--weighting", "tfidf")
    said = " ".join(run_command(*check, "--steps", 200).stdout.split())
    assert said.startswith("Not checked") and "Sound" not in said
    assert "--weighting counts" in said and "gibbs" not in said
    run_command(*fit, "--weighting", "counts")
    said = " ".join(run_command(*check, "--steps", 8).stdout.split())
    assert "Not checked" not in said and "--method gibbs" in said
    assert run_command(*check, "--method", "gibbs", "--warmup", 0).exit_code == 0


def test_a_program_that_cannot_be_drawn_from_is_not_sound():
    def program():
        centre = pyro.sample("centre", dist.Normal(0.0, 1.0))
        pyro.factor("pull", -centre.square())

    result = pgmm.diagnose(Problem(program), inference=Gibbs(draws=200, warmup=20, thinning=1))
    first, *others = review(result)
    assert (first.check, first.sound) == ("unchecked", False) and "factor" in first.text
    assert "r_hat" in [each.check for each in others] and not any(each.sound for each in others)


@pytest.mark.parametrize("command", [True, False])
@pytest.mark.parametrize("model", ["aspect", "one-sided", "own"])
def test_advice_names_only_what_the_model_and_the_interface_have(model, command):
    advice = Advice({"model": model, "weighting": "counts"}, command)
    texts = " ".join(map(advice.remedy, [*QUANTITIES, *DISCREPANCIES]))
    assert "<" not in texts and ("=" in texts, "--" in texts) == (not command, command)
    assert ("--model aspect" in texts or "AspectModel" in texts) == (model != "aspect")
    assert ("(-k)" in texts or "n_components" in texts) == (model != "own")


def test_in_python_no_advice_is_a_flag():
    result = pgmm.diagnose(pgmm.AspectModel(1, **QUICK).fit(plant().train), inference=BRIEF)
    failed = [each.text for each in review(result) if each.sound is False]
    assert "n_components=" in " ".join(failed)
    assert not any("--" in each.text or "(-k" in each.text for each in review(result))
