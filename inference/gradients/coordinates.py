"""Coordinates in which Pyro's optimisers, guides and samplers meet a well-scaled problem.

A site's coordinates are a transform from free numbers to its value. That is offered to Pyro as the
site's support, so the program and its density are unchanged.
"""

from collections.abc import Callable, Collection, Mapping
from functools import singledispatch
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    SoftmaxTransform,
    Transform,
    biject_to,
    constraints,
    transform_to,
)

from pgmm.inference.gradients.bijections import (
    BetaOdds,
    Congruent,
    Linear,
    Sticks,
    WithComplement,
    later_sums,
)
from pgmm.inference.problem import Problem
from pgmm.models.families.base import Family, Parameters, is_within
from pgmm.models.families.bounded import BoundedSimplex
from pgmm.models.families.gaussians import Gaussians
from pgmm.models.families.priors import WithPriors, innermost
from pgmm.models.families.proportions import Proportions
from pgmm.models.families.rate import Rate
from pgmm.models.families.von_mises import VonMises
from pgmm.models.families.wishart import Wishart

Coordinates = dict[str, Transform]

LEAST_CONCENTRATION = 0.02  # under this, a draw's logarithm can leave the range of floats
AVERAGING = 0.2
CENTRING_STEPS, SETTLED = 40, 0.05  # the second is a root-mean-square move, in standard deviations


@singledispatch
def coordinates_of(family: Family, at: Parameters, statistics: Tensor | None) -> Coordinates:
    """A group's coordinates, centred on ``at``.

    Without statistics, a unit is a change that one observation would notice. With them, it is a
    standard deviation of the complete-data posterior, and the centre moves to that of its mass.
    """
    return {}


@coordinates_of.register
def _of_proportions(family: Proportions, at: Parameters, statistics: Tensor | None) -> Coordinates:
    if statistics is None:
        shift = AffineTransform(at[family.name].log(), 1.0, event_dim=1)
        return {family.name: ComposeTransform([shift, SoftmaxTransform()])}
    own = (statistics + family.pseudo_counts + 1).clamp(min=LEAST_CONCENTRATION)
    if _is_sparse(family):
        return {family.name: ComposeTransform([BetaOdds(own[..., :-1], later_sums(own)), Sticks()])}
    (first, of_first), (rest, of_rest) = _log_gamma(own[..., :-1]), _log_gamma(later_sums(own))
    scaled = AffineTransform(first - rest, (of_first + of_rest).sqrt(), event_dim=1)
    return {family.name: ComposeTransform([scaled, Sticks()])}


def _is_sparse(family: Family) -> bool:
    return isinstance(family, Proportions) and bool(
        (torch.as_tensor(family.pseudo_counts) < 0).any()
    )


@coordinates_of.register
def _of_rate(family: Rate, at: Parameters, statistics: Tensor | None) -> Coordinates:
    centre, spread = at[family.name].log(), torch.ones(())
    if statistics is not None:
        events, exposure = family.pseudo_counts + statistics
        mean, variance = _log_gamma((events + 1).clamp(min=LEAST_CONCENTRATION))
        centre, spread = mean - exposure.log(), variance.sqrt()
    return {family.name: ComposeTransform([AffineTransform(centre, spread), ExpTransform()])}


