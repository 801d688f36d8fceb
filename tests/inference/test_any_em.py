"""EM on programs that declare no families."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from problems import assert_same_mode, nudged, optimum
from programs import CONJUGATE, ENUMERATE, ONE, chain_problem, mixture, mixture_problem, ones
from torch.distributions import transform_to

import pgmm
from pgmm.inference import EM, MAP, ChainDP, Collapse, Gibbs, GradientEM, Problem


def never_falls(result):
    return (torch.tensor(result.objectives, dtype=torch.float64).diff() >= 0).all()


def steepest(problem, parameters):
    """The largest slope of the program's own log joint, by autograd."""
    maps = {site: transform_to(own) for site, own in problem.supports(parameters).items()}
    free = {
        site: maps[site].inv(value).detach().requires_grad_() for site, value in parameters.items()
    }
    total = problem.log_joint({site: maps[site](value) for site, value in free.items()})
    return max(float(slope.abs().max()) for slope in torch.autograd.grad(total, [*free.values()]))


@pytest.mark.filterwarnings("ignore:classes 0 and 1 are copies", "ignore:Singular sample")
@pytest.mark.parametrize("name", CONJUGATE)
def test_each_rule_reaches_a_point_where_the_log_joint_is_flat(name):
    problem = mixture_problem(*CONJUGATE[name], ChainDP() if len(name) % 2 else Collapse())
    result = EM(tolerance=1e-9, restarts=1).run(problem)
    assert result.m_steps == {"shares": "exact", "own": "exact"}
    assert never_falls(result)
    assert result.objectives[-1] == pytest.approx(float(problem.log_joint(result.parameters)))
    assert steepest(problem, result.parameters) < 2e-3


def test_a_chain_is_recovered_alike_by_a_loop_and_all_at_once():
    at_once = EM(tolerance=1e-8).run(chain_problem())
    assert {*at_once.m_steps.values()} == {"exact"}
    assert at_once.parameters["means"].sort().values.tolist() == pytest.approx([0, 4], abs=0.25)
    assert steepest(chain_problem(), at_once.parameters) < 2e-3
    start = {"means": [1.0, 2.0], "noise": [1.0, 2.0]}
    looped = chain_problem(steps=lambda count: pyro.markov(range(count)))
    first, second = (EM(start=start, max_steps=2).run(p) for p in (looped, chain_problem()))
    assert_same_mode(first.parameters, second.parameters, 1e-10)


@pytest.mark.parametrize("kind", ["aspect", "one-sided", "hierarchical"])
def test_its_steps_are_those_of_the_built_in_models(kind):
    problem, mode = optimum(kind)
    method = EM(start=nudged(mode.parameters), max_steps=3, tolerance=0)
    found, expected = method.run(Problem(problem.model)), method.run(problem)
    assert {*found.m_steps.values()} == {"exact"}
    assert_same_mode(found.parameters, expected.parameters, 1e-9)
    assert found.objectives == pytest.approx(expected.objectives, rel=1e-9)


@pytest.mark.parametrize("kind", ["two-sided", "grammar"])
def test_it_reaches_their_mode_where_a_fast_path_hides_the_likelihood(kind):
    problem, mode = optimum(kind)
    result = EM(start=nudged(mode.parameters), max_steps=8).run(Problem(problem.model))
    assert never_falls(result)
    gap = mode.objectives[-1] - result.objectives[0]
    assert result.objectives[-1] == pytest.approx(mode.objectives[-1], abs=min(0.1, gap / 10))


LOOK_ALIKES = {
    "a sum": lambda m: dist.Normal(m + 1, 0.7),
    "a multiple": lambda m: dist.Normal(2 * m, 0.7),
    "both arguments": lambda m: dist.Normal(m, 0.5 + m.square() / 20),
    "heavy tails": lambda m: dist.StudentT(4.0, m, 0.7),
    "a clamp": lambda m: dist.Normal(m.clamp(min=-1), 0.7),
    "a subclass": lambda m: _Twice(m, 0.7),
}


class _Twice(dist.Normal):
    def log_prob(self, value):
        return 2 * super().log_prob(value)


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_what_only_looks_conjugate_takes_gradient_steps(name):
    prior, _, values = mixture_problem(*CONJUGATE["mean"], count=40).args
    problem = Problem(Collapse()(mixture), prior, LOOK_ALIKES[name], values)
    result = EM(start={"own": [-0.5, 2.0]}, max_steps=12, tolerance=1e-7).run(problem)
    assert result.m_steps["shares"] == "exact"
    assert result.m_steps["own"].startswith("gradient: ")
    assert never_falls(result)
    if name != "a clamp":  # its mode is at the kink
        assert steepest(problem, result.parameters) < 0.02


