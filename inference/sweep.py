"""A problem's E-step with the updates that follow it, whether declared or found in its program."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.distributions import transform_to

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.plan import UpdatePlan, plan_of
from pgmm.inference.conjugacy.reading import read
from pgmm.inference.degeneracy import refuse_collapse
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.inference.problem import EStep, Extrapolation, Posterior, Problem
from pgmm.inference.updates import (
    ConjugateSite,
    NonConjugateSites,
    Options,
    OwnStep,
    RegisteredStep,
    Update,
    family_updates,
    m_step,
)
from pgmm.models.families.base import Parameters, is_within

ROUNDING = 1e-6  # of the objective
CHECKED_EVERY = 10  # steps, for a scale that collapses

_PLANS: WeakKeyDictionary[Problem, dict[frozenset[str], UpdatePlan]] = WeakKeyDictionary()


@dataclass(eq=False)
class Sweep(Generic[Posterior]):
    """What EM and Gibbs repeat. One serves one run, since an update may adapt as it goes."""

    e_step: Callable[[Parameters], EStep[Posterior]]
    updates: Sequence[Update]

    trusted: ClassVar[bool] = True  # whether it rejects no step

    def kinds(self, sites: Iterable[str]) -> dict[str, str]:
        """How each of these sites is moved."""
        groups = {name: update.kind for update in self.updates for name in update.sites}
        return {
            s: groups.get(s) or next(groups[g] for g in groups if is_within(s, g)) for s in sites
        }

    def allows(self, parameters: Parameters, objectives: Sequence[float]) -> bool:
        """Whether EM can take another step. Declared updates can from any point."""
        return True

    def rejects(
        self, start: Parameters, before: float, after: float, taken: Sequence[Update]
    ) -> bool:
        """Whether EM must take back its step from ``start``. Declared updates are trusted."""
        return False


class DiscoveredSweep(Sweep[None]):
    """The sweep of a program that declares no families. Its statistics are a ``SiteReading``.

    Conjugacy is found by running the program at a few values, and may not hold at others. So each
    step is checked, and a site whose step fails goes over to gradients.
    """

    trusted: ClassVar[bool] = False

    def __init__(
        self,
        problem: Problem,
        options: Options | None = None,
        own_steps: Mapping[str, OwnStep] | None = None,
        plan: UpdatePlan | None = None,
    ) -> None:
        self.problem, self.options, self.own_steps = problem, options or Options(), own_steps or {}
        if unknown := [site for site in self.own_steps if site not in problem.start]:
            raise InputError(f"there is no site {unknown[0]!r}; choose from {[*problem.start]}")
        self.plan = plan or plan_for(problem, self.own_steps).copy()
        for site in self.options.held if self.options.analytic else [*self.plan.rules]:
            self.plan.mark_non_conjugate(site, "as was asked")
        self._rest: NonConjugateSites | None = None
        super().__init__(self._read, [])
        self._follow_plan()

    def momentum(self, start: Parameters) -> Extrapolation | None:
        """On the unconstrained scale, if every step is exact."""
        if {*self.plan.rules} != {*start}:
            return None
        maps = {site: transform_to(own) for site, own in self.plan.supports.items()}

        def extrapolate(site: str, value: Tensor, before: Tensor, share: float) -> Tensor:
            new, old = maps[site].inv(value), maps[site].inv(before)
            moved = maps[site](new + share * (new - old).nan_to_num(0).clamp(-1, 1))
            return torch.where(moved.isfinite(), moved, value)

        return extrapolate

    def kinds(self, sites: Iterable[str]) -> dict[str, str]:
        kinds = super().kinds(sites)
        explained = (s for s in kinds if kinds[s] == "gradient" and self.options.warmup is None)
        return kinds | {site: f"gradient: {self.plan.reasons[site]}" for site in explained}

    def check_whole(self) -> None:
        """Refuse a program that sees other data each time."""
        if self.plan.varies:
            raise InputError(
                f"{self.plan.varies}, so no step would be exact; give every run the same data, "
                "or use Variational"
            )

    def allows(self, parameters: Parameters, objectives: Sequence[float]) -> bool:
        self.check_whole()
        if (finite := math.isfinite(objectives[-1])) and not len(objectives) % CHECKED_EVERY:
            refuse_collapse(self.problem, parameters, self.plan.scales)
        return finite

    def rejects(
        self, start: Parameters, before: float, after: float, taken: Sequence[Update]
    ) -> bool:
        if _fell(before, after) and self.updates is taken:
            self._drop_failed_steps(start)
        return not after >= before

    def _read(self, parameters: Parameters) -> EStep[None]:
        plan = self.plan
        tracked = [*plan.counted, *self.own_steps]
        values = {k: v.detach().requires_grad_(k in tracked) for k, v in parameters.items()}
        reading = read(self.problem.model, lambda site, _: values[site])
        if math.isfinite(objective := reading.total.item()):
            reading.weigh(tracked)
            plan.check(reading)
            self._follow_plan()
        for site in self.own_steps.keys() - plan.uses.keys():
            reason = plan.reasons.get(site, "no stock distribution depends on it")
            raise InputError(
                f"{site!r} cannot take an M-step of your own, because {reason}; a distribution "
                "must be given its elements as they are, picked by index"
            )
        if self.options.warmup is not None:
            self.check_whole()
            if reading.coupled:
                raise UnsupportedProgramError(
                    f"the site {reading.coupled!r} couples two plates' classes, which Gibbs "
                    "draws only for a DyadicProgram; use Variational or NUTS"
                )
        return EStep(objective, reading, None)

    def _follow_plan(self) -> None:
        """Make new updates, if a site has lost its rule. Means come before scales."""
        plan, earlier = self.plan, self._rest
        exact = sorted(plan.rules, key=lambda site: plan.rules[site].__name__)
        rest = [
            s for s in self.problem.start if s not in (*exact, *self.own_steps, *self.options.held)
        ]
        if earlier and rest == earlier.sites:
            return
        self._rest = NonConjugateSites(self.problem, rest, self.options)
        if earlier:
            self._rest.ascent = earlier.ascent
        self.updates = [
            *(ConjugateSite(site, plan) for site in exact),
            *(RegisteredStep(site, plan, step) for site, step in self.own_steps.items()),
            *[self._rest] * bool(rest),
        ]

    def _drop_failed_steps(self, parameters: Parameters) -> None:
        """Leave to gradients each site whose step alone lowers the objective."""
        before, reading, _ = self._read(parameters)
        closed = [update for update in self.updates if update is not self._rest]
        for site, value in m_step(closed, parameters, reading).items():
            if not _fell(before, after := self._read(parameters | {site: value}).objective):
                continue
            if site in self.own_steps:
                raise InputError(
                    f"the M-step of {site!r} took the log joint from {before:.6g} to {after:.6g}; "
                    "it must raise the weighted log likelihood plus the log prior"
                )
            self.plan.mark_non_conjugate(site, "its exact step lowered the objective")
        self._follow_plan()


def plan_for(problem: Problem, registered: Iterable[str] = ()) -> UpdatePlan:
    """What a problem's program shows of its sites. It is analysed only once."""
    plans, names = _PLANS.setdefault(problem, {}), frozenset(registered)
    if names not in plans:
        plans[names] = plan_of(problem.model, problem.start, names)
    return plans[names]


def sweep_of(
    problem: Problem, options: Options | None = None, own_steps: Mapping[str, OwnStep] | None = None
) -> Sweep[Any]:
    """A new sweep over a problem's sites, by its families or else by what its program shows."""
    options = options or Options()
    if not problem.families:
        sweep = DiscoveredSweep(problem, options, own_steps)
        sweep.check_whole()
        return sweep
    if own_steps:
        raise InputError("m_steps are for a program of your own; give this model a family")
    own = problem.own_updates(options)
    taken = {*options.held, *(site for update in own for site in update.sites)}
    free = [site for site in problem.start if site not in taken]
    moving = [f for f in problem.families if any(is_within(site, f.name) for site in free)]
    rest = [site for site in problem.own_sites() if site in free]
    others = [NonConjugateSites(problem, rest, options)] if rest else []
    return Sweep(problem.e_step, [*family_updates(moving, options), *own, *others])


def _fell(before: float, after: float) -> bool:
    return not after >= before - ROUNDING * abs(before)
