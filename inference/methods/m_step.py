"""The M-step: exact for conjugate groups, and by a Pyro optimiser for the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import pyro
from pyro import poutine
from pyro.optim import PyroOptim
from torch import Tensor

from pgmm.inference.methods.ascent import ascend
from pgmm.inference.methods.coordinates import coordinates_of, shrunk
from pgmm.inference.problem import isolated
from pgmm.models.families.base import Family, Parameters

STEPS = 20
GROWTH, RETRIES = 4.0, 3  # of the optimiser's units, when it overshoots


@dataclass(eq=False)
class MStep:
    """Raises each group's expected log likelihood plus log prior. One serves one run of EM.

    A gradient M-step keeps the best point that it met, so the objective cannot fall. Its units
    follow the size of the last move, which lets any optimiser close in on the optimum.

    Attributes:
        analytic: whether exact updates, and the families' own guesses, are used.
    """

    families: Sequence[Family]
    optimiser: PyroOptim | None = None
    steps: int = STEPS
    analytic: bool = True
    _scales: dict[str, float] = field(default_factory=dict)

    def __call__(self, parameters: Parameters, statistics: Mapping[str, Tensor]) -> Parameters:
        parameters = dict(parameters)
        for family in self.families:
            own = statistics[family.name]
            if family.exact and self.analytic:
                values = family.maximise(own)
            else:
                with isolated(0):
                    values = self._climb(family, parameters, own.double())
            parameters |= {site: value.to(own.dtype) for site, value in values.items()}
        return parameters

    def _climb(self, family: Family, parameters: Parameters, statistics: Tensor) -> Parameters:
        def model() -> None:
            pyro.factor("expected", family.log_likelihood(family.sample(), statistics))

        def worth(values: Parameters) -> float:
            return float(poutine.trace(poutine.condition(model, values)).get_trace().log_prob_sum())

        guess = family.maximise(statistics if self.analytic else None)
        start = {site: parameters[site].double() for site in guess}
        scale = self._scales.get(family.name, 1.0)
        if self.analytic and worth(guess) > worth(start):
            start, scale = guess, 1.0
        around = coordinates_of(family, start, None)
        for _ in range(RETRIES):
            path = ascend(model, start, shrunk(around, scale), self.optimiser)
            _, best = max(islice(path, self.steps + 1), key=lambda p: p[0], default=(0, start))
            move = max(
                float(transform.inv(best[site]).abs().max()) for site, transform in around.items()
            )
            if move > 1e-3 * scale:
                self._scales[family.name] = min(GROWTH * move, 1.0)
                return best
            scale = self._scales[family.name] = max(scale / GROWTH**2, 1e-7)
        return best