def test_a_hyperprior_counts_the_priors_that_depend_on_it():
    def program(values):
        centre = pyro.sample("centre", dist.Normal(0 * ONE, 3))
        width = pyro.sample("width", dist.Gamma(9 * ONE, 6))
        tilt = pyro.sample("tilt", dist.Laplace(0 * ONE, 3))
        with pyro.plate("groups", 5):
            means = pyro.sample("means", dist.Normal(centre, width))
            pyro.sample("others", dist.Normal(2 * tilt, 1))
            pyro.sample("values", dist.Normal(means, 0.5), obs=values)
        pyro.sample("seen", dist.Normal(tilt, 0.1), obs=ONE)

    problem = Problem(program, torch.arange(5.0).double())
    result = EM(tolerance=1e-9, max_steps=60).run(problem)
    assert [site for site, how in result.m_steps.items() if how != "exact"] == ["tilt"]
    assert steepest(problem, result.parameters) < 0.01


@pytest.mark.parametrize("plate", ["pairs", "rows"])
def test_masks_scales_and_missing_values_weigh_in(plate):
    values = torch.tensor([-2.0, -2.5, 3.0, 99.0, 3.5, 2.0]).double()

    def program():
        means = pyro.sample("means", dist.Normal(0 * ones(2), 5).to_event(1))
        with pyro.plate(plate, 6) as at, pyro.poutine.scale(scale=1.0 + at):
            kind = pyro.sample("kind", dist.Categorical(ones(2)), infer=ENUMERATE)
            with pyro.poutine.mask(mask=at != 3):
                pyro.sample("value", dist.Normal(means[kind], 1), obs=values[at])

    problem = Problem(Collapse()(program))
    result = EM(start={"means": [-1.0, 1.0]}, tolerance=1e-10).run(problem)
    assert result.m_steps == {"means": "exact"}
    assert steepest(problem, result.parameters) < 1e-3


def medians(evidence):
    found = []
    for element in range(2):
        values, order = evidence.values[evidence.index == element].sort()
        mass = evidence.weights[evidence.index == element][order].cumsum(0)
        found.append(values[torch.searchsorted(mass, mass[-1] / 2)])
    return torch.stack(found)


def laplace_problem():
    return mixture_problem(dist.Uniform(-9 * ONE, 9), partial(dist.Laplace, scale=0.5), [-2, 3])


def test_a_registered_step_is_used():
    result = EM(m_steps={"own": medians}).run(problem := laplace_problem())
    assert result.m_steps == {"shares": "exact", "own": "registered"}
    assert result.objectives[-1] >= MAP(start=result).run(problem).objectives[-1] - 1e-3
    assert result.parameters["own"].sort().values.tolist() == pytest.approx([-2, 3], abs=0.2)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"own": lambda e: medians(e) + 2}, "M-step of 'own' took the log joint"),
        ({"own": lambda _: torch.zeros(3)}, r"gave the shape \(3,\)"),
        ({"other": medians}, "no site 'other'"),
        ({"own": 3}, "must give a function"),
    ],
)
def test_a_wrong_step_is_named(steps, message):
    with pytest.raises(pgmm.InputError, match=message):
        EM(m_steps=steps, start={"own": [-2.0, 3.0]}).run(laplace_problem())


def on_rows(plate):
    centre = pyro.sample("centre", dist.Normal(0.0, 1.0))
    with plate() as at:
        pyro.sample("value", dist.Normal(centre, 1), obs=at.float())


RANDOM_DATA = {
    "subsample_size": lambda: pyro.plate("rows", 9, subsample_size=3),
    "torch": lambda: pyro.plate("rows", 9, subsample=torch.randperm(9)[:3]),
    "nearly all": lambda: pyro.plate("rows", 3, subsample=torch.randperm(3)[:2]),
    "numpy": lambda: pyro.plate("rows", 9, subsample=torch.tensor(np.random.permutation(9)[:3])),
    "bootstrap": lambda: pyro.plate("rows", 9, subsample=torch.randint(9, (9,))),
    "no plate": lambda: nullcontext(torch.randn(())),
}


@pytest.mark.parametrize("method", [EM(), Gibbs()], ids=lambda m: m.name)
@pytest.mark.parametrize("name", RANDOM_DATA)
def test_a_program_that_sees_other_data_at_each_run_is_refused(name, method):
    cause = "draws random numbers" if name == "no plate" else "'rows' is subsampled"
    with pytest.raises(pgmm.InputError, match=cause):
        method.run(Problem(on_rows, RANDOM_DATA[name]))


def test_a_fixed_subsample_counts_for_its_whole_plate():
    plate = partial(pyro.plate, "rows", 9, subsample=torch.tensor([1, 2, 6]))
    result = EM().run(Problem(on_rows, plate))
    assert result.m_steps == {"centre": "exact"}
    assert float(result.parameters["centre"]) == pytest.approx(3 * 9 / (1 + 9))


def test_an_observation_counts_once_for_each_entry_of_the_event_that_it_broadcasts_over():
    def program():
        rate = pyro.sample("rate", dist.Gamma(2 * ONE, 1))
        with pyro.plate("rows", 3):
            counts = dist.Poisson(rate).expand([4]).to_event(1)
            pyro.sample("counts", counts, obs=torch.tensor([[3.0], [1.0], [5.0]]))

    assert float(EM().run(Problem(program)).parameters["rate"]) == pytest.approx(37 / 13)


