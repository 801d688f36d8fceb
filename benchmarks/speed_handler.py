"""The part of speed.py that takes a value and gradient by the DP handler, and by stock Pyro."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from measuring import apart, row
from pyro import poutine
from pyro.infer import Trace_ELBO, TraceEnum_ELBO
from torch import Tensor

from pgmm.features import Features
from pgmm.inference import ChainDP
from pgmm.models import score_scenes
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.template import Template

FEATURES, NODES, IMAGES, DIMENSIONS = 24, 6, 4, 15
REPEATS = 1

Program = Callable[[], Any]


def photos_of_a_hexagon(rng: np.random.Generator) -> tuple[list[Features], Tensor, Tensor]:
    """Photos of six noisy parts among clutter, with the parts' places and looks."""
    shape, looks = (
        np.exp(2j * np.pi * np.arange(NODES) / NODES),
        rng.normal(size=(NODES, DIMENSIONS)),
    )
    photos = []
    for _ in range(IMAGES):
        position, descriptor = (
            rng.uniform(0, 1, (FEATURES, 2)),
            rng.normal(size=(FEATURES, DIMENSIONS)),
        )
        corners = 0.5 + 0.25 * np.column_stack([shape.real, shape.imag])
        position[:NODES] = corners + rng.normal(0, 0.02, (NODES, 2))
        descriptor[:NODES] = looks + 0.8 * descriptor[:NODES]
        radius = np.exp(rng.normal(-3, 0.2, FEATURES))
        photos.append(Features(position, radius, 0 * radius, descriptor, (0, 0, 1, 1), (1, 1)))
    return photos, torch.tensor(shape), torch.tensor(looks)


def grammar_program(photos: list[Features], shape: Tensor, looks: Tensor) -> tuple[Program, Any]:
    """The grammar's own program: each step has nodes × features + 1 states."""
    background, ones = Background.fit(photos, DIMENSIONS), torch.ones(NODES, dtype=torch.float64)
    components = Components(
        background=background,
        part_covariance=0.5 * torch.eye(DIMENSIONS, dtype=torch.float64),
        feature_count=FEATURES,
    )
    template = Template(shape, -1.6 * ones, 0 * ones, 0.1 * ones, 0.2 * ones, 0.2 * ones)
    grammar = Grammar(components, (template,))
    parameters = grammar.maximise()
    parameters["appearance.mean"] = torch.tensor(background.basis.project(looks.numpy()))
    program = partial(
        poutine.condition(score_scenes, parameters), grammar, background.encode(photos)
    )
    return program, [value.requires_grad_() for value in parameters.values()]


def plain_program(photos: list[Features], shape: Tensor, looks: Tensor) -> tuple[Program, Any]:
    """A chain with one site for each node, no missing nodes, and eager ``pyro.factor`` tables."""
    position = torch.view_as_complex(torch.tensor(np.stack([p.position for p in photos])))
    descriptor = torch.tensor(np.stack([p.descriptor for p in photos]))
    ratio = (shape[2:] - shape[1:-1]) / (shape[1:-1] - shape[:-2])
    leaves = [looks.clone().requires_grad_(), ratio.requires_grad_()]

    def program() -> None:
        with pyro.plate("images", IMAGES) as image:
            z = []
            for node in pyro.markov(range(NODES), history=2):
                prior = dist.Categorical(logits=torch.zeros(FEATURES, dtype=torch.float64))
                match = pyro.sample(f"match_{node}", prior, infer={"enumerate": "parallel"})
                offset = descriptor[image, match] - leaves[0][node]
                pyro.factor(f"looks_{node}", -offset.square().sum(-1) / 2)
                z.append(position[image, match])
                if node >= 2:
                    error = z[-1] - z[-2] - leaves[1][node - 2] * (z[-2] - z[-3])
                    pyro.factor(f"shape_{node}", -200 * (error.real**2 + error.imag**2))

    return program, leaves


def timed(elbo: Any, program: Program, leaves: list[Tensor]) -> tuple[float, float, Tensor]:
    """The median seconds after a warm-up, the log joint, and its gradient."""
    seconds = []
    while len(seconds) <= REPEATS or sum(seconds[1:]) < 1:
        start = time.perf_counter()
        value = -elbo.differentiable_loss(program, lambda: None)
        gradient = torch.autograd.grad(value, leaves)
        seconds.append(time.perf_counter() - start)
    parts = [part + part.mT if part.dim() == 3 else part for part in gradient]
    return statistics.median(seconds[1:]), value.item(), torch.cat([p.ravel() for p in parts])


def measured(build: Any, dp: ChainDP | None) -> tuple[float, float, np.ndarray]:
    program, leaves = build(*photos_of_a_hexagon(np.random.default_rng(0)))
    elbo = Trace_ELBO() if dp else TraceEnum_ELBO(max_plate_nesting=1)
    seconds, value, gradient = timed(elbo, dp(program) if dp else program, leaves)
    return seconds, value, gradient.numpy()


def handler(data: object) -> None:
    cases = {
        grammar_program: {
            "The handler on the grammar": (ChainDP(), 1e-3),
            "The same, unpruned": (ChainDP(candidates=None), 1e-9),
            "The same, unpruned, in torch": (ChainDP(candidates=None, backend="torch"), 1e-9),
        },
        plain_program: {"The handler on a plain chain": (ChainDP(candidates=None), 1e-9)},
    }
    for build, methods in cases.items():
        (stock, value, gradient), most = apart(measured, build, None)
        for name, (dp, tolerance) in methods.items():
            (seconds, ours, slope), peak = apart(measured, build, dp)
            np.testing.assert_allclose(ours, value, rtol=0, atol=tolerance)
            np.testing.assert_allclose(slope, gradient, 0, tolerance * abs(gradient).max())
            row(name, seconds, f"`TraceEnum_ELBO` ({most:.2f} GB)", stock, peak)