def _log_gamma(concentration: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the best Gaussian for the logarithm of a Gamma variable."""
    return concentration.log() - 0.5 / concentration, 1 / concentration


@coordinates_of.register
def _of_gaussians(family: Gaussians, at: Parameters, statistics: Tensor | None) -> Coordinates:
    mean, precision = family.unpack(at)
    root, size = torch.linalg.cholesky(precision), mean.shape[1]
    row, column = torch.tril_indices(size, size)
    of_mean, of_precision = torch.ones_like(mean[:, :1]), torch.ones_like(mean[:, :1])
    centre = torch.zeros(len(row), dtype=mean.dtype)
    if statistics is not None:  # Bartlett's decomposition
        count = family.moments(statistics)[:, :1, 0]
        of_mean, of_precision = count + family.mean_strength, count + family.covariance_strength
        centre = (row == column) * ((size - row - 1) / of_precision).log1p() / 2
    spread = (of_precision * (1 + (row == column))).rsqrt()
    parts = [AffineTransform(centre, spread, event_dim=1), biject_to(Wishart.support)]
    return {
        f"{family.name}.mean": Linear(mean, root.inverse() * of_mean[..., None].rsqrt()),
        f"{family.name}.precision": ComposeTransform([*parts, Congruent(root)]),
    }


@coordinates_of.register
def _of_von_mises(family: VonMises, at: Parameters, statistics: Tensor | None) -> Coordinates:
    natural = at[family.name]
    length = natural.norm(dim=-1).clamp(min=1e-6)
    ratio = torch.special.i1e(length) / torch.special.i0e(length)
    information = torch.stack([1 - ratio / length - ratio**2, ratio / length], -1).clamp(min=1e-14)
    if statistics is not None:
        information = information * statistics[:, :1, 0] + 1 / family.prior.variance
    angle = torch.atan2(natural[:, 1], natural[:, 0])
    axes = torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], -1).view(-1, 2, 2)
    return {family.name: Linear(natural, axes * information.rsqrt()[..., None])}


@coordinates_of.register
def _with_priors(family: WithPriors, at: Parameters, statistics: Tensor | None) -> Coordinates:
    found = coordinates_of(family.base, at, statistics)
    for site, prior in family.priors.items():
        own = innermost(prior.given.support)
        if prior.first_only and _within_unit_interval(own):
            bounded = IndependentTransform(biject_to(own), 1)
            found[site] = ComposeTransform([bounded, WithComplement()])
        elif prior.on_simplex and statistics is None:
            found[site] = _recentred(BoundedSimplex(*prior.bounds), at[site])
        elif prior.narrows:
            found[site] = biject_to(prior.support)
        if statistics is not None or found[site].bijective:
            found[site] = _recentred(found[site], at[site])
    return found


def _within_unit_interval(support: Any) -> bool:
    lower, upper = getattr(support, "lower_bound", -1), getattr(support, "upper_bound", 2)
    return bool((torch.as_tensor(lower) >= 0).all() and (torch.as_tensor(upper) <= 1).all())


def _recentred(transform: Transform, value: Tensor) -> Transform:
    return ComposeTransform([AffineTransform(transform.inv(value), 1.0), transform])


def shrunk(found: Coordinates, scale: float) -> Coordinates:
    """The same coordinates with smaller units, so that an optimiser takes shorter steps."""
    return {site: ComposeTransform([AffineTransform(0, scale), c]) for site, c in found.items()}


def posterior_coordinates(
    problem: Problem, start: Parameters, free: Collection[str]
) -> tuple[Coordinates, Parameters]:
    """Coordinates in which the free sites' posterior is about standard normal, and their centre.

    In many dimensions the mass lies far from the mode, so E-steps move the centre until it settles.
    """
    found: Coordinates = {}
    moving = [f for f in problem.families if any(is_within(site, f.name) for site in free)]
    if all(isinstance(f, Proportions) for f in moving) and any(map(_is_sparse, moving)):
        return _around_draws(problem, start, moving)
    for _ in range(CENTRING_STEPS if problem.families else 0):
        statistics = problem.e_step(start).statistics
        for family in problem.families:
            own = statistics[family.name]
            every = coordinates_of(family, family.maximise(own) if family.exact else start, own)
            found |= {site: transform for site, transform in every.items() if site in free}
        moves = {site: transform.inv(start[site]) for site, transform in found.items()}
        centre = {site: found[site](torch.zeros_like(move)) for site, move in moves.items()}
        exact = [site for f in problem.families if f.exact for site in f.maximise() if site in free]
        settled = all(
            moves[site].square().sum() <= SETTLED**2 * moves[site].numel() for site in exact
        )
        if settled:
            break
        start = start | {site: centre[site] for site in exact}
    return found, start


def _around_draws(
    problem: Problem, start: Parameters, moving: list[Any]
) -> tuple[Coordinates, Parameters]:
    """E-steps at draws (Hoffman and Blei's structured SVI); at the centre they empty rare cells."""
    counts = problem.e_step(start).statistics
    for _ in range(CENTRING_STEPS):
        drawn = {s: value for f in moving for s, value in f.draw(counts[f.name]).items()}
        new = problem.e_step(start | drawn).statistics
        counts = {name: own.lerp(new[name], AVERAGING) for name, own in counts.items()}
    found = {f.name: coordinates_of(f, start, counts[f.name])[f.name] for f in moving}
    return found, start | {s: found[s](torch.zeros_like(start[s][..., 1:])) for s in found}


class _Mapped(constraints.Constraint):
    def __init__(self, transform: Transform, support: Any) -> None:
        self.transform, self.support, self.event_dim = transform, support, support.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.support.check(value)  # type: ignore[no-any-return]


for _registry in (biject_to, transform_to):
    _registry.register(_Mapped, lambda mapped: mapped.transform)


class _InCoordinates(dist.TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, prior: dist.TorchDistribution, transform: Transform) -> None:
        self.prior, self.transform = prior, transform
        super().__init__(prior.batch_shape, prior.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        extra = len(self.event_shape) - self.transform.codomain.event_dim
        return _Mapped(IndependentTransform(self.transform, extra), self.prior.support)

    @property
    def mean(self) -> Tensor:
        return self.prior.mean

    def log_prob(self, value: Tensor) -> Tensor:
        return self.prior.log_prob(value)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.prior.sample(sample_shape)


class Through(Messenger):
    """Shows sites in their coordinates, and gives the held ones their values.

    Those are hidden, unless they are ``scored``.
    """

    def __init__(
        self,
        found: Mapping[str, Transform],
        held: Parameters | None = None,
        scored: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.coordinates, self.held, self.scored = found, held or {}, scored

    def _pyro_sample(self, msg: Any) -> None:
        if (name := msg["name"]) in self.held:
            msg["value"], msg["is_observed"] = self.held[name], True
            msg["stop"] = name not in self.scored
        elif name in self.coordinates:
            msg["fn"] = _InCoordinates(msg["fn"], self.coordinates[name])


def holding(
    problem: Problem, values: Parameters, free: Collection[str], found: Coordinates
) -> Callable[[], None]:
    """The model of the free sites. A held site still counts if its prior may depend on them."""
    held = {site: value for site, value in values.items() if site not in free}
    apart = [f.name for f in problem.families if not any(is_within(s, f.name) for s in free)]
    apart = [] if {*free} & {*problem.own_sites()} else apart
    scored = [site for site in held if not any(is_within(site, name) for name in apart)]
    return Through(found, held, scored)(problem.model)


def centred_coordinates(problem: Problem, at: Parameters, sites: Collection[str]) -> Coordinates:
    """For any sites: Pyro's own transforms, with the origin at these values."""
    supports = problem.supports(at)
    return {site: _recentred(transform_to(supports[site]), at[site]) for site in sites}