def test_a_masked_prior_is_flat():
    def program():
        with pyro.poutine.mask(mask=False):
            centre = pyro.sample("centre", dist.Normal(0 * ONE, 0.1))
        with pyro.plate("rows", 3):
            pyro.sample("value", dist.Normal(centre, 1), obs=torch.tensor([1.0, 2.0, 3.0]))

    assert float(EM().run(Problem(program)).parameters["centre"]) == pytest.approx(2, abs=0.01)


def two_classes(values, prior, likelihood):
    means = pyro.sample("means", dist.Normal(values.new_zeros(2), 9).to_event(1))
    noise = pyro.sample("noise", prior)
    with pyro.plate("rows", len(values)):
        kind = pyro.sample("kind", dist.Categorical(values.new_ones(2)), infer=ENUMERATE)
        pyro.sample("value", likelihood(means[kind], noise), obs=values)


REPEATS = torch.tensor([4.0, 5.0] * 10).double()
VAGUE = dist.Gamma(2 * ONE, 2)


@pytest.mark.parametrize(
    ("method", "values", "prior", "likelihood"),
    [
        (EM(), REPEATS, VAGUE, dist.Normal),
        (EM(), REPEATS.float(), dist.HalfNormal(1.0), dist.Normal),
        (EM(), REPEATS, VAGUE, lambda mean, variance: dist.Normal(mean, variance.sqrt())),
        (EM(), REPEATS, dist.LogNormal(0 * ONE, 3), dist.Normal),
        (MAP(), REPEATS, VAGUE, dist.Laplace),
        (EM(), REPEATS.exp(), VAGUE, dist.LogNormal),
    ],
)
def test_a_scale_that_collapses_stops_the_fit_and_is_named(method, values, prior, likelihood):
    method = replace(method, start={"means": [4.1, 4.9], "noise": 0.1})
    with pytest.raises(pgmm.InputError, match="'noise' collapsed"):
        method.run(Problem(Collapse()(two_classes), values, prior, likelihood))


def test_the_scale_of_latent_values_is_named_when_it_collapses():
    def program():
        width = pyro.sample("width", dist.HalfNormal(ONE))
        with pyro.plate("groups", 5):
            means = pyro.sample("means", dist.Normal(0 * ONE, width))
            pyro.sample("values", dist.Normal(means, 1), obs=torch.linspace(-0.5, 0.5, 5))

    with pytest.raises(pgmm.InputError, match="'width' collapsed"):
        EM().run(Problem(program))


@pytest.mark.parametrize(
    ("values", "prior", "expected"),
    [
        (REPEATS + 1e-9 * torch.arange(20), VAGUE, 5.9e-9),
        (REPEATS, dist.InverseGamma(2 * ONE, 0.23), 0.01),
    ],
)
def test_a_narrow_scale_that_the_values_or_the_prior_support_is_a_mode(values, prior, expected):
    problem = Problem(Collapse()(two_classes), values, prior, dist.Normal)
    result = EM(start={"means": [4.1, 4.9], "noise": 0.1}).run(problem)
    assert float(result.parameters["noise"]) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("method", [EM(), MAP(), GradientEM(max_steps=5)], ids=lambda m: m.name)
def test_starts_are_drawn_so_that_classes_differ(method):
    problem = mixture_problem(*CONJUGATE["multinomial"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = method.run(problem).parameters["own"]
    assert found[:, 0].sort().values.tolist() == pytest.approx([0.1, 0.8], abs=0.06)


@pytest.mark.parametrize("method", [EM, MAP])
def test_copies_are_reported(method):
    with pytest.warns(pgmm.PgmmWarning, match="classes 0 and 1 are copies"):
        method(start={"own": ones(2, 3) / 3}).run(mixture_problem(*CONJUGATE["multinomial"]))


@pytest.mark.parametrize("size", [1e-3, 1e3])
def test_starts_suit_data_of_any_size(size):
    def program(values):
        means = pyro.sample("means", dist.Normal(0 * ones(3), 1e5).to_event(1))
        noise = pyro.sample("noise", dist.LogNormal(0 * ONE, 9))
        with pyro.plate("rows", len(values)):
            kind = pyro.sample("kind", dist.Categorical(ones(3)), infer=ENUMERATE)
            pyro.sample("value", dist.Normal(means[kind], noise), obs=values)

    values = size * (50 + 8 * (torch.arange(90) % 3) + torch.linspace(-1, 1, 90)).double()
    means = EM().run(Problem(Collapse()(program), values)).parameters["means"]
    assert (means.sort().values / size).tolist() == pytest.approx([50, 58, 66], abs=0.1)


def test_a_result_is_saved_whole_and_starts_another_run(tmp_path):
    problem = mixture_problem(*CONJUGATE["poisson"])
    result = pgmm.inference.Gibbs(draws=4, thinning=1, warmup=0).run(problem)
    pgmm.save(result, tmp_path / "r")
    other = pgmm.load(tmp_path / "r")
    for name, value in vars(result).items():
        if name in ("parameters", "draws", "sample_stats"):
            torch.testing.assert_close(getattr(other, name), value, rtol=0, atol=0)
        else:
            assert getattr(other, name) == value
    assert EM(start=other).run(problem).converged
