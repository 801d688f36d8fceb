"""The M-step: exact for conjugate groups, and by a Pyro optimiser for the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import pyro
from pyro import poutine
from pyro.optim import PyroOptim
from torch import Tensor

from pgmm.inference.methods.ascent import ascend
from pgmm.inference.methods.coordinates import (
    Coordinates,
    centred_coordinates,
    coordinates_of,
    holding,
    shrunk,
)
from pgmm.inference.problem import Problem, isolated
from pgmm.models.families.base import Family, Parameters

STEPS = 20
GROWTH, RETRIES = 4.0, 3  # of the optimiser's units, when it overshoots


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
        """Raise the problem's log joint by moving only these sites."""
        if not sites:
            return parameters
        start = {site: parameters[site] for site in sites}
        with isolated(0):
            around = centred_coordinates(problem, parameters, sites)
            return parameters | self(holding(problem, parameters, sites, {}), start, around)


@dataclass(eq=False)
class MStep:
    """Raises each group's expected log likelihood plus log prior. One serves one run of EM.

    Attributes:
        analytic: whether exact updates, and the families' own guesses, are used.
    """

    families: Sequence[Family]
    optimiser: PyroOptim | None = None
    steps: int = STEPS
    analytic: bool = True
    _gradient_steps: dict[str, GradientMStep] = field(default_factory=dict)

    def __call__(self, parameters: Parameters, statistics: Mapping[str, Tensor]) -> Parameters:
        parameters = dict(parameters)
        for family in self.families:
            own = statistics[family.name]
            if family.exact and self.analytic:
                values = family.maximise(own)
            else:
                with isolated(0):
                    values = self._ascend(family, parameters, own.double())
            parameters |= {site: value.to(own.dtype) for site, value in values.items()}
        return parameters

    def _ascend(self, family: Family, parameters: Parameters, statistics: Tensor) -> Parameters:
        def model() -> None:
            pyro.factor("expected", family.log_likelihood(family.sample(), statistics))

        def objective(values: Parameters) -> float:
            return float(poutine.trace(poutine.condition(model, values)).get_trace().log_prob_sum())

        guess = family.maximise(statistics if self.analytic else None)
        start = {site: parameters[site].double() for site in guess}
        gradient_step = self._gradient_steps.setdefault(
            family.name, GradientMStep(self.optimiser, self.steps)
        )
        if self.analytic and objective(guess) > objective(start):
            start, gradient_step.scale = guess, 1.0
        return gradient_step(model, start, coordinates_of(family, start, None))
