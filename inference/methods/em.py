"""The EM loop (section VI-B), for any model that can take an E-step."""

from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from pgmm.inference.problem import Expected, Extrapolation
from pgmm.models.families.base import Parameters

Expectation = TypeVar("Expectation", bound=Expected)

MOST_MOMENTUM = 0.85  # the share of the last move that is made again


class EMResult(NamedTuple, Generic[Expectation]):
    """The last parameters, what is expected under them, and the objective at each step."""

    parameters: Parameters
    statistics: Expectation
    objectives: list[float]
    converged: bool


def run_em(
    expect: Callable[[Parameters], tuple[float, Expectation]],
    maximise: Callable[[Parameters, Mapping[str, Tensor]], Parameters],
    parameters: Parameters,
    *,
    max_steps: int,
    tolerance: float,
    extrapolate: Extrapolation | None = None,
) -> EMResult[Expectation]:
    """Alternate the steps until the objective gains less than ``tolerance``.

    With ``extrapolate``, each step goes on beyond its M-step, by Nesterov's schedule of momentum.
    One that then gains under ``tolerance`` is replaced by the plain step, and the momentum starts
    again. So the objective never falls, and only a plain step can end the run.
    """
    objective, step = expect(parameters)
    objectives, converged, plain, streak = [objective], False, parameters, 0
    while len(objectives) <= max_steps and not converged:
        before, plain = plain, maximise(parameters, step.statistics)
        del step, parameters  # they can be as large as the next
        if extrapolate and streak:
            share = min(streak / (streak + 3), MOST_MOMENTUM)
            parameters = {
                site: extrapolate(site, plain[site], before[site], share) for site in plain
            }
            del before
            objective, step = expect(parameters)
            if not objective - objectives[-1] >= max(tolerance, 0):
                streak = 0
                del step
        if not (extrapolate and streak):
            objective, step = expect(parameters := plain)
            converged = objective - objectives[-1] < tolerance
        objectives.append(objective)
        streak += 1
    return EMResult(parameters, step, objectives, converged)
