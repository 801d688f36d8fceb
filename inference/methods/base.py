"""What every inference method shares: its start, its seed, and leaving the caller's state alone."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from sklearn.exceptions import ConvergenceWarning

from pgmm._runtime.errors import InputError, PgmmWarning, whole_number
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm.inference.degeneracy import at_fault, refuse_collapse
from pgmm.inference.loops import em
from pgmm.inference.methods.starts import RESTARTS, Starts
from pgmm.inference.problem import Problem, Result, isolated
from pgmm.inference.sweep import DiscoveredSweep, plan_for
from pgmm.models.families.base import Parameters
from pgmm.models.families.priors import WithPriors

ROUGH = 0.01  # nats a step, at which a fit will do as the start of a posterior
REMEDIES = {
    "svi": "the ELBO was still rising; give more steps, as Variational(steps=2000) does",
    "gibbs": "the chains did not settle; give more warmup and draws, and see pgmm.diagnose",
    "nuts": "the chains did not mix, or diverged; give more draws, and see pgmm.diagnose",
}


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A way to infer a program's continuous sites.

    Attributes:
        start: a ``Result``, a fitted estimator, values for some of the sites, or another method,
            which is run first.
    """

    start: Any = field(default=None, repr=False)

    name: ClassVar[str]

    @exclusive()
    def run(self, problem: Problem, *, seed: int = 0, progress: Progress = silent) -> Result:
        """Infer, leaving Pyro's param store and torch's random state as they were."""
        if not isinstance(problem, Problem):
            raise InputError(
                f"expected a Problem, not {problem!r}; use model.problem(data) of a fitted "
                "estimator, or Problem(program, *arguments)"
            )
        if not problem.start:
            raise InputError("the program has nothing to infer; declare a site without obs=")
        self.check(problem)
        start = self._start(problem, whole_number("seed", seed, 0), progress)
        with isolated(seed):
            if self.start is None and not (problem.families or problem.fitted):
                start = self._drawn_start(problem)
            with torch.no_grad():
                objective = float(problem.log_joint(start))
            if not math.isfinite(objective):
                raise InputError(
                    f"the log joint is {objective} at the start{at_fault(problem, start)}; start "
                    "from values that the priors and the factors allow"
                )
            result = self._run(problem, start, progress)
            if not problem.families:
                refuse_collapse(problem, result.parameters, plan_for(problem).scales)
            return replace(result, m_steps=result.m_steps | problem.summed())

    def check(self, problem: Problem) -> None:
        """Refuse at once a problem that this method cannot solve."""
        if isinstance(self.start, Method):
            self.start.check(problem)

    @abstractmethod
    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result: ...

    def _drawn_start(self, problem: Problem) -> Parameters:
        """A start for a user's program: the best of several draws, if it has classes.

        Params have no prior to draw a sampler back, and a module's are held, so they are fitted.
        """
        start = Starts(problem).best(RESTARTS) if plan_for(problem).classes else problem.start
        if not problem.params():
            return start
        sweep = DiscoveredSweep(problem)
        if sweep.plan.varies:
            return start
        return em(sweep, start, max_steps=problem.max_steps, tolerance=ROUGH).parameters

    def _start(self, problem: Problem, seed: int, progress: Progress) -> Parameters:
        given, start = self.start, dict(problem.start)
        if isinstance(given, Method):
            given = given.run(problem, seed=seed, progress=progress)
        if given is not None:
            given = getattr(given, "parameters", None) or getattr(given, "parameters_", given)
            if not isinstance(given, Mapping):
                raise InputError(
                    "start must be a result, a fitted model, a method or values by site, "
                    f"not {given!r}"
                )
            for site, value in given.items():
                if site not in start:
                    raise InputError(f"the start has a value for {site!r}; expected {[*start]}")
                value = torch.as_tensor(value, dtype=start[site].dtype).detach()
                if value.shape != start[site].shape:
                    raise InputError(
                        f"the start's {site!r} has the shape {tuple(value.shape)}, and the site "
                        f"{tuple(start[site].shape)}; start from a model of the same structure"
                    )
                start[site] = value
        for family in problem.families:
            if isinstance(family, WithPriors):
                start = family.nearby(start)
        if isinstance(self.start, Mapping) and (outside := problem.outside_support(start)):
            raise InputError(f"at the start, {outside} have values that they cannot take")
        return start


def group_names(groups: Sequence[str]) -> list[str]:
    """One name or several, as a list that is not empty."""
    if not isinstance(groups, Collection):
        raise InputError(f"groups must be the names of parameters, not {groups!r}")
    if not groups:
        raise InputError("groups names no parameter; give at least one, or None for the default")
    return [groups] if isinstance(groups, str) else [*groups]


class NotConvergedWarning(PgmmWarning, ConvergenceWarning):  # type: ignore[misc]
    """A method ran out of steps."""


def warn_unless_converged(result: Result) -> None:
    """Say what went wrong and what to change."""
    if not result.converged:
        usual = f"{result.method} did not converge in its steps; raise max_steps"
        warnings.warn(REMEDIES.get(result.method, usual), NotConvergedWarning, stacklevel=4)
