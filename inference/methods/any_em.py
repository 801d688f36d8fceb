"""EM for a program that declares no families: exact steps where they exist, and gradients else."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.sweep import Sweep
from pgmm.inference.methods.degeneracy import refuse_collapse
from pgmm.inference.methods.m_step import GradientMStep
from pgmm.models.families.base import Parameters

ROUNDING = 1e-6  # of the objective
CHECKED_EVERY = 10  # steps, for a scale that collapses


@dataclass(eq=False)
class AnyEM:
    """After the exact steps, the other sites climb the log joint itself, so it cannot fall."""

    sweep: Sweep
    gradient_step: GradientMStep

    def run(
        self, parameters: Parameters, steps: int, least_gain: float, report: Callable[[], None]
    ) -> tuple[Parameters, list[float], bool]:
        """The last parameters, the objective at each step, and whether it levelled."""
        sweep = self.sweep
        objective, reading = sweep.expect(parameters)
        objectives = [objective]
        while len(objectives) <= steps and math.isfinite(objective):
            report()
            if not len(objectives) % CHECKED_EVERY:
                refuse_collapse(sweep.problem, parameters)
            non_conjugate = sweep.non_conjugate
            moved = self.gradient_step.on(
                sweep.problem, sweep.update(parameters, reading), non_conjugate
            )
            objective, after = sweep.expect(moved)
            if objective >= objectives[-1]:
                parameters, reading = moved, after
                objectives.append(objective)
                if objective - objectives[-2] < least_gain and non_conjugate == sweep.non_conjugate:
                    return parameters, objectives, True
            elif objective >= objectives[-1] - ROUNDING * abs(objectives[-1]):
                return parameters, objectives, True
            elif non_conjugate != sweep.non_conjugate or self._mark_failed_steps(parameters):
                objective, reading = sweep.expect(parameters)
            else:
                return parameters, objectives, True
        return parameters, objectives, False

    def _mark_failed_steps(self, parameters: Parameters) -> bool:
        """Leave to gradients each site whose step alone lowers the objective."""
        sweep, found = self.sweep, False
        before, reading = sweep.expect(parameters)
        for site, value in sweep.update(parameters, reading).items():
            after = sweep.expect(parameters | {site: value})[0]
            if after >= before - ROUNDING * abs(before):
                continue
            if site in sweep.own_steps:
                raise InputError(
                    f"the M-step of {site!r} took the log joint from {before:.6g} to {after:.6g}; "
                    "it must raise the weighted log likelihood plus the log prior"
                )
            found |= site in sweep.plan.rules
            sweep.plan.mark_non_conjugate(site, "its exact step lowered the objective")
        return found
