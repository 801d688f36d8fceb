"""The ways in which some sites move after an E-step: to a mode for EM, or to a draw for Gibbs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.optim import PyroOptim
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.conditionals import Evidence, conditional_of, evidence_of
from pgmm.inference.conjugacy.plan import UpdatePlan
from pgmm.inference.conjugacy.reading import SiteReading
from pgmm.inference.gradients.ascent import STEPS, GradientMStep
from pgmm.inference.gradients.coordinates import Coordinates, Through, coordinates_of, holding
from pgmm.inference.gradients.hamiltonian import Transitions
from pgmm.inference.problem import Problem, isolated
from pgmm.models.families.base import Family, Parameters, is_within
from pgmm.models.protocol import offers

OwnStep = Callable[[Evidence], Tensor]
Statistics = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a method asks of the updates.

    Attributes:
        optimiser, steps: those of a gradient M-step.
        analytic: whether exact updates, and the families' own guesses, are used.
        warmup: for Gibbs, the sweeps during which NUTS adapts. It is ``None`` for EM.
        held: the sites that stay as they are.
    """

    optimiser: PyroOptim | None = None
    steps: int = STEPS
    analytic: bool = True
    warmup: int | None = None
    held: Collection[str] = ()


class Update(ABC):
    """Moves some sites, given the others and an E-step's statistics.

    Attributes:
        sites: their names, or that of their group.
        kind: what ``Result.m_steps`` says of them.
    """

    sites: Sequence[str]
    kind = "exact"

    @abstractmethod
    def mode(self, parameters: Parameters, statistics: Any) -> Parameters:
        """Values at which the objective is at least as high."""

    def draw(self, parameters: Parameters, statistics: Any) -> Parameters:
        """A transition that leaves the sites' conditional distribution as it is."""
        raise InputError(f"{[*self.sites]} have an M-step, but cannot be drawn")


def m_step(updates: Iterable[Update], parameters: Parameters, statistics: Any) -> Parameters:
    """Take the updates in turn, each at the newest values of the other sites."""
    for update in updates:
        parameters = parameters | update.mode(parameters, statistics)
    return parameters


class ConjugateFamily(Update):
    """The closed-form step of a declared family."""

    def __init__(self, family: Family) -> None:
        self.family, self.sites = family, [family.name]

    def mode(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        own = statistics[self.family.name]
        return {site: value.to(own.dtype) for site, value in self.family.maximise(own).items()}

    def draw(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        return self.family.draw(statistics[self.family.name])  # type: ignore[attr-defined, no-any-return]


class NonConjugateFamily(Update):
    """An optimiser or NUTS on a declared family's prior and complete-data log likelihood."""

    kind = "gradient"

    def __init__(self, family: Family, options: Options) -> None:
        self.family, self.sites, self.options = family, [family.name], options
        self._ascent = GradientMStep(options.optimiser, options.steps)
        self._nuts = Transitions(options.warmup or 0, scaled=True)
        self._coordinates: Coordinates | None = None

    def _model(self) -> None:
        pyro.factor("complete", self.family.log_likelihood(self.family.sample(), self._statistics))

    def _objective(self, values: Parameters) -> float:
        return float(
            poutine.trace(poutine.condition(self._model, values)).get_trace().log_prob_sum()
        )

    def mode(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        own, analytic = statistics[self.family.name], self.options.analytic
        self._statistics = own.double()
        with isolated(0):
            guess = self.family.maximise(self._statistics if analytic else None)
            start = {site: parameters[site].double() for site in guess}
            if analytic and self._objective(guess) > self._objective(start):
                start, self._ascent.scale = guess, 1.0
            found = self._ascent(self._model, start, coordinates_of(self.family, start, None))
        return {site: value.to(own.dtype) for site, value in found.items()}

    def draw(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        own = statistics[self.family.name]
        self._statistics = own.double()
        if self._coordinates is None:
            self._coordinates = coordinates_of(self.family, parameters, own)
        free = {s: value for s, value in parameters.items() if is_within(s, self.family.name)}
        held = {site: free.pop(site) for site in self.options.held if site in free}
        return self._nuts(Through(self._coordinates, held, held)(self._model), free)


def family_updates(families: Iterable[Family], options: Options | None = None) -> list[Update]:
    """For each family its closed form, where it has one and the options allow that."""
    options = options or Options()

    def is_exact(family: Family) -> bool:
        kind: type = type(family)
        usable = options.warmup is None or offers(kind, "draw", "maximise", "sample")
        whole = not any(is_within(site, family.name) for site in options.held)
        return family.exact and options.analytic and usable and whole

    return [ConjugateFamily(f) if is_exact(f) else NonConjugateFamily(f, options) for f in families]


class ConjugateSite(Update):
    """The closed-form step of a site that was found to be conjugate."""

    def __init__(self, site: str, plan: UpdatePlan) -> None:
        self.site, self.sites, self.plan = site, [site], plan

    def mode(self, parameters: Parameters, statistics: SiteReading) -> Parameters:
        """An element that has no prior and explains nothing stays where it is."""
        old = parameters[self.site]
        found = conditional_of(self.site, self.plan, parameters, statistics).mode().view_as(old)
        return {self.site: torch.where(found.isfinite(), found.to(old), old)}

    def draw(self, parameters: Parameters, statistics: SiteReading) -> Parameters:
        found = conditional_of(self.site, self.plan, parameters, statistics).draw()
        return {self.site: found.view_as(parameters[self.site]).to(parameters[self.site])}


class RegisteredStep(Update):
    """A user's own M-step."""

    kind = "registered"

    def __init__(self, site: str, plan: UpdatePlan, step: OwnStep) -> None:
        self.site, self.sites, self.plan, self.step = site, [site], plan, step

    def mode(self, parameters: Parameters, statistics: SiteReading) -> Parameters:
        site, old = self.site, parameters[self.site]
        new = torch.as_tensor(self.step(evidence_of(site, self.plan, parameters, statistics)))
        if new.shape != old.shape:
            raise InputError(
                f"the M-step of {site!r} gave the shape {tuple(new.shape)}, and the site has "
                f"{tuple(old.shape)}"
            )
        return {site: new.detach().to(old)}


class NonConjugateSites(Update):
    """An optimiser or NUTS on the log joint itself, with the discrete sites summed out."""

    kind = "gradient"

    def __init__(self, problem: Problem, sites: Sequence[str], options: Options) -> None:
        self.problem, self.sites = problem, sites
        self.ascent = GradientMStep(options.optimiser, options.steps)
        self._nuts = Transitions(options.warmup or 0, scaled=False)

    def mode(self, parameters: Parameters, statistics: Any) -> Parameters:
        return self.ascent.on(self.problem, parameters, self.sites)

    def draw(self, parameters: Parameters, statistics: Any) -> Parameters:
        model = holding(self.problem, parameters, self.sites, {})
        return self._nuts(model, {site: parameters[site] for site in self.sites})
