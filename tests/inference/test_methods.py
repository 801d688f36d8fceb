"""The ways to the mode agree, start from one another, and leave the caller's state alone."""

import copy

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import KINDS, QUICK, plant
from problems import (
    assert_same_mode,
    data_for,
    estimator,
    every_model,
    fitted,
    nudged,
    optimum,
    own_program,
)
from pyro import poutine
from pyro.distributions import Poisson
from pyro.infer import autoguide
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import pgmm
from pgmm import InputError
from pgmm.inference import EM, MAP, NUTS, GradientEM, Problem, Variational


@every_model
@pytest.mark.parametrize("method", [EM, pytest.param(GradientEM, marks=pytest.mark.slow), MAP])
def test_every_method_reaches_the_same_optimum(kind, method):
    problem, best = optimum(kind)
    start = nudged(best.parameters)
    tolerance = 1e-6 if kind == "grammar" else 3e-8
    found = method(start=start, tolerance=tolerance).run(problem)
    assert found.converged and found.objectives[0] < best.objectives[-1] - 0.1
    assert found.objectives[-1] == pytest.approx(best.objectives[-1], abs=0.01)
    assert found.objectives[-1] == pytest.approx(
        problem.log_joint(found.parameters).item(), abs=1e-5
    )
    assert_same_mode(found.parameters, best.parameters, 0.01)
    if method is not MAP:
        assert np.diff(found.objectives).min() > -1e-8


@pytest.mark.parametrize("method", [GradientEM, MAP])
@pytest.mark.parametrize("name", ["Adam", "scheduled"])
def test_any_pyro_optimiser_is_used_and_left_without_state(method, name):
    def optimiser(rate):
        if name == "Adam":
            return pyro.optim.Adam({"lr": rate})
        settings = {"optimizer": torch.optim.Adam, "optim_args": {"lr": rate}, "gamma": 0.99}
        return pyro.optim.ExponentialLR(settings)

    problem, best = optimum("one-sided")
    start, own = nudged(best.parameters), optimiser(0.03)
    found = method(start=start, optimiser=own, tolerance=1e-7).run(problem)
    assert found.objectives[-1] == pytest.approx(best.objectives[-1], abs=0.01)
    assert not own.optim_objs
    still = method(start=start, optimiser=optimiser(0.0), max_steps=2).run(problem)
    assert_same_mode(still.parameters, start, 1e-12)


def test_a_method_starts_from_a_result_a_model_a_method_or_some_values():
    problem, best = optimum("aspect")
    rough = Variational(steps=8, draws=2).run(problem)
    some = {"y_given_aspect": rough.parameters["y_given_aspect"].numpy()}
    for start, expected in [
        (rough, rough.parameters),
        (fitted("aspect"), fitted("aspect").parameters_),
        (EM(tolerance=1e-11, max_steps=3000), best.parameters),
        (some, problem.start | {"y_given_aspect": rough.parameters["y_given_aspect"]}),
    ]:
        for method in EM, MAP:
            found = method(start=start, max_steps=0).run(problem)
            assert_same_mode(found.parameters, expected, 1e-12)


@every_model
@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
def test_a_fit_leaves_other_models_the_param_store_and_the_random_state_alone(kind, tmp_path):
    other, data = fitted(kind), data_for(kind)
    before = copy.deepcopy(other.parameters_)
    site = next(iter(before))
    own = {name: pyro.param(name, torch.ones(2)) for name in (f"AutoDelta.{site}", "mine")}
    state = torch.get_rng_state()
    for method in (
        GradientEM(max_steps=1, gradient_steps=2, start=other),
        MAP(max_steps=3, start=other),
        Variational(steps=8, draws=3, start=other),
        NUTS(draws=4, warmup=0, chains=1, max_tree_depth=1, start=other),
    ):
        with poutine.trace() as outer:
            model = estimator(kind, inference=method).fit(data)
        assert not outer.trace.param_nodes
        assert model.score(data) == pytest.approx(other.score(data), rel=0.1)
        assert bool(model.draws_) == (method.name in ("svi", "nuts"))
        model.save(tmp_path / "m")
        assert pgmm.load(tmp_path / "m").summary()["inference"] == method.name
    store = pyro.get_param_store()
    assert {*store.keys()} == {*own} and all(
        store[k] is v and (v == 1).all() for k, v in own.items()
    )
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(other.parameters_, before, rtol=0, atol=0)


def test_a_seed_repeats_a_run_and_a_clone_keeps_the_objects():
    prior = {"cluster_probability": dist.Dirichlet(torch.tensor([3.0]))}
    model = estimator("one-sided", inference=Variational(steps=8, draws=3), priors=prior)
    first, again, other = (
        clone(model).set_params(seed=seed).fit(data_for("one-sided")).draws_ for seed in (0, 0, 1)
    )
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(first["y_given_cluster"], other["y_given_cluster"])


