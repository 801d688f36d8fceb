"""Three ways to the posterior mode."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, islice
from numbers import Real
from typing import ClassVar

from pyro.optim import PyroOptim

from pgmm._runtime.errors import InputError, whole_number
from pgmm._runtime.progress import Progress
from pgmm.inference.gradients.ascent import STEPS, ascend, check_optimiser
from pgmm.inference.gradients.coordinates import coordinates_of, shrunk
from pgmm.inference.loops import em
from pgmm.inference.methods.base import Method
from pgmm.inference.methods.starts import RESTARTS, Starts, warn_of_copies
from pgmm.inference.problem import Problem, Result
from pgmm.inference.sweep import DiscoveredSweep, sweep_of
from pgmm.inference.updates import Options, OwnStep
from pgmm.models.families.base import Parameters

WINDOW = 10  # the gradient steps that count as one step of EM
REFINEMENTS, SHRINKING = 2, 0.1


@dataclass(frozen=True, kw_only=True)
class PointMethod(Method):
    """A method that gives a mode, and no draws."""

    optimiser: PyroOptim | None = None
    max_steps: int | None = None
    tolerance: float | None = None
    restarts: int | None = None

    def __post_init__(self) -> None:
        check_optimiser(self.optimiser)
        if self.max_steps is not None:
            whole_number("max_steps", self.max_steps, 0)
        if self.restarts is not None:
            whole_number("restarts", self.restarts, 1)
        tolerance = 0 if self.tolerance is None else self.tolerance
        if not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
            raise InputError(f"tolerance must be a number from 0 up, not {tolerance!r}")

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if problem.no_mode:
            raise InputError(problem.no_mode)
        if self.restarts and (problem.families or problem.fitted or self.start is not None):
            raise InputError(
                "restarts are drawn only for a program of your own, without start=; an estimator "
                "has its own argument restarts"
            )

    def _own_steps(self) -> Mapping[str, OwnStep] | None:
        return None

    def _drawn_start(self, problem: Problem) -> Parameters:
        starts = Starts(problem, self._own_steps())
        return starts.best(self.restarts or (RESTARTS if starts.reading.classes else 1))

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
        restarts: for a program of your own, how many drawn starts get a few steps each.
        m_steps: for such a program, a function of ``Evidence`` that gives a site's next value.
    """

    gradient_steps: int = STEPS
    m_steps: Mapping[str, OwnStep] | None = None

    name: ClassVar[str] = "em"
    analytic: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("gradient_steps", self.gradient_steps, 1)
        own = {} if self.m_steps is None else self.m_steps
        if not (isinstance(own, Mapping) and all(map(callable, own.values()))):
            raise InputError(f"m_steps must give a function for each site's name, not {own!r}")

    def check(self, problem: Problem) -> None:
        super().check(problem)
        sweep_of(problem, own_steps=self.m_steps)  # refuses what EM cannot fit

    def _own_steps(self) -> Mapping[str, OwnStep] | None:
        return self.m_steps

    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        options = Options(
            optimiser=self.optimiser, steps=self.gradient_steps, analytic=self.analytic
        )
        sweep, steps = sweep_of(problem.for_run(), options, self.m_steps), count()
        extrapolate = problem.extrapolate
        if isinstance(sweep, DiscoveredSweep) and problem.summed():
            extrapolate = sweep.momentum(start)
        parameters, _, objectives, converged = em(
            sweep,
            start,
            max_steps=problem.max_steps if self.max_steps is None else self.max_steps,
            tolerance=self._least_gain(problem),
            extrapolate=extrapolate,
            report=lambda: progress("EM", next(steps), None),
        )
        warn_of_copies(problem, parameters)
        return Result(self.name, parameters, objectives, converged, m_steps=sweep.kinds(start))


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
        restarts: as for ``EM``.
    """

    name: ClassVar[str] = "map"

    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        problem = problem.for_run()
        objectives: list[float] = []
        most = 1 + (WINDOW * problem.max_steps if self.max_steps is None else self.max_steps)
        top, best = -math.inf, start
        for restart in range(REFINEMENTS + 1):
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
        warn_of_copies(problem, best)
        diverged = objectives[-1] < top - 1 - 0.01 * abs(top)
        return Result(self.name, best, [*objectives, top], len(objectives) < most and not diverged)
