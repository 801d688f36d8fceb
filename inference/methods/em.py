"""The EM loop (section VI-B), for any model that can take an E-step."""

from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from pgmm.inference.problem import Expected
from pgmm.models.families.base import Parameters

Expectation = TypeVar("Expectation", bound=Expected)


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
) -> EMResult[Expectation]:
    """Alternate the steps until the objective gains less than ``tolerance``."""
    objective, step = expect(parameters)
    objectives, converged = [objective], False
    while len(objectives) <= max_steps and not converged:
        parameters = maximise(parameters, step.statistics)
        del step  # it can be as large as the next
        objective, step = expect(parameters)
        converged = objective - objectives[-1] < tolerance
        objectives.append(objective)
    return EMResult(parameters, step, objectives, converged)
