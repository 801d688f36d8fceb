"""The probabilities of a categorical variable, with a Dirichlet prior."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pgmm._runtime.elementwise import elementwise, normalised
from pgmm.models.families.base import LEAST_PSEUDO_COUNT, Family, Parameters
from pgmm.models.families.draws import draw_dirichlet


class EvenDirichlet(dist.Dirichlet):
    """A Dirichlet whose concentrations are all equal, so its normaliser is one number."""

    def log_prob(self, value: Tensor) -> Tensor:
        slope, constant = self.coefficients
        logs = value.log().sum(-1) if slope else value.new_zeros(value.shape[:-1])
        return logs.double() * slope + constant

    @cached_property
    def coefficients(self) -> tuple[float, float]:
        """The log density is the first times Σ log value, plus the second."""
        size, each = self.event_shape[0], float(self.concentration[(0,) * self.concentration.dim()])
        return each - 1, math.lgamma(size * each) - size * math.lgamma(each)


class SharedDirichlet(dist.Dirichlet):
    """Dirichlets that all have the first one's concentrations, and so one normaliser."""

    def log_prob(self, value: Tensor) -> Tensor:
        shared = self.concentration[(0,) * len(self.batch_shape)]
        constant = shared.sum().lgamma() - shared.lgamma().sum()
        logs = value.clamp(min=torch.finfo(value.dtype).tiny).log()
        return (logs @ (shared - 1).to(value)).double() + constant


@lru_cache(maxsize=64)
def _even_prior(shape: tuple[int, ...], pseudo_count: float) -> dist.TorchDistribution:
    each = torch.tensor(1 + pseudo_count, dtype=torch.float64)
    return EvenDirichlet(each.expand(shape), validate_args=False).to_event()  # type: ignore[no-any-return, no-untyped-call]


@dataclass(frozen=True, eq=False)
class Proportions(Family):
    """Probabilities that sum to one along the last axis. The statistics are counts.

    Attributes:
        pseudo_counts: η of the prior Dirichlet(1 + η): a number, or a tensor that broadcasts.
    """

    shape: tuple[int, ...]
    pseudo_counts: float | Tensor

    def sample(self) -> Parameters:
        counts = self.pseudo_counts
        if not isinstance(counts, Tensor):
            return {self.name: pyro.sample(self.name, _even_prior(self.shape, counts))}
        kind = SharedDirichlet if counts.dim() == 1 else dist.Dirichlet
        prior = kind((counts + 1).expand(self.shape), validate_args=False)
        return {self.name: pyro.sample(self.name, dist.Independent(prior, len(self.shape) - 1))}

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        counts = torch.zeros(self.shape, dtype=torch.float64) if statistics is None else statistics
        if isinstance(self.pseudo_counts, Tensor):
            counts = (counts + self.pseudo_counts.to(counts)).clamp_(min=LEAST_PSEUDO_COUNT)
        else:
            counts = elementwise(torch.add, counts, max(self.pseudo_counts, LEAST_PSEUDO_COUNT))
        return {self.name: normalised(counts)}

    def draw(self, statistics: Tensor) -> Parameters:
        """Draw the proportions from their posterior, given the counts."""
        return {self.name: draw_dirichlet(statistics.clamp(min=0) + (self.pseudo_counts + 1))}

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        return (statistics * parameters[self.name].log()).sum()

    def after(self, parameters: Parameters, counts: Tensor) -> Family:
        usual = torch.zeros(self.shape, dtype=torch.float64) + self.pseudo_counts
        total = (counts + usual.sum(-1))[..., None]
        shares = parameters[self.name]
        return replace(self, pseudo_counts=torch.where(shares > 0, total * shares, usual))

    def under(self, site: str, prior: Distribution) -> Family | None:
        if type(prior) not in (dist.Dirichlet, torch.distributions.Dirichlet):
            return None
        assert isinstance(prior, torch.distributions.Dirichlet)
        return replace(self, pseudo_counts=prior.concentration.double() - 1)
