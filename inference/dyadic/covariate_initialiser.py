"""Fitting the aspect model with covariates: the effects and the aspects take turns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from pgmm.features.tables.covariates import Covariates
from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem
from pgmm.inference.dyadic.initialiser import ROUGH, Settings, Sizes
from pgmm.inference.dyadic.initialisers import AspectInitialiser
from pgmm.inference.gradients.ascent import GradientMStep
from pgmm.inference.problem import Problem
from pgmm.models.dyadic.covariates import CovariateAspects, regression
from pgmm.models.dyadic.dyads import Dyads

FIRST_STRENGTH = 2.0  # the observations that a row's prior is worth, before tuning
ROW_WORTH = 3.0  # the most that a row counts in the regression: its observations are correlated
TURN, TURNS = 15, 3  # steps of EM between the regressions, and how many of those a run takes


@dataclass(frozen=True, eq=False, kw_only=True)
class CovariateInitialiser(AspectInitialiser):
    """The prior's strength is ``x_smoothing``, so held-out pairs say how far to trust it."""

    covariates: Covariates = field()  # which it must have

    program_type = CovariateAspects  # type: ignore[assignment]

    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        return super().defaults(dyads, sizes) | {"x_smoothing": FIRST_STRENGTH / sizes[0]}

    def only_raised(self, dyads: Dyads) -> set[str]:
        return super().only_raised(dyads) - {"x_smoothing"}

    def begin(
        self, dyads: Dyads, sizes: Sizes, settings: Settings, random: np.random.Generator
    ) -> DyadicFit:
        features = torch.from_numpy(self.covariates.at(dyads.x_labels))
        program = CovariateAspects(
            *sizes,
            features=features,
            effects=features.new_zeros(features.shape[1], *sizes),
            factors=self.factors,
        )
        return super().begin(dyads, sizes, settings, random)._replace(program=program)

    def advance(
        self, fit: DyadicFit, dyads: Dyads, settings: Settings, steps: int, tolerance: float = ROUGH
    ) -> DyadicFit:
        """The objectives are those after the last regression, since each changes the prior."""
        turns = min(max(steps // TURN, 1), TURNS)
        for own in [TURN] * (turns - 1) + [steps - TURN * (turns - 1)]:
            fit = super().advance(self._regressed(fit, dyads), dyads, settings, own, tolerance)
        return fit

    def _regressed(self, fit: DyadicFit, dyads: Dyads) -> DyadicFit:
        program: Any = fit.program
        problem = DyadicProblem(
            program, dyads, fit.parameters, self.handler(dyads, {"beta": 1}, dyads)
        )
        counts = problem.e_step(fit.parameters).statistics["aspect_given_x"].double()
        counts = counts / (1 + counts.sum(1, keepdim=True) / ROW_WORTH)
        rows = Problem(regression, program.features, counts)
        effects = GradientMStep().on(rows, {"effects": program.effects}, ["effects"])["effects"]
        return fit._replace(program=replace(program, effects=effects.detach()))
