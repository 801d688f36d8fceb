"""EM with momentum, for parameters that are all probabilities. The objective never falls."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from pgmm._runtime.elementwise import elementwise, normalised
from pgmm.inference.methods.em import EMResult, Expectation
from pgmm.models.families.base import Parameters

MOST_SHARE, MOST_RATIO = 0.85, 4.0  # of the last move that is made again, and in one probability


def run_with_momentum(
    expect: Callable[[Parameters], tuple[float, Expectation]],
    maximise: Callable[[Parameters, Mapping[str, Tensor]], Parameters],
    parameters: Parameters,
    *,
    max_steps: int,
    tolerance: float,
) -> EMResult[Expectation]:
    """``run_em``, with each step going on beyond its M-step by Nesterov's schedule.

    A step that then gains under ``tolerance``, or loses, is replaced by the plain one, and the
    momentum starts again. So only a plain step can end the run.
    """
    objective, step = expect(parameters)
    objectives, converged, plain, streak = [objective], False, parameters, 0
    while len(objectives) <= max_steps and not converged:
        before, plain = plain, maximise(parameters, step.statistics)
        del step, parameters
        if streak:
            share = min(streak / (streak + 3), MOST_SHARE)
            parameters = {name: _ahead(plain[name], before[name], share) for name in plain}
            del before
            objective, step = expect(parameters)
            if objective - objectives[-1] < max(tolerance, 0):
                streak = 0
                del step
        if not streak:
            objective, step = expect(parameters := plain)
            converged = objective - objectives[-1] < tolerance
        objectives.append(objective)
        streak += 1
    return EMResult(parameters, step, objectives, converged)


def _ahead(now: Tensor, before: Tensor, share: float) -> Tensor:
    """Each probability repeats a share of its last relative change, so it stays above 0."""

    def moved(now: Tensor, before: Tensor, out: Tensor | None = None) -> Tensor:
        ratio = torch.div(now, before, out=out).clamp_(max=MOST_RATIO)
        return ratio.mul_(share).add_(1 - share).mul_(now)

    return normalised(elementwise(moved, now, before))
