"""EM and Gibbs sampling. Every model, built in or a user's own, is fitted by these two loops."""

import math
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple

from pgmm._runtime.errors import InputError
from pgmm.inference.handlers.drawing import drawing
from pgmm.inference.problem import EStep, Extrapolation, Posterior
from pgmm.inference.sweep import Sweep
from pgmm.inference.updates import m_step
from pgmm.models.families.base import Parameters

MOST_MOMENTUM = 0.85  # the share of the last move that is made again


class EMResult(NamedTuple, Generic[Posterior]):
    """The last parameters, the E-step under them, and the objective at each step."""

    parameters: Parameters
    last: EStep[Posterior]
    objectives: list[float]
    converged: bool


def em(
    sweep: Sweep[Posterior],
    parameters: Parameters,
    *,
    max_steps: int,
    tolerance: float,
    extrapolate: Extrapolation | None = None,
    report: Callable[[], None] = lambda: None,
) -> EMResult[Posterior]:
    """Alternate E-steps and M-steps until the objective gains less than ``tolerance``.

    With ``extrapolate``, each step goes on beyond its M-step, by Nesterov's schedule of momentum.
    One that then gains under ``tolerance`` is replaced by the plain step, and the momentum starts
    again. So the objective never falls, and only a plain step can end the run.
    """
    step = sweep.e_step(parameters)
    objectives, converged, plain, streak = [step.objective], False, parameters, 0
    while len(objectives) <= max_steps and not converged and sweep.allows(parameters, objectives):
        report()
        updates, origin = sweep.updates, None if sweep.trusted else parameters
        before, plain = plain, m_step(updates, parameters, step.statistics)
        del step, parameters  # they can be as large as the next
        if extrapolate and streak:
            share = min(streak / (streak + 3), MOST_MOMENTUM)
            parameters = {s: extrapolate(s, plain[s], before[s], share) for s in plain}
            before = plain  # frees the older values
            step = sweep.e_step(parameters)
            if not step.objective - objectives[-1] >= max(tolerance, 0):
                streak = 0
                del step
        if not (extrapolate and streak):
            step = sweep.e_step(parameters := plain)
            converged = step.objective - objectives[-1] < tolerance
        if origin and sweep.rejects(origin, objectives[-1], step.objective, updates):
            converged, parameters, plain = True, origin, origin
            step = sweep.e_step(parameters)
        else:
            objectives.append(step.objective)
            streak += 1
        converged &= sweep.updates is updates  # new updates may get further
    return EMResult(parameters, step, objectives, converged)


def gibbs(sweep: Sweep[Posterior], parameters: Parameters) -> Iterator[tuple[float, Parameters]]:
    """The log joint and the parameters at the start, and after each sweep, without end.

    A sweep draws each group of parameters in turn, and then all the discrete sites at once. Those
    come last, because NUTS may have moved a group with them summed out.
    """
    while True:
        with drawing():
            objective, statistics, _ = sweep.e_step(parameters)
        if math.isnan(objective) or objective == -math.inf:
            raise InputError(f"the log joint became {objective}; give priors that are less vague")
        yield objective, parameters
        for update in sweep.updates:
            parameters = parameters | update.draw(parameters, statistics)