def test_a_posterior_is_untempered_unless_beta_is_given_and_predicts_as_em_does():
    data, method = plant(rows=30, length=100), Variational(steps=40, draws=30)
    usual = pgmm.OneSidedClustering(3).fit(data.train)
    model = pgmm.OneSidedClustering(3, inference=method).fit(data.train)
    assert usual.settings_["beta"] < 1 == model.settings_["beta"]
    assert model.perplexity(data.test) == pytest.approx(usual.perplexity(data.test), rel=0.005)
    assert model.set_params(beta=0.5).fit(data.train).settings_["beta"] == 0.5


@pytest.mark.parametrize("kind", ["aspect", "grammar"])
def test_running_out_of_steps_is_reported(kind):
    with pytest.warns(ConvergenceWarning, match="map did not converge"):
        estimator(kind, inference=MAP(max_steps=2)).fit(data_for(kind))


def test_the_methods_run_on_a_users_own_program():
    values = torch.arange(12.0)
    problem, mean = Problem(own_program, values), values.sum().item() / 16
    assert MAP(tolerance=1e-7).run(problem).parameters["centre"] == pytest.approx(mean, abs=0.01)
    draws = Variational(batch_size=4, steps=600).run(problem).draws["centre"]
    assert draws.mean() == pytest.approx(mean, abs=0.25) and 0.35 < draws.std() < 0.65


def unindexed(values):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("values", len(values)):
        pyro.sample("value", dist.Normal(mean, 1.0), obs=values)


def test_own_programs_on_different_data_are_not_compared():
    method = Variational(steps=8, draws=5)
    results = {
        n: pgmm.diagnose(Problem(unindexed, torch.full((4,), n)), inference=method)
        for n in (1.0, 2.0)
    }
    with pytest.raises(InputError, match="differ in their data"):
        pgmm.compare(results)


@pytest.mark.parametrize(
    "name", ["AutoStructured", "AutoGaussian", "AutoHierarchicalNormalMessenger"]
)
def test_guides_that_build_their_own_parameters_run(name):
    method = Variational(
        guide=getattr(autoguide, name), steps=8, draws=5, groups="cluster_probability"
    )
    draws = method.run(optimum("one-sided")[0]).draws["cluster_probability"]
    assert draws.std(1).min() > 0 and torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("kind", KINDS)
def test_nuts_leaves_out_the_certain_share_of_a_single_class(kind):
    model = KINDS[kind](1, **QUICK | {"smoothing": 1.0}).fit(data_for(kind))
    draws = NUTS(draws=4, warmup=0, chains=1, max_tree_depth=1).run(model.problem()).draws
    assert draws and "cluster_probability" not in draws


def test_a_map_that_diverges_has_not_converged():
    wild = MAP(optimiser=pyro.optim.SGD({"lr": 1e4}), start={"mean": 3.0}, max_steps=100)
    assert not wild.run(Problem(unindexed, torch.ones(5))).converged


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda p: EM(restarts=2).run(p), "only for a program of your own"),
        (lambda p: MAP().run(Problem(lambda: pyro.sample("n", Poisson(1.0)))), "cannot be listed"),
        (lambda p: MAP().run(fitted("aspect")), "expected a Problem"),
        (lambda p: MAP(start={"nothing": 1}).run(p), "'nothing'; expected"),
        (lambda p: MAP(start={"y_given_aspect": [1.0]}).run(p), "same structure"),
        (lambda p: MAP(start=3).run(p), "start must be"),
        (lambda p: MAP(start={k: 0 * v for k, v in p.start.items()}).run(p), "at the start"),
        (lambda p: MAP(optimiser=torch.optim.Adam), "one of Pyro's"),
        (lambda p: EM(tolerance=-1), "tolerance"),
        (lambda p: NUTS(groups=["nothing"]).run(p), "choose from"),
        (lambda p: NUTS(groups=[]).run(p), "at least one"),
        (lambda p: NUTS(groups=3).run(p), "names of parameters"),
        (lambda p: NUTS(target_accept_prob="x"), "must lie in"),
        (lambda p: MAP(start={k: 5 * v for k, v in p.start.items()}).run(p), "cannot take"),
        (lambda p: MAP().run(Problem(lambda: None)), "nothing to infer"),
        (lambda p: Variational(guide=autoguide.AutoDelta).run(p), "one point"),
        (lambda p: Variational(guide=autoguide.AutoLaplaceApproximation).run(p), "one point"),
        (lambda p: Variational(guide=autoguide.AutoGuideList).run(p), "init_loc_fn"),
        (lambda p: Variational(batch_size=2).run(Problem(unindexed, torch.ones(5))), "index its"),
        (lambda p: NUTS(chains=0), "chains must be"),
        (lambda p: NUTS(max_parameters=10).run(p), "or Variational"),
        (lambda p: Variational(guide="normal"), "AutoNormal"),
        (lambda p: Variational(batch_size=5).run(optimum("two-sided")[0]), "no minibatches"),
        (
            lambda p: estimator("aspect", inference="annealing").fit([[1, 2, 3]] * 3),
            "must be one of",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt(optimum("aspect")[0])
