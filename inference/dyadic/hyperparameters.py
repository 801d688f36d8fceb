"""Gibbs steps for ``LatentDirichlet``'s concentrations and effects.

A sparse Dirichlet's draw pins down the concentrations that gave it, so a chain that went from one
to the other would hardly move. Each is drawn with the proportions below it integrated out, and
those are drawn right after.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to

from pgmm._runtime.errors import InputError
from pgmm.inference.dyadic.predicting import mixture_at
from pgmm.inference.handlers.collapse.repeats import drawn_tables
from pgmm.inference.updates import Options, Statistics, Update
from pgmm.models.dyadic.bursts import repeats_by_row
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.latent_dirichlet import LatentDirichlet
from pgmm.models.families.base import Parameters
from pgmm.models.families.draws import draw_dirichlet, draw_gamma

ABOVE = {"aspect_given_x": ("effects", "x_concentration"), "y_given_aspect": ("y_concentration",)}
LEAPFROG_STEPS, ACCEPTANCE = 6, 0.8
RESCALED_EVERY = 20  # sweeps of the warmup
MOST_SHRINKINGS = 100


def hyperparameter_updates(
    program: LatentDirichlet, dyads: Dyads, options: Options
) -> list[Update]:
    """For the sites without a family that are not held, with the proportions that they govern."""
    free, updates = program.hyperpriors.keys() - {*options.held}, list[Update]()
    for site, above in ABOVE.items():
        moving = [each for each in above if each in free]
        if moving and site in options.held:
            raise InputError(f"Gibbs draws {moving[0]!r} only with {site!r}; name both groups")
        if site not in options.held:
            updates.append(_Dirichlets(program, dyads, site, moving, options.warmup or 0))
    return updates + [_Urn(program, dyads)] * ("urn_concentration" in free)


class Drawn(Update):
    """An update that only Gibbs can take."""

    def mode(self, parameters: Parameters, statistics: Any) -> Parameters:
        raise InputError(f"{[*self.sites]} have no mode; sample them")


class _Dirichlets(Drawn):
    def __init__(
        self, program: LatentDirichlet, dyads: Dyads, site: str, above: list[str], warmup: int
    ) -> None:
        self.program, self.shape, self.site, self.sites = program, dyads.shape, site, [*above, site]
        if "effects" in above:
            assert program.features is not None
            self.effects = _Effects(program.features, program.hyperpriors["effects"], warmup)

    def draw(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        counts, new = statistics[self.site].round(), Parameters()
        cells = counts.nonzero(as_tuple=True)

        def concentrations() -> Tensor:
            own = self.program.at(parameters | new).concentrations(self.site, self.shape)
            return own.expand(counts.shape)

        for site in self.sites[:-1]:
            seen, own = counts[cells], concentrations()[cells]
            if site == "effects":
                tables = drawn_tables(seen.long(), own).double()
                by_row = torch.zeros_like(counts).index_put_(cells, tables)
                new[site] = self.effects(parameters[site], by_row)
            else:
                likelihood = _DirichletMultinomial(seen, own / parameters[site], counts)
                new[site] = _positive(likelihood, self.program.hyperpriors[site], parameters[site])
        return new | {self.site: draw_dirichlet(counts + concentrations())}


class _DirichletMultinomial:
    """The log likelihood of a concentration. ``base`` multiplies it at the ``seen`` cells."""

    def __init__(self, seen: Tensor, base: Tensor, counts: Tensor) -> None:
        self.seen, self.base, self.often = seen, base, torch.ones(()).double()
        if len(base) and base.min() == base.max():
            self.base, (self.seen, self.often) = base[0], seen.unique(return_counts=True)
        self.totals, self.size = counts.sum(1), counts.shape[1]

    def __call__(self, concentration: Tensor) -> Tensor:
        own, whole = concentration * self.base, concentration * self.size
        of_cells = self.often * ((own + self.seen).lgamma() - own.lgamma())
        return of_cells.sum() + (whole.lgamma() - (whole + self.totals).lgamma()).sum()


class _Urn(Drawn):
    """It sums over the classes, and so must come last in a sweep."""

    sites = ("urn_concentration",)

    def __init__(self, program: LatentDirichlet, dyads: Dyads) -> None:
        self.program, self.dyads = program, dyads

    def draw(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        [site], repeated = self.sites, self.dyads.repeated
        chances = mixture_at(self.program.mixture(parameters, {}), repeated.x, repeated.y)

        def likelihood(concentration: Tensor) -> Tensor:
            return repeats_by_row(self.dyads, chances, concentration).sum()

        return {site: _positive(likelihood, self.program.hyperpriors[site], parameters[site])}


class _Effects:
    """Given the Dirichlets' tables, the effects are those of a multinomial regression.

    A Gamma variable for each row makes that a Poisson regression for each class. All take one
    trajectory of Hamiltonian Monte Carlo at once, whose scales are set during the warmup.
    """

    def __init__(self, features: Tensor, prior: Any, warmup: int) -> None:
        self.features, self.prior, self.warmup, self.done = features, prior, warmup, 0
        self.step = torch.full(prior.batch_shape[1:], 0.3, dtype=torch.float64)

    def __call__(self, effects: Tensor, tables: Tensor) -> Tensor:
        features, totals = self.features, tables.sum(1, keepdim=True)
        offsets = draw_gamma(totals).log() - (features @ effects).logsumexp(1, keepdim=True)
        seen, adapting = features.T @ tables, self.done < self.warmup
        if not self.done or (adapting and not self.done % RESCALED_EVERY):
            self.scales = self._scales(totals * (features @ effects).softmax(1))
        self.done += 1

        def log_density(value: Tensor) -> tuple[Tensor, Tensor]:
            """Each class's, and the gradient in the scaled coordinates."""
            rates = torch.addmm(offsets, features, value).exp_()
            with torch.enable_grad():
                of_prior = _log_prior(self.prior, free := value.detach().requires_grad_())
                [slope] = torch.autograd.grad(of_prior.sum() + 0 * free.sum(), free)
            total = (seen * value + of_prior.detach()).sum(0) - rates.sum(0)
            return total, torch.einsum("kpq,pk->qk", self.scales, seen - features.T @ rates + slope)

        step, momentum = self.step * (0.5 + torch.rand_like(self.step)), torch.randn_like(effects)
        (density, slope), moved = log_density(effects), effects
        before = density - momentum.square().sum(0) / 2
        for _ in range(LEAPFROG_STEPS):
            momentum = momentum + step / 2 * slope
            moved = moved + step * torch.einsum("kpq,qk->pk", self.scales, momentum)
            density, slope = log_density(moved)
            momentum = momentum + step / 2 * slope
        chance = (density - momentum.square().sum(0) / 2 - before).exp().nan_to_num(0).clamp(max=1)
        if adapting:
            self.step = (self.step * ((chance - ACCEPTANCE) / 4).exp()).clamp(max=0.5)
        effects = torch.where(torch.rand_like(chance) < chance, moved, effects)
        # What all the classes have in common leaves the softmax as it is, so only the prior has it.
        shift = _slice(
            lambda by: _log_prior(self.prior, effects + by[:, None]).sum(1),
            torch.zeros_like(effects[:, 0]),
            2.0,
        )
        return effects + shift[:, None]

    def _scales(self, rates: Tensor) -> Tensor:
        """For each class, a root of the posterior's covariance by Laplace's approximation."""
        spreads = self.prior.sample((100,)).double().std(0).clamp(min=1e-6)
        curvatures = [
            (self.features.T * own) @ self.features + spread.pow(-2).diag()
            for own, spread in zip(rates.T, spreads.T, strict=True)
        ]
        return torch.linalg.cholesky(torch.stack(curvatures)).inverse().mT  # type: ignore[no-any-return]


