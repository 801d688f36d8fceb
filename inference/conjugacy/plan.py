"""Which sites of a program are conjugate, and which elements of them each likelihood picks.

One run at values that are all different shows both: the graph of gradients tells what depends on
a site, and a likelihood's argument that holds the site's own numbers has picked them by index.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints, transform_to

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.picks import Pick, picks_of
from pgmm.inference.conjugacy.reading import KNOWN, Key, SiteReading, read
from pgmm.inference.conjugacy.rules import RULES, Rule, rule_of
from pgmm.inference.handlers.outer_stack import same_values
from pgmm.inference.problem import SINGULAR, isolated
from pgmm.models.families.base import Parameters
from pgmm.models.families.priors import innermost
from pgmm.models.protocol import PathSite, TableSite


@dataclass(eq=False)
class UpdatePlan:
    """How each site of a program is updated.

    Attributes:
        rules: for the conjugate sites.
        picks: for each argument, what it picks from each site.
        uses: for each site, the arguments that pick from it.
        reasons: why each other site is not conjugate.
        counted: the probabilities whose counts also come by way of custom distributions.
        batches: the members of each plate that was given its own ``subsample``.
        scales: whether any distribution has a location, and so a scale that could collapse.
        supports: the values that each conjugate site can take.
        varies: why two runs at the same values differ, if they do.
    """

    rules: dict[str, Rule] = field(default_factory=dict)
    picks: dict[tuple[Key, str], dict[str, Pick]] = field(default_factory=dict)
    uses: dict[str, list[tuple[Key, str]]] = field(default_factory=lambda: defaultdict(list))
    reasons: dict[str, str] = field(default_factory=dict)
    counted: set[str] = field(default_factory=set)
    keys: set[Key] = field(default_factory=set)
    classes: set[int] = field(default_factory=set)
    batches: dict[str, Tensor] = field(default_factory=dict)
    varies: str | None = None
    scales: bool = True
    supports: dict[str, Any] = field(default_factory=dict)

    def copy(self) -> "UpdatePlan":
        """One that can be marked as non-conjugate on its own."""
        return UpdatePlan(*map(copy.copy, vars(self).values()))

    def mark_non_conjugate(self, site: str, reason: str) -> None:
        """Leave a site to gradients."""
        self.rules.pop(site, None)
        self.counted.discard(site)
        self.reasons.setdefault(site, reason)
        for use in self.uses.pop(site, ()):
            self.picks[use] = {own: pick for own, pick in self.picks[use].items() if own != site}

    def note_subsamples(self, reading: SiteReading) -> None:
        """Note a plate whose members are drawn anew for each run."""
        first, now = self.batches, reading.batches
        changed = (name for name in now if not same_values(first.get(name, now[name]), now[name]))
        if plate := reading.subsampled or next(changed, None):
            self.varies = f"the plate {plate!r} is subsampled at random"

    def check(self, reading: SiteReading) -> None:
        """Loosen the sites that this run used otherwise, as a program that sorts them does."""
        self.note_subsamples(reading)
        if reading.terms.keys() != self.keys:
            for site in {*self.uses, *self.rules}:
                self.mark_non_conjugate(site, "the program's sites change with its values")
        for (key, role), own in [*self.picks.items()]:
            argument = reading.terms[key].arguments[role] if own else None
            if argument is not None and not all(
                e.holds(argument, reading.values) for e in own.values()
            ):
                for site in own:
                    reason = f"what {key[0]!r} picks from it changes with its value"
                    self.mark_non_conjugate(site, reason)


def plan_of(
    model: Callable[[], None], start: Parameters, registered: Collection[str]
) -> UpdatePlan:
    """Find each site's conjugate update. A ``registered`` site gets its picks, but no rule."""
    plan, probe = UpdatePlan(), _probe(model, start, 0)
    if probe is None:
        plan.reasons = dict.fromkeys(start, "the program fails at other values of its sites")
        return plan
    plan.keys, plan.classes, plan.batches = {*probe.terms}, probe.classes, probe.batches
    plan.scales = any(hasattr(term.distribution, "loc") for term in probe.terms.values())
    with isolated(1):
        again = read(model, lambda site, _: probe.values[site])
    first, second = (torch.as_tensor(each.total).detach() for each in (probe, again))
    if not torch.isclose(first, second, rtol=1e-7, equal_nan=True):
        plan.varies = "the program draws random numbers outside pyro.sample"
    plan.note_subsamples(again)
    sources = Sources(probe.values)
    unscored = start.keys() - probe.priors.keys() - {*registered}
    plan.reasons = dict.fromkeys(unscored, "its prior is masked")
    for site, key in probe.priors.items():
        rule = rule_of(probe.terms[key].kind, probe.terms[key].distribution)
        if site not in registered and rule and site in probe.plain:
            plan.rules[site] = rule
            plan.supports[site] = probe.terms[key].distribution.support
        elif site not in registered:
            plan.reasons[site] = "its prior has no rule"
    for key, term in probe.terms.items():
        for role, argument in term.arguments.items():
            found = sources(argument)
            if not (open_sites := found - plan.reasons.keys()):
                continue
            if term.kind not in KNOWN and not (open_sites := open_sites & {*registered}):
                continue  # it is part of the total's own graph
            rules = {site: plan.rules.get(site) for site in sorted(found)}
            powers = {
                s: r.roles.get((term.kind, role), ()) if r else (1,) for s, r in rules.items()
            }
            picks = picks_of(argument, term.kind, role, probe.values, powers)
            for site in sorted(open_sites):
                if picks:
                    plan.picks[key, role] = plan.picks.get((key, role), {}) | {site: picks[site]}
                    plan.uses[site].append((key, role))
                else:
                    plan.mark_non_conjugate(
                        site, f"the {role} of {key[0]!r} is not conjugate to it"
                    )
    for site in [*plan.rules]:
        unused = not plan.uses.get(site) and site not in sources(probe.total)
        if unused and probe.terms[probe.priors[site]].kind == "Flat":
            plan.mark_non_conjugate(site, "nothing depends on it")
    opaque = [site for site in plan.rules if site in sources(probe.total)]
    simplexes = [site for site in opaque if plan.rules[site] is RULES["Dirichlet"]]
    plan.counted = _counted(simplexes, probe, _probe(model, start, 1)) if simplexes else set()
    for site in {*opaque} - plan.counted:
        plan.mark_non_conjugate(site, "a factor, or a distribution without a rule, depends on it")
    return plan


