"""The EM loop (section VI-B), for any model that can take an E-step and an M-step."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from pgmm.models.conjugate import Parameters

Statistics = TypeVar("Statistics")


class EMResult(NamedTuple, Generic[Statistics]):
    """The last parameters, the statistics expected under them, and the objective at each step."""

    parameters: Parameters
    statistics: Statistics
    objectives: list[float]
    converged: bool


def run_em(
    expect: Callable[[Parameters], tuple[float, Statistics]],
    maximise: Callable[[Statistics], Parameters],
    parameters: Parameters,
    *,
    max_steps: int,
    tolerance: float,
) -> EMResult[Statistics]:
    """Alternate the steps until the objective gains less than ``tolerance``."""
    objective, statistics = expect(parameters)
    objectives, converged = [objective], False
    while len(objectives) <= max_steps and not converged:
        parameters = maximise(statistics)
        objective, statistics = expect(parameters)
        converged = objective - objectives[-1] < tolerance
        objectives.append(objective)
    return EMResult(parameters, statistics, objectives, converged)
