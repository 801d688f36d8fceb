"""Random starts for a user's program. Classes that start alike would stay alike."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, combinations, product
from typing import Any

import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger, init_to_feasible
from sklearn.cluster import kmeans_plusplus
from torch import Tensor
from torch.distributions import transform_to

from pgmm._runtime.errors import PgmmWarning
from pgmm.inference.conjugacy.plan import UpdatePlan
from pgmm.inference.conjugacy.reading import SiteReading
from pgmm.inference.conjugacy.rules import Location
from pgmm.inference.degeneracy import collapsed_scale
from pgmm.inference.loops import em
from pgmm.inference.problem import Problem
from pgmm.inference.sweep import DiscoveredSweep, plan_for
from pgmm.inference.updates import ConjugateSite, Options, OwnStep, m_step
from pgmm.models.families.base import Parameters

RESTARTS, TRIAL_STEPS, TRIAL_GRADIENT_STEPS = 4, 3, 10
NOISE = 0.5  # on the unconstrained scale
MOST_POINTS, LLOYD_STEPS = 2000, 10
NARROWEST = 1e-4
SPREADS = {"scale": 0.5, "precision_matrix": -1}  # as powers of the variance


class Starts:
    """Draws around the fit that all classes would share. Use it inside ``isolated``."""

    def __init__(self, problem: Problem, own_steps: Mapping[str, OwnStep] | None = None) -> None:
        self.problem, self.own_steps, sweep = (
            problem,
            own_steps,
            DiscoveredSweep(problem, None, own_steps),
        )
        trace: Any = poutine.trace(InitMessenger(init_to_feasible)(problem.model)).get_trace()
        even = {site: trace.nodes[site]["value"].detach() for site in sweep.plan.rules}
        self.centre, self.plan = problem.start | even, sweep.plan
        objective, self.reading, _ = sweep.e_step(self.centre)
        if math.isfinite(objective) and not self.plan.varies:
            exact = [update for update in sweep.updates if isinstance(update, ConjugateSite)]
            pooled = m_step(exact, self.centre, self.reading)
            self.centre |= {site: value for site, value in pooled.items() if _usable(value)}
        else:
            self.centre = problem.start
        self.means: Parameters = {}
        for site, value in self.centre.items():
            with suppress(NotImplementedError):
                if _usable(mean := trace.nodes[site]["fn"].mean):
                    self.means[site] = mean.detach().expand_as(value).to(value).clone()
        self.supports = {site: trace.nodes[site]["fn"].support for site in self.centre}

    def draw(self) -> Parameters:
        """Draw one set of starting values."""
        start = {site: self._moved(site, value) for site, value in self.centre.items()}
        for site, value in self.centre.items():
            if (points := _explained(self.plan, self.reading, site, value)) is not None:
                centres = _centres(points, len(value))
                start[site] = centres.view(value.shape).to(value)
                within = torch.cdist(points, centres).amin(1).square().mean() / points.var(0).sum()
                start |= self._narrowed(site, float(within.nan_to_num(1).clamp(NARROWEST, 1)))
        return start

    def _narrowed(self, means: str, share: float) -> Parameters:
        """The spreads about these means, at this share of the pooled variance.

        Classes as wide as all the data would merge again in the first step.
        """
        plan, found = self.plan, {}
        for (key, _), (role, power) in product(plan.uses[means], SPREADS.items()):
            for site, pick in plan.picks.get((key, role), {}).items():
                if site in plan.rules:
                    found[site] = self.centre[site] * share ** (power / pick.power)
        return found

    def best(self, restarts: int) -> Parameters:
        """The most promising of several starts, after a few steps of EM on each."""
        trials = []
        steps = 0 if restarts == 1 or self.plan.varies else TRIAL_STEPS
        for start in chain((self.draw() for _ in range(restarts)), self._authors(restarts)):
            options = Options(steps=TRIAL_GRADIENT_STEPS)
            sweep = DiscoveredSweep(self.problem, options, self.own_steps, self.plan)
            parameters, _, objectives, _ = em(sweep, start, max_steps=steps, tolerance=0)
            if math.isfinite(objectives[-1]):
                trials.append((objectives[-1], parameters))
        ranked = [start for _, start in sorted(trials, key=lambda trial: -trial[0])]
        sound = (
            start
            for start in ranked
            if not (self.plan.scales and collapsed_scale(self.problem, start))
        )
        return next(sound, ranked[0] if ranked else self.problem.start)

    def _authors(self, restarts: int) -> list[Parameters]:
        """The params' initial values and the priors' means, if those tell classes apart."""
        means = self.problem.start | self.means
        uneven = any(own.min() < own.max() for own in self.means.values() if own.numel())
        return [means] if self.problem.params() or (uneven and restarts > 1) else []

    def _moved(self, site: str, value: Tensor) -> Tensor:
        weights = (each.site for each in self.problem.params() if each.weight is not None)
        if site in weights or (self.plan.rules.get(site) is Location and not self.reading.classes):
            return value
        transform = transform_to(self.supports[site])
        free = transform.inv(value).clamp(-20, 20)
        return transform(free + NOISE * torch.randn_like(free))  # type: ignore[no-any-return]


def _usable(value: Tensor) -> bool:
    return bool(value.isfinite().all())


def _explained(plan: UpdatePlan, reading: SiteReading, site: str, value: Tensor) -> Tensor | None:
    """The observations, if the site holds a mean of them for each of several classes."""
    found = []
    for key, role in plan.uses.get(site, ()) if value.dim() else ():
        term = reading.terms[key]
        seen, event = term.arguments["value"].detach(), value.shape[1:]
        shared = term.table.numel() * term.distribution.event_shape.numel() > seen.numel()
        if role == "loc" and shared and seen.shape[seen.dim() - len(event) :] == event:
            found.append(seen.reshape(-1, event.numel()).double())
    points = torch.cat(found) if found else torch.empty(0, 0)
    points = points[points.isfinite().all(1)]
    return points if found and len(points) >= len(value) else None


def _centres(points: Tensor, count: int) -> Tensor:
    """k-means of a sample. scikit-learn's own takes longer to begin than this does to finish."""
    points = points[torch.randperm(len(points))[:MOST_POINTS]]
    seed = int(torch.randint(2**31, ()))
    centres = torch.from_numpy(kmeans_plusplus(points.numpy(), count, random_state=seed)[0])
    for _ in range(LLOYD_STEPS):
        nearest = (points[:, None] - centres).square().sum(2).argmin(1)
        sizes = nearest.bincount(minlength=count)[:, None]
        centres = (centres.index_add(0, nearest, points)) / (sizes + 1)
    return centres


def warn_of_copies(problem: Problem, parameters: Parameters) -> None:
    """Say so if two classes of a user's program are alike in every site with a row for each."""
    for size in () if problem.families else plan_for(problem).classes:
        rows = {k: v for k, v in parameters.items() if v.dim() and len(v) == size}
        telling = [v for v in rows.values() if not _is_shares(v)]
        for first, second in combinations(range(size), 2) if telling else ():
            if all(torch.allclose(v[first], v[second], rtol=1e-3) for v in telling):
                warnings.warn(
                    f"classes {first} and {second} are copies in {[*rows]}; leave out start, "
                    "give more restarts, or use fewer classes",
                    PgmmWarning,
                    stacklevel=4,
                )
                return


def _is_shares(value: Tensor) -> bool:
    """Whether it is a distribution over the classes, which copies can split in any way."""
    square = {*value.shape} == {len(value)}
    return square and bool((value >= 0).all() and ((value.sum(-1) - 1).abs() < 1e-4).all())