def _probe(model: Callable[[], None], start: Parameters, seed: int) -> SiteReading | None:
    def value_of(site: str, prior: Any) -> Tensor:
        return _distinct(start[site], innermost(prior.support)).to(start[site]).requires_grad_()

    try:
        with isolated(seed):
            return read(model, value_of)
    except (SINGULAR, InputError, ValueError):
        return None


def _distinct(like: Tensor, support: Any) -> Tensor:
    """A value whose events all start with different numbers, as far apart as they can be."""
    shape = like.shape[: like.dim() - support.event_dim]
    keys = (0.25 + 0.5 * (0.3 + torch.randperm(shape.numel())) / shape.numel()).view(shape)
    keys, noise = keys.double(), torch.rand(like.shape, dtype=torch.float64) + 0.5
    if support is constraints.simplex and like.shape[-1] > 1:
        rest = noise[..., 1:] / noise[..., 1:].sum(-1, keepdim=True)
        return torch.cat([keys[..., None], (1 - keys[..., None]) * rest], -1)
    if support is constraints.positive_definite:
        matrix = noise @ noise.mT + like.shape[-1] * torch.eye(like.shape[-1])
        return matrix / matrix[..., :1, :1] * keys[..., None, None]
    transform = transform_to(support)
    free = torch.rand(transform.inverse_shape(like.shape)) if support.event_dim else keys
    return transform(free.to(like))  # type: ignore[no-any-return]


class Sources:
    """The latent sites that a tensor was computed from."""

    def __init__(self, values: Parameters) -> None:
        self.names = {id(value): site for site, value in values.items()}
        self.found: dict[Any, frozenset[str]] = {}

    def __call__(self, tensor: Tensor) -> frozenset[str]:
        if (root := tensor.grad_fn) is None:
            return self._of_leaf(tensor)
        waiting: list[Any] = [root]
        while waiting:
            before = [each for each, _ in waiting[-1].next_functions if each is not None]
            if unseen := [each for each in before if each not in self.found]:
                waiting += unseen
                continue
            node = waiting.pop()
            own = self._of_leaf(getattr(node, "variable", None))
            self.found[node] = own.union(*map(self.found.__getitem__, before))
        return self.found[root]

    def _of_leaf(self, leaf: Tensor | None) -> frozenset[str]:
        return frozenset([self.names[id(leaf)]] if id(leaf) in self.names else [])


def _counted(sites: list[str], first: SiteReading, second: SiteReading | None) -> set[str]:
    """Those in whose logarithms the opaque tables are linear, so that θ ⊙ ∂ is a count."""
    before, after = _uses(sites, first), _uses(sites, second) if second else None
    if before is None or after is None:
        return set()
    return {
        site
        for site, one, other in zip(sites, before, after, strict=True)
        if one is not None
        and other is not None
        and (one >= 0).all()
        and torch.allclose(one, other, rtol=1e-4, atol=1e-9)
    }


@torch.enable_grad()
def _uses(sites: list[str], reading: SiteReading) -> list[Tensor | None] | None:
    tables = [term.table for term in reading.terms.values() if term.kind not in KNOWN]
    for offer in reading.offers:
        if isinstance(offer, TableSite):
            tables.append(_logs(offer[0]))
        elif isinstance(offer, PathSite):
            tables += [_logs(offer.levels), _logs(offer.items)]
        elif callable(offer):
            tables.append(offer())
        else:
            return None
    random = torch.Generator().manual_seed(0)  # uneven weights, so that no two terms cancel
    total = sum((each * (1 + torch.rand(each.shape, generator=random))).sum() for each in tables)
    if not (isinstance(total, Tensor) and total.requires_grad):
        return None
    values = [reading.values[site] for site in sites]
    gradients = torch.autograd.grad(total, values, allow_unused=True)
    return [s if s is None else s * v.detach() for s, v in zip(gradients, values, strict=True)]


def _logs(table: Tensor) -> Tensor:
    return table.masked_fill(table == 0, 1).log()
