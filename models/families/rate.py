"""The rate of a Poisson or exponential variable, with a Gamma prior."""

from dataclasses import dataclass, replace

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pgmm.models.families.base import LEAST_PSEUDO_COUNT, Family, Parameters
from pgmm.models.families.draws import draw_gamma


@dataclass(frozen=True, eq=False)
class Rate(Family):
    """A rate with a Gamma prior. The statistics are (events, exposure)."""

    pseudo_counts: Tensor

    def sample(self) -> Parameters:
        events, exposure = self.pseudo_counts
        return {self.name: pyro.sample(self.name, dist.Gamma(events + 1, exposure).to_event())}

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        events, exposure = self.pseudo_counts + (0 if statistics is None else statistics)
        return {self.name: events.clamp(min=LEAST_PSEUDO_COUNT) / exposure}

    def draw(self, statistics: Tensor) -> Parameters:
        """Draw the rate from its posterior, given the events and the exposure."""
        events, exposure = self.pseudo_counts + statistics
        return {self.name: draw_gamma(events + 1) / exposure}

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        (events, exposure), rate = statistics, parameters[self.name]
        return (events * rate.log() - exposure * rate).sum()  # type: ignore[no-any-return]

    def under(self, site: str, prior: Distribution) -> Family | None:
        if type(prior) in (dist.Exponential, torch.distributions.Exponential):
            prior = dist.Gamma(1.0, prior.rate)  # type: ignore[attr-defined]
        if type(prior) not in (dist.Gamma, torch.distributions.Gamma):
            return None
        assert isinstance(prior, torch.distributions.Gamma)
        counts = prior.concentration.double() - 1, prior.rate.double()
        shape = self.pseudo_counts.shape[1:]
        return replace(self, pseudo_counts=torch.stack([each.expand(shape) for each in counts]))
