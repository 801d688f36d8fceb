"""Maximising a Pyro program's log joint: ``SVI`` with ``AutoDelta``."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_value
from pyro.optim import PyroOptim
from pyro.optim.lr_scheduler import PyroLRScheduler
from pyro.poutine.messenger import Messenger

from pgmm._runtime.errors import InputError
from pgmm.inference.gradients.coordinates import (
    Coordinates,
    Through,
    centred_coordinates,
    holding,
    shrunk,
)
from pgmm.inference.problem import SINGULAR, Problem, isolated
from pgmm.models.families.base import Parameters

STEPS = 20  # of a gradient M-step
GROWTH, RETRIES = 4.0, 3  # of the optimiser's units, when it overshoots


def default_optimiser() -> PyroOptim:
    """Rprop adapts a step for each number, and so converges tightly on exact gradients."""
    return pyro.optim.Rprop({"lr": 0.05, "step_sizes": (1e-9, 1.0)})  # type: ignore[attr-defined, no-any-return]


def check_optimiser(optimiser: object) -> None:
    """Refuse what is neither ``None`` nor one of Pyro's optimisers."""
    if not (optimiser is None or isinstance(optimiser, PyroOptim)):
        raise InputError(
            f"optimiser must be one of Pyro's, such as pyro.optim.Adam({{'lr': 0.01}}), "
            f"not {optimiser!r}"
        )


def stepper(model: Callable[[], None], guide: Any, optimiser: PyroOptim) -> Callable[[], float]:
    """A function that takes a step of SVI, and gives the objective before it.

    It works on a copy of the optimiser, so the user's object gathers no state.
    """
    own = copy.copy(optimiser)
    own.optim_objs, own.grad_clip = {}, {}
    svi = SVI(model, guide, own, Trace_ELBO(max_plate_nesting=1))

    def step() -> float:
        with torch.enable_grad():
            loss = float(svi.step())
        if isinstance(own, PyroLRScheduler):
            plateau = own.pt_scheduler_constructor is torch.optim.lr_scheduler.ReduceLROnPlateau
            own.step(*[loss] * plateau)
        return -loss

    return step


class _Values(Messenger):
    def __init__(self, start: Parameters) -> None:
        super().__init__()
        self.values = dict(start)

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"] in self.values:
            self.values[msg["name"]] = msg["value"].detach().clone()


def ascend(
    model: Callable[[], None],
    start: Parameters,
    coordinates: Coordinates,
    optimiser: PyroOptim | None,
) -> Iterator[tuple[float, Parameters]]:
    """The log joint and the parameters at each step, from ``start`` until a step leaves the range.

    Run it inside ``isolated``.
    """
    seen = _Values(start)
    mapped = seen(Through(coordinates)(model))
    guide = AutoDelta(mapped, init_loc_fn=init_to_value(values=start))
    pyro.clear_param_store()
    step = stepper(mapped, guide, optimiser or default_optimiser())
    objective = step()
    while math.isfinite(objective):
        yield objective, dict(seen.values)
        try:
            objective = step()
        except (SINGULAR, InputError):
            return


@dataclass(eq=False)
class GradientMStep:
    """Gradient steps that keep the best point that they met, so the objective cannot fall.

    Their units follow the size of the last move, which lets any optimiser close in on the optimum.
    """

    optimiser: PyroOptim | None = None
    steps: int = STEPS
    scale: float = 1.0

    def __call__(
        self, model: Callable[[], None], start: Parameters, around: Coordinates
    ) -> Parameters:
        for _ in range(RETRIES):
            path = ascend(model, start, shrunk(around, self.scale), self.optimiser)
            _, best = max(islice(path, self.steps + 1), key=lambda p: p[0], default=(0, start))
            move = max(
                float(transform.inv(best[site]).abs().max()) for site, transform in around.items()
            )
            if move > 1e-3 * self.scale:
                self.scale = min(GROWTH * move, 1.0)
                return best
            self.scale = max(self.scale / GROWTH**2, 1e-7)
        return best

    def on(self, problem: Problem, parameters: Parameters, sites: Sequence[str]) -> Parameters:
        """Values of these sites that raise the problem's log joint, with the others held."""
        start = {site: parameters[site] for site in sites}
        with isolated(0):
            around = centred_coordinates(problem, parameters, sites)
            return self(holding(problem, parameters, sites, {}), start, around)
