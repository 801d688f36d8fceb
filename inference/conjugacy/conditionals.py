"""What one run of a program says about a site: its complete conditional, or its observations."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pgmm.inference.conjugacy.plan import UpdatePlan
from pgmm.inference.conjugacy.reading import Key, SiteReading
from pgmm.inference.conjugacy.rules import Conditional, Shares, Use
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


def conditional_of(
    site: str, plan: UpdatePlan, values: Parameters, reading: SiteReading
) -> Conditional:
    """A conjugate site's distribution, given the reading's weights and the other sites' values."""
    prior = reading.priors[site]
    arguments = partial(_argument, plan, values, reading, prior)
    conditional = plan.rules[site](values[site], reading.terms[prior].kind, arguments)
    for use in _uses(site, plan, values, reading):
        conditional.add(use)
    if site in reading.gradients and isinstance(conditional, Shares):
        counts = reading.gradients[site] * reading.values[site].detach()
        conditional.counts += counts.reshape(conditional.counts.shape)
    return conditional


def evidence_of(site: str, plan: UpdatePlan, values: Parameters, reading: SiteReading) -> Evidence:
    """The observations of all the likelihoods that use a site, in one list."""
    columns = []
    for use in _uses(site, plan, values, reading):
        value, shape = use.argument("value"), use.weight.shape
        events = value.shape[-1:] if use.kind in ("Multinomial", "MultivariateNormal") else ()
        value = value.expand(*shape, *events).reshape(-1, *events)
        columns.append((value, use.weight.flatten(), use.index.expand(shape).flatten()))
    return Evidence(values, *map(torch.cat, zip(*columns, strict=True)))


def _uses(site: str, plan: UpdatePlan, values: Parameters, reading: SiteReading) -> list[Use]:
    uses = []
    for key, role in plan.uses.get(site, ()):
        term, pick = reading.terms[key], plan.picks[key, role][site]
        if term.weight is not None:
            arguments = partial(_argument, plan, values, reading, key)
            weight = term.weight if pick.where is None else term.weight * pick.where
            uses.append(Use(term.kind, arguments, pick.index, pick.power, weight))
    return uses


def _argument(
    plan: UpdatePlan, values: Parameters, reading: SiteReading, key: Key, role: str
) -> Any:
    term = reading.terms[key]
    if picks := plan.picks.get((key, role)):
        argument = term.arguments[role].detach()
        for pick in picks.values():
            argument = pick.within(argument, values)
        return argument
    if role == "value":
        latent = reading.priors.get(key[0]) == key
        return values[key[0]] if latent else term.arguments[role].detach()
    return torch.as_tensor(getattr(term.distribution, role)).detach()
