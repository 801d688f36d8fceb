"""Three ways to the posterior mode."""

import copy
import math
from dataclasses import dataclass
from itertools import count, islice
from numbers import Real
from typing import ClassVar

from pyro.optim import PyroOptim

from pgmm._runtime.errors import InputError, whole_number
from pgmm._runtime.progress import Progress
from pgmm.inference.methods.ascent import ascend, check_optimiser
from pgmm.inference.methods.base import Method
from pgmm.inference.methods.coordinates import coordinates_of, shrunk
from pgmm.inference.methods.em import run_em
from pgmm.inference.methods.m_step import STEPS, MStep
from pgmm.inference.problem import Expected, Problem, Result
from pgmm.models.families.base import Parameters

WINDOW = 10  # the gradient steps that count as one step of EM
RESTARTS, SHRINKING = 2, 0.1


@dataclass(frozen=True, kw_only=True)
class PointMethod(Method):
    """A method that gives a mode, and no draws."""

    optimiser: PyroOptim | None = None
    max_steps: int | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        check_optimiser(self.optimiser)
        if self.max_steps is not None:
            whole_number("max_steps", self.max_steps, 0)
        tolerance = 0 if self.tolerance is None else self.tolerance
        if not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
            raise InputError(f"tolerance must be a number from 0 up, not {tolerance!r}")

    def _least_gain(self, problem: Problem) -> float:
        return problem.units * (problem.tolerance if self.tolerance is None else self.tolerance)


@dataclass(frozen=True, kw_only=True)
class EM(PointMethod):
    """EM with exact M-steps. Groups that are not conjugate take gradient steps in the same run.

    Attributes:
        optimiser: any of Pyro's, for those steps; by default Rprop.
        gradient_steps: how many of them an M-step takes.
        max_steps, tolerance: EM stops once a step gains less than this for each photo or
            observation. By default they are the model's own.
    """

    gradient_steps: int = STEPS

    name: ClassVar[str] = "em"
    analytic: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("gradient_steps", self.gradient_steps, 1)

    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        steps, problem = count(), copy.copy(problem)

        def expect(parameters: Parameters) -> tuple[float, Expected]:
            progress("EM", next(steps), None)
            return problem.expect(parameters)

        parameters, _, objectives, converged = run_em(
            expect,
            MStep(problem.families, self.optimiser, self.gradient_steps, self.analytic),
            start,
            max_steps=problem.max_steps if self.max_steps is None else self.max_steps,
            tolerance=self._least_gain(problem),
        )
        return Result(self.name, parameters, objectives, converged)


@dataclass(frozen=True, kw_only=True)
class GradientEM(EM):
    """EM in which a Pyro optimiser takes every M-step. It takes the arguments of ``EM``."""

    name: ClassVar[str] = "gradient-em"
    analytic: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class MAP(PointMethod):
    """Gradient ascent on the program's log joint, by ``SVI`` with ``AutoDelta``.

    When ten steps gain too little, it goes on from the best point with shorter steps, twice.

    Attributes:
        optimiser: any of Pyro's; by default Rprop.
        max_steps: by default ten times as many as EM may take.
        tolerance: the least gain for each photo or observation; by default the model's own.
    """

    name: ClassVar[str] = "map"

    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        problem = copy.copy(problem)
        objectives: list[float] = []
        most = 1 + (WINDOW * problem.max_steps if self.max_steps is None else self.max_steps)
        top, best = -math.inf, start
        for restart in range(RESTARTS + 1):
            around = {
                s: c for f in problem.families for s, c in coordinates_of(f, best, None).items()
            }
            path = ascend(problem.model, best, shrunk(around, SHRINKING**restart), self.optimiser)
            before = -math.inf
            while window := [*islice(path, min(WINDOW, most - len(objectives)))]:
                objectives += [objective for objective, _ in window]
                top, best = max([(top, best), *window], key=lambda point: point[0])
                progress("MAP", len(objectives), None)
                problem.refresh(best)
                level = sum(objective for objective, _ in window) / len(window)
                if level - before < self._least_gain(problem):
                    break
                before = level
            if len(objectives) >= most:
                break
        diverged = objectives[-1] < top - 1 - 0.01 * abs(top)
        return Result(self.name, best, [*objectives, top], len(objectives) < most and not diverged)
