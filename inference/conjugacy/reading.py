"""One run of a program, with the posterior weight of every log probability that it added up.

The gradient of the handlers' total with respect to a site's table of log probabilities is the
posterior probability of each entry. That holds whatever the discrete structure is.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.ops.provenance import detach_provenance
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm.inference.handlers.flat import Flat
from pgmm.inference.handlers.outer_stack import SUMMED, same_values
from pgmm.inference.handlers.scoring import Watcher, site_table, table_of
from pgmm.models.families.base import Parameters
from pgmm.models.families.proportions import EvenDirichlet, SharedDirichlet
from pgmm.models.families.wishart import Wishart

Key = tuple[str, int]  # a site's name, and how often it was scored before

KNOWN = {
    *("Bernoulli", "Binomial", "Categorical", "Exponential", "Gamma", "Multinomial"),
    *("MultivariateNormal", "Normal", "Poisson", "VonMises"),
}
"""The likelihoods that have rules."""

_OWN = {EvenDirichlet: "Dirichlet", SharedDirichlet: "Dirichlet", Wishart: "Wishart", Flat: "Flat"}


def kind_of(distribution: Any) -> str:
    """The name of a stock distribution. A subclass has none: it may have another density."""
    kind: Any = type(distribution)
    stock = (getattr(module, kind.__name__, None) for module in (dist, torch.distributions))
    return _OWN.get(kind, kind.__name__ if kind in stock else "")


def unwrapped(distribution: Any) -> Any:
    """The distribution inside any ``to_event``."""
    while kind_of(distribution) == "Independent":
        distribution = distribution.base_dist
    return distribution


@dataclass(eq=False)
class ScoredSite:
    """A site as it was scored.

    Attributes:
        arguments: the tensors that its distribution was given, and its ``value``.
        weight: the posterior weight of each entry of ``table``, if the total used it.
    """

    distribution: Any
    kind: str
    arguments: dict[str, Tensor]
    table: Tensor
    weight: Tensor | None = None


@dataclass(eq=False)
class SiteReading:
    """What a run shows. The graph of ``total`` stops at the tables of known likelihoods.

    Attributes:
        priors: each latent site's term; ``plain`` holds those without a scale or mask.
        offers: the fast paths that the handlers took instead of scoring a site.
        classes: how many values the enumerated sites have.
        gradients: the total's gradient for a latent site, by way of everything but those tables.
        subsampled: a plate from which Pyro draws a minibatch.
        batches: the members of each plate that was given its own ``subsample``.
    """

    values: Parameters = field(default_factory=dict)
    terms: dict[Key, ScoredSite] = field(default_factory=dict)
    priors: dict[str, Key] = field(default_factory=dict)
    plain: set[str] = field(default_factory=set)
    offers: list[Any] = field(default_factory=list)
    total: Any = 0.0
    gradients: Parameters = field(default_factory=dict)
    classes: set[int] = field(default_factory=set)
    subsampled: str | None = None
    batches: dict[str, Tensor] = field(default_factory=dict)
    coupled: str | None = None

    def weigh(self, sites: list[str]) -> None:
        """Find the terms' weights, and the gradients of these sites."""
        terms = [term for term in self.terms.values() if term.table.requires_grad]
        inputs = [term.table for term in terms] + [self.values[site] for site in sites]
        if not (inputs and self.total.requires_grad):
            return
        found = torch.autograd.grad(self.total, inputs, allow_unused=True)
        for term, weight in zip(terms, found, strict=False):
            term.weight = weight
        gradients = zip(sites, found[len(terms) :], strict=True)
        self.gradients = {site: gradient for site, gradient in gradients if gradient is not None}


class _SiteReader(Watcher):
    def __init__(self, value_of: Callable[[str, Any], Tensor]) -> None:
        super().__init__()
        self.value_of, self.reading = value_of, SiteReading()
        self._seen: Counter[str] = Counter()
        self._last: Key = "", 0

    def scored(self, name: str, distribution: Any, value: Tensor) -> Tensor:
        inner = unwrapped(distribution)
        events = [*range(len(inner.event_shape) - len(distribution.event_shape), 0)]
        masked = kind_of(inner) == "MaskedDistribution" and torch.is_tensor(inner._mask)
        if masked and name not in self.reading.values:
            table = torch.where(inner._mask, self.scored(name, inner.base_dist, value), 0)
            return table.sum(events) if events else table
        kind, given = kind_of(inner), vars(getattr(inner, "_categorical", inner))
        names = getattr(inner, "arg_constraints", ()) if kind else ()
        arguments = {each: given[each] for each in names if torch.is_tensor(given.get(each))}
        if kind in KNOWN and inner.event_shape:  # the rules read a value along its whole event
            value = value.expand(torch.broadcast_shapes(value.shape, inner.event_shape))
        with torch.set_grad_enabled(kind not in KNOWN):
            table = detach_provenance(table_of(inner, value))
        if kind in KNOWN:
            table = table.requires_grad_()
        self._last = name, self._seen[name]
        self._seen[name] += 1
        self.reading.terms[self._last] = ScoredSite(
            inner, kind, arguments | {"value": value}, table
        )
        return table.sum(events) if events else table

    def offered(self, name: str, offer: Any) -> None:
        self.reading.coupled = name if callable(offer) else self.reading.coupled
        self.reading.offers.append(offer)

    def enumerated(self, size: int) -> None:
        self.reading.classes.add(size)

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            if msg["fn"].subsample_size not in (None, msg["fn"].size):
                self.reading.subsampled = msg["name"]
            elif msg["value"] is not None:
                self.reading.batches[msg["name"]] = torch.as_tensor(msg["value"]).sort().values
        elif msg["value"] is None:
            msg["value"] = self.reading.values[msg["name"]] = self.value_of(msg["name"], msg["fn"])

    def _pyro_post_sample(self, msg: Any) -> None:
        name, value, reading = msg["name"], msg["value"], self.reading
        if site_is_subsample(msg) or msg["mask"] is False:
            return
        if msg["infer"].get(SUMMED):
            table = msg["fn"].log_prob(value)
        elif name in reading.values:
            table = site_table(name, msg["fn"], value.detach(), self)[0]
            reading.priors[name] = self._last
            if msg["mask"] is None and same_values(msg["scale"], 1):
                reading.plain.add(name)
        else:
            table = site_table(name, msg["fn"], value, self)[0]
        if not msg["infer"].get(SUMMED):  # a compact table stands for every element of its plates
            table = table.expand(torch.broadcast_shapes(table.shape, msg["fn"].batch_shape))
        reading.total += scale_and_mask(table, msg["scale"], msg["mask"]).sum(dtype=torch.float64)


def read(model: Callable[[], None], value_of: Callable[[str, Any], Tensor]) -> SiteReading:
    """Run the model, with a value for each latent site from its name and its prior."""
    with poutine.block(), torch.enable_grad(), _SiteReader(value_of) as reader:
        model()
    return reader.reading
