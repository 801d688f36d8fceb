"""An E-step of any program, and the exact updates that follow from it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.plan import UpdatePlan, plan_of
from pgmm.inference.conjugacy.reading import Key, SiteReading, read
from pgmm.inference.conjugacy.rules import Conditional, Shares, Use
from pgmm.inference.problem import Problem
from pgmm.models.families.base import Parameters


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a user's M-step is given: every observation that an element of its site might explain.

    Attributes:
        parameters: the current value of every site.
        values, weights: each observation, and the posterior probability that the element did.
        index: that element's position in the flattened site.
    """

    parameters: Parameters
    values: Tensor
    weights: Tensor
    index: Tensor


OwnStep = Callable[[Evidence], Tensor]


@dataclass(eq=False)
class Sweep:
    """Updates the conjugate sites one after another, each given the newest values of the rest."""

    problem: Problem
    plan: UpdatePlan
    own_steps: Mapping[str, OwnStep]

    @property
    def non_conjugate(self) -> list[str]:
        """The sites that have no update here."""
        return [s for s in self.problem.start if s not in self.plan.rules | {**self.own_steps}]

    def kinds(self) -> dict[str, str]:
        """How each site is moved."""
        exact = dict.fromkeys(self.plan.rules, "exact") | dict.fromkeys(
            self.own_steps, "registered"
        )
        return {s: exact.get(s) or f"gradient: {self.plan.reasons[s]}" for s in self.problem.start}

    def check_whole(self) -> None:
        """Refuse a program that sees other data each time."""
        if self.plan.varies:
            raise InputError(
                f"{self.plan.varies}, so no step would be exact; give every run the same data, "
                "or use Variational"
            )

    def expect(self, parameters: Parameters) -> tuple[float, SiteReading]:
        """The log joint, and the weights."""
        plan = self.plan
        tracked = [*plan.counted, *self.own_steps]
        values = {k: v.detach().requires_grad_(k in tracked) for k, v in parameters.items()}
        reading = read(self.problem.model, lambda site, _: values[site])
        if math.isfinite(objective := reading.total.item()):
            reading.weigh(tracked)
            plan.check(reading)
        for site in self.own_steps.keys() - plan.uses.keys():
            reason = plan.reasons.get(site, "no stock distribution depends on it")
            raise InputError(
                f"{site!r} cannot take an M-step of your own, because {reason}; a distribution "
                "must be given its elements as they are, picked by index"
            )
        return objective, reading

    def update(
        self, parameters: Parameters, reading: SiteReading, draw: bool = False
    ) -> Parameters:
        """The modes, or draws, given the reading's weights."""
        self.check_whole()
        values = dict(parameters)
        for site in sorted(self.plan.rules, key=lambda s: self.plan.rules[s].__name__):
            conditional = self.conditional(site, values, reading)  # means come before scales
            new = conditional.draw() if draw else conditional.mode()
            values[site] = new.view(values[site].shape).to(values[site])
        for site, step in self.own_steps.items():
            new = torch.as_tensor(step(self.evidence(site, values, reading))).detach()
            if new.shape != values[site].shape:
                raise InputError(
                    f"the M-step of {site!r} gave the shape {tuple(new.shape)}, and the site has "
                    f"{tuple(values[site].shape)}"
                )
            values[site] = new.to(values[site])
        return values

    def conditional(self, site: str, values: Parameters, reading: SiteReading) -> Conditional:
        """A conjugate site's distribution given the rest."""
        prior = reading.priors[site]
        arguments = partial(self._argument, values, reading, prior)
        conditional = self.plan.rules[site](values[site], reading.terms[prior].kind, arguments)
        for use in self._uses(site, values, reading):
            conditional.add(use)
        if site in reading.gradients and isinstance(conditional, Shares):
            counts = reading.gradients[site] * reading.values[site].detach()
            conditional.counts += counts.reshape(conditional.counts.shape)
        return conditional

    def evidence(self, site: str, values: Parameters, reading: SiteReading) -> Evidence:
        """The site's uses in one list."""
        columns = []
        for use in self._uses(site, values, reading):
            value, shape = use.argument("value"), use.weight.shape
            events = value.shape[-1:] if use.kind in ("Multinomial", "MultivariateNormal") else ()
            value = value.expand(*shape, *events).reshape(-1, *events)
            columns.append((value, use.weight.flatten(), use.index.expand(shape).flatten()))
        return Evidence(values, *map(torch.cat, zip(*columns, strict=True)))

    def _uses(self, site: str, values: Parameters, reading: SiteReading) -> list[Use]:
        uses = []
        for key, role in self.plan.uses.get(site, ()):
            term, pick = reading.terms[key], self.plan.picks[key, role]
            if term.weight is not None:
                arguments = partial(self._argument, values, reading, key)
                uses.append(Use(term.kind, arguments, pick.index, pick.power, term.weight))
        return uses

    def _argument(self, values: Parameters, reading: SiteReading, key: Key, role: str) -> Any:
        term = reading.terms[key]
        if (key, role) in self.plan.picks:
            return self.plan.picks[key, role].of(values)
        if role == "value":
            latent = reading.priors.get(key[0]) == key
            return values[key[0]] if latent else term.arguments[role].detach()
        return torch.as_tensor(getattr(term.distribution, role)).detach()


_PLANS: WeakKeyDictionary[Problem, dict[frozenset[str], UpdatePlan]] = WeakKeyDictionary()


def sweep_of(problem: Problem, own_steps: Mapping[str, OwnStep] | None = None) -> Sweep:
    """A new sweep over a problem's sites. Its program is analysed only once."""
    own_steps = own_steps or {}
    if unknown := [site for site in own_steps if site not in problem.start]:
        raise InputError(f"there is no site {unknown[0]!r}; choose from {[*problem.start]}")
    plans, names = _PLANS.setdefault(problem, {}), frozenset(own_steps)
    if names not in plans:
        plans[names] = plan_of(problem.model, problem.start, names)
    return Sweep(problem, plans[names].copy(), own_steps)
