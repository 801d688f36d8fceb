"""The user's priors in place of the defaults."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints

from pgmm._runtime.errors import InputError
from pgmm.models.families.base import Family, Parameters, is_within
from pgmm.models.families.bounded import BoundedSimplex

Prior = Distribution | Callable[[torch.Size], Distribution]
"""A distribution that broadcasts to a site's shape, or a function from that shape to one."""

Priors = Mapping[str, Prior]

ATTEMPTS = 200  # to draw a value that the site can take
PAIRED = "observed_probability"  # holds (λ, 1 - λ), so a prior on one number is a prior on λ


class PriorShapeError(InputError):
    """A prior that does not broadcast to its site."""


class SitePrior(dist.TorchDistribution):
    """Any distribution as the prior of a whole site, restricted to the values that it can take."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, site: str, given: Distribution, default: Distribution) -> None:
        self.site, self.given, self.allowed = site, given, default.support
        shape = default.batch_shape + default.event_shape
        self.first_only = site == PAIRED and not given.event_shape
        super().__init__(torch.Size(), shape, validate_args=False)
        low, high = self.bounds
        unreachable = self.on_simplex and ((low.sum(-1) >= 1) | (high.sum(-1) <= 1)).any()
        if (low >= high).any() or unreachable:
            raise InputError(
                f"the prior of {site!r} allows no value that this site can take; widen its bounds"
            )

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """Of each entry that the prior is on: its own bounds, within the site's."""
        own, allowed = innermost(self.given.support), innermost(self.allowed)
        shape = self.event_shape[: len(self.event_shape) - self.first_only]
        least, most = (0, 1) if allowed is constraints.simplex else _limits(allowed)
        low, high = (torch.as_tensor(limit, dtype=torch.float64) for limit in _limits(own))
        return low.clamp(min=least).expand(shape), high.clamp(max=most).expand(shape)

    @property
    def on_simplex(self) -> bool:
        """Whether it narrows the entries of probabilities that must also sum to one."""
        if self.first_only or innermost(self.allowed) is not constraints.simplex:
            return False
        return bool((self.bounds[0] > 0).any() or (self.bounds[1] < 1).any())

    @property
    def narrows(self) -> bool:
        """Whether it has bounds of its own that a site of free numbers must keep to."""
        own, allowed = innermost(self.given.support), innermost(self.allowed)
        if allowed.event_dim or not hasattr(own, "lower_bound"):
            return False
        least = getattr(allowed, "lower_bound", -torch.inf)
        lower = torch.as_tensor(own.lower_bound)
        return bool(
            (lower > least).any() or (hasattr(own, "upper_bound") and (lower >= least).all())
        )

    @property
    def support(self) -> Any:
        if not self.narrows:
            return self.allowed
        return constraints.independent(innermost(self.given.support), len(self.event_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        batch = value.shape[: value.dim() - len(self.event_shape)]
        value = value[..., 0] if self.first_only else value
        inside = self.given.support.check(value)  # type: ignore[union-attr]
        if not inside.all():
            return value.sum() * 0 + value.new_full(batch, -torch.inf)
        try:
            log_prob = self.given.log_prob(value.double())
        except RuntimeError:  # matrix products do not promote a prior in single precision
            log_prob = self.given.log_prob(value.float())
        return log_prob.double().reshape(*batch, -1).sum(-1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self.event_shape[: len(self.event_shape) - self.first_only]
        batch = shape[: len(shape) - len(self.given.event_shape)]
        source, allowed, kept = self.given.expand(batch), innermost(self.allowed), None
        for _ in range(ATTEMPTS):
            value = source.sample(sample_shape).double()
            if self.first_only:
                value = torch.stack([value, 1 - value], -1)
            if kept is not None:
                good = allowed.check(kept)
                value = torch.where(good[(..., *[None] * allowed.event_dim)], kept, value)
            if allowed.check(kept := value).all():
                return value  # type: ignore[no-any-return]
        raise InputError(
            f"the prior of {self.site!r} cannot be drawn from, because its draws are not values "
            "that this site can take; give a distribution with the site's support"
        )

    def nearby(self, value: Tensor) -> Tensor:
        """The value, with any entry that has no prior mass moved inside the prior's bounds."""
        part, support = value[..., 0] if self.first_only else value, innermost(self.given.support)
        if support.event_dim or (inside := support.check(part)).all():
            return value
        low, high = self.bounds
        if self.on_simplex:
            transform = BoundedSimplex(low, high)
            return transform(transform.inv(value).clamp(-5, 5)).to(value)  # type: ignore[no-any-return]
        usual = biject_to(support)(torch.zeros_like(part))
        part = torch.where(
            inside, part, torch.where((high - low).isfinite(), (low + high) / 2, usual)
        )
        return torch.stack([part, 1 - part], -1) if self.first_only else part


class _Replacing(Messenger):
    def __init__(self, priors: Mapping[str, Distribution]) -> None:
        super().__init__()
        self.priors = priors

    def _pyro_sample(self, msg: Any) -> None:
        msg["fn"] = self.priors.get(msg["name"], msg["fn"])


@dataclass(frozen=True, eq=False)
class WithPriors(Family):
    """A group under priors that are not conjugate. The default's mode is its first guess."""

    base: Family
    priors: Mapping[str, SitePrior]

    exact: ClassVar[bool] = False

    def sample(self) -> Parameters:
        with _Replacing(self.priors):
            return self.base.sample()

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        return self.nearby(self.base.maximise(statistics))

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        return self.base.log_likelihood(parameters, statistics)

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        return self.base.combine(first, second)

    def nearby(self, parameters: Parameters) -> Parameters:
        """The values, moved where the priors give them no mass."""
        return parameters | {k: prior.nearby(parameters[k]) for k, prior in self.priors.items()}


def check_priors(priors: object, sites: Iterable[str]) -> None:
    """Refuse what is not a mapping from these sites, or their groups, to priors."""
    sites = [*sites]
    if not isinstance(priors, Mapping):
        raise InputError(f"priors must be a dict from site names to distributions, not {priors!r}")
    for name, prior in priors.items():
        if not any(is_within(site, name) for site in sites):
            raise InputError(f"there is no parameter {name!r}; give priors for any of {sites}")
        if isinstance(prior, type) or not (isinstance(prior, Distribution) or callable(prior)):
            raise InputError(
                f"the prior of {name!r} is {prior!r}; give a Pyro distribution with its "
                "arguments, or a function from the site's shape to one"
            )


def prior_for(site: str, priors: Priors) -> Prior | None:
    """The prior that names the site most closely."""
    return priors.get(max((name for name in priors if is_within(site, name)), key=len, default=""))


def apply_priors(families: Sequence[Family], priors: Priors) -> list[Family]:
    """The groups under these priors. Those whose priors are conjugate stay exact."""
    return [_apply(family, priors) for family in families] if priors else [*families]


def _apply(family: Family, priors: Priors) -> Family:
    if not any(is_within(name, family.name) or is_within(family.name, name) for name in priors):
        return family
    values, others = family.maximise(), {}
    with poutine.block():
        defaults: Any = poutine.trace(poutine.condition(family.sample, values)).get_trace().nodes
    for site, value in values.items():
        if (prior := prior_for(site, priors)) is not None:
            given = resolve(site, prior, value.shape)
            if conjugate := family.under(site, given):
                family = conjugate
            else:
                others[site] = SitePrior(site, given, defaults[site]["fn"])
    return WithPriors(family.name, family, others) if others else family


def resolve(site: str, prior: Prior, shape: torch.Size) -> Distribution:
    """The distribution for a site of this shape, checked."""
    if not isinstance(prior, Distribution):
        try:
            inspect.signature(prior).bind(shape)
        except TypeError as error:
            raise InputError(f"the prior of {site!r} must take one argument, the shape") from error
        with poutine.block(), poutine.trace() as tracer:
            prior = prior(shape)
        if len(tracer.trace.nodes):
            raise InputError(
                f"the prior of {site!r} has sites of its own; write a program for hyperpriors"
            )
    if not isinstance(prior, Distribution) or prior.support.is_discrete:  # type: ignore[union-attr]
        raise InputError(f"the prior of {site!r} must be a continuous distribution, not {prior!r}")
    while isinstance(prior, torch.distributions.Independent):
        prior = prior.base_dist
    assert isinstance(prior, Distribution)
    own, target = prior.batch_shape + prior.event_shape, shape
    if site == PAIRED and not prior.event_shape:
        target = shape[:-1]
    even = type(prior) in (dist.Dirichlet, torch.distributions.Dirichlet) and own[-1] == 1
    events = 0 if even else len(prior.event_shape)
    sizes = [*zip(own[::-1], target[::-1], strict=False)]
    if len(own) > len(target) or any(
        size != wanted and (size != 1 or axis < events) for axis, (size, wanted) in enumerate(sizes)
    ):
        raise PriorShapeError(
            f"the prior of {site!r} has the shape {tuple(own)}, and the site {tuple(target)}; "
            "give one that broadcasts, or a function from the shape to a distribution"
        )
    if site == PAIRED and type(prior) in (dist.Beta, torch.distributions.Beta):
        assert isinstance(prior, torch.distributions.Beta)
        return dist.Dirichlet(torch.stack([prior.concentration1, prior.concentration0], -1))
    if even:
        assert isinstance(prior, torch.distributions.Dirichlet)
        return dist.Dirichlet(prior.concentration.expand(*own[:-1], shape[-1]))
    return prior


def _limits(support: Any) -> tuple[Any, Any]:
    return getattr(support, "lower_bound", -torch.inf), getattr(support, "upper_bound", torch.inf)


def innermost(support: Any) -> Any:
    """A constraint without the wrappers that make it cover more axes."""
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support
