"""A small, well-separated problem for each of the five models, with a start near its optimum."""

from functools import cache

import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import KINDS, QUICK, plant

import pgmm
from pgmm.inference import EM

MODELS = [*KINDS, "grammar"]
every_model = pytest.mark.parametrize("kind", MODELS)
every_kind = pytest.mark.parametrize("kind", KINDS)

LOOKS = 2 * torch.cat([torch.eye(4), -torch.eye(4)]).numpy()
KITE = [
    pgmm.Node(x, y, 0.6, looks, observed=0.8)
    for (x, y), looks in zip([(0, -4), (3, 0), (-3, 0), (0, 6)], LOOKS, strict=False)
]
ARROW = [
    pgmm.Node(x, y, 0.6, looks)
    for (x, y), looks in zip([(0, 0), (5, -2), (5, 2)], LOOKS[4:], strict=False)
]
SKETCH = pgmm.Sketch([KITE], shares=[0.8, 0.2], clutter=4)


@cache
def data_for(kind):
    if kind == "grammar":
        return [photo for photo in SKETCH.sample(40) if len(photo) >= 3][:30]
    return plant(kind, rows=24, columns=16, length=80).train


def estimator(kind, **arguments):
    if kind == "grammar":
        return pgmm.GrammarModel(**{"start": SKETCH} | arguments)
    return KINDS[kind](3, **QUICK | {"smoothing": 1.0} | arguments)


@cache
def fitted(kind):
    return estimator(kind).fit(data_for(kind))


def problem_of(model, kind, **options):
    return model.problem(data_for(kind), **({} if kind == "grammar" else options))


@cache
def optimum(kind):
    """The problem at the fit's temperatures, and its mode."""
    problem = problem_of(fitted(kind), kind, tempered=True)
    return problem, EM(tolerance=1e-11, max_steps=3000).run(problem)


def nudged(parameters):
    """Every site moved by about a tenth."""
    generator, moved = torch.Generator().manual_seed(1), {}
    for site, value in parameters.items():
        noise = 0.1 * torch.randn(value.shape, generator=generator, dtype=value.dtype)
        if site.endswith("precision"):
            moved[site] = 0.85 * value
        elif "probability" in site or "given" in site:
            moved[site] = (value.log() + noise).softmax(-1)
        else:
            moved[site] = value * (0.3 * noise).exp()
    return moved


def assert_same_mode(found, expected, tolerance):
    """Each site agrees to within this share of its largest entry."""
    for site, value in expected.items():
        assert (found[site] - value).abs().max() <= tolerance * value.abs().max(), site


def own_program(values):
    centre = pyro.sample("centre", dist.Normal(0.0, 1.0))
    with pyro.plate("values", len(values)) as index:
        pyro.sample("value", dist.Normal(centre, 2.0), obs=values[index])