def _log_prior(prior: Any, value: Tensor) -> Tensor:
    inside, any_allowed = (
        prior.support.check(value),
        biject_to(prior.support)(torch.zeros_like(value)),
    )
    return torch.where(inside, prior.log_prob(torch.where(inside, value, any_allowed)), -math.inf)


def _positive(likelihood: Callable[[Tensor], Tensor], prior: Any, value: Tensor) -> Tensor:
    """One step for a concentration, on its logarithm."""

    def log_density(log: Tensor) -> Tensor:
        return likelihood(log.exp()) + _log_prior(prior, log.exp()) + log

    # Much data pins it down and little does not, so narrow and wide slices take turns.
    return _slice(log_density, value.log(), 0.3 if torch.rand(()) < 0.6 else 4.0).exp()


def _slice(log_density: Callable[[Tensor], Tensor], value: Tensor, width: float) -> Tensor:
    """Neal's slice sampler, without stepping out, for entries that are independent."""
    level = log_density(value) + torch.rand_like(value).log()
    low = value - width * torch.rand_like(value)
    high, found, pending = low + width, value, torch.ones_like(value, dtype=torch.bool)
    for _ in range(MOST_SHRINKINGS):
        trial = torch.lerp(low, high, torch.rand_like(value))
        inside = log_density(trial) >= level
        found, pending = torch.where(pending & inside, trial, found), pending & ~inside
        if not pending.any():
            break
        low, high = torch.where(trial < value, trial, low), torch.where(trial < value, high, trial)
    return found
