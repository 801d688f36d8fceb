"""Gaussians, with Normal-Wishart priors and their exact MAP update (equations 27 to 30)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pgmm._runtime.work import map_tasks
from pgmm.models.families import gaussian_kernel
from pgmm.models.families.base import Family, Parameters
from pgmm.models.families.draws import draw_wishart
from pgmm.models.families.quadratic import QuadraticFamily, bordered, moments, outer
from pgmm.models.families.wishart import Wishart

DENSITIES_AT_ONCE = 4000  # for a thread


@dataclass(frozen=True, eq=False)
class Gaussians(QuadraticFamily):
    """Gaussians with Normal-Wishart priors, whose scale matrices floor the variances.

    Attributes:
        mean: the priors' means, ``(rows, d)``.
        covariance: the priors' modal covariances, ``(rows, d, d)``.
        mean_strength: how many observations the prior on a mean is worth, or ``(rows, 1)``.
        covariance_strength: the same for a covariance.
    """

    mean: Tensor
    covariance: Tensor
    mean_strength: float | Tensor
    covariance_strength: float | Tensor

    @cached_property
    def _strengths(self) -> tuple[Tensor, Tensor]:
        """Those of the means and of the covariances, each ``(rows, 1, 1)``."""
        zeros = self.mean.new_zeros(len(self.mean), 1)
        return (zeros + self.mean_strength)[..., None], (zeros + self.covariance_strength)[
            ..., None
        ]

    @cached_property
    def _precision_prior(self) -> dist.TorchDistribution:
        strength = self._strengths[1]
        scale = torch.linalg.cholesky(symmetric_inverse(self.covariance * strength))
        freedom = strength.flatten() + self.mean.shape[1]
        return Wishart(freedom, scale_tril=scale).to_event(1)  # type: ignore[no-any-return]

    def sample(self) -> Parameters:
        precision = pyro.sample(f"{self.name}.precision", self._precision_prior)
        prior = dist.MultivariateNormal(self.mean, precision_matrix=self._strengths[0] * precision)
        mean = pyro.sample(f"{self.name}.mean", prior.to_event(1))
        return self.pack(mean, precision)

    def pack(self, mean: Tensor, precision: Tensor) -> Parameters:
        """Name the values by their sites."""
        return {f"{self.name}.mean": mean, f"{self.name}.precision": precision}

    def unpack(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The means and precision matrices."""
        return parameters[f"{self.name}.mean"], parameters[f"{self.name}.precision"]

    def under(self, site: str, prior: Distribution) -> Family | None:
        kinds = dist.Wishart, torch.distributions.Wishart
        if site != f"{self.name}.precision" or type(prior) not in kinds:
            return None
        assert isinstance(prior, torch.distributions.Wishart)
        strength = float(prior.df.max()) - self.mean.shape[1]
        if strength <= 0 or prior.df.min() < prior.df.max():
            return None
        modal = (prior.precision_matrix.double() / strength).expand_as(self.covariance)
        return replace(self, covariance=modal, covariance_strength=strength)

    def after(self, parameters: Parameters, counts: Tensor) -> Self:
        mean, precision = self.unpack(parameters)
        return replace(
            self,
            mean=mean,
            covariance=symmetric_inverse(precision),
            mean_strength=self.mean_strength + counts[:, None],
            covariance_strength=self.covariance_strength + counts[:, None],
        )

    def statistics(self, values: Tensor, weights: Tensor) -> Tensor:
        """Sufficient statistics of ``(rows, items, d)`` values with ``(rows, items)`` weights."""
        return moments(values, weights)

    def moments(self, statistics: Tensor) -> Tensor:
        """Σ y yᵀ, from the statistics."""
        return statistics

    def _mode(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        count, (of_mean, of_covariance) = statistics[:, :1, 0], self._strengths
        weight = count + self.mean_strength
        mean = (statistics[:, 0, 1:] + self.mean_strength * self.mean) / weight
        scatter = (
            statistics[:, 1:, 1:]
            + of_covariance * self.covariance
            + of_mean * outer(self.mean)
            - weight[..., None] * outer(mean)
        )
        return mean, scatter / (count[..., None] + of_covariance)

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        mean, covariance = self.mean, self.covariance
        if statistics is not None:
            mean, covariance = self._mode(self.moments(statistics))
        return self.pack(mean, symmetric_inverse(covariance))

    def draw(self, statistics: Tensor) -> Parameters:
        """Draw the parameters from their posterior, given the sufficient statistics."""
        count, (mean, covariance) = statistics[:, 0, 0], self._mode(statistics)
        strength = count + self._strengths[1].flatten()
        precision = draw_wishart(strength + mean.shape[1], covariance * strength[:, None, None])
        of_mean = precision * (count[:, None, None] + self._strengths[0])
        return self.pack(
            dist.MultivariateNormal(mean, precision_matrix=of_mean).sample(), precision
        )

    def log_occam_factors(self, statistics: Tensor) -> Tensor:
        """For each row, the log evidence less the log likelihood at the posterior mode."""
        count, dimensions = statistics[:, 0, 0], self.mean.shape[1]
        mean, covariance = self._mode(statistics)
        precision = symmetric_inverse(covariance)

        def of_precision(modal: Tensor, strength: Tensor) -> Tensor:
            """The Wishart's log density, without the terms that prior and posterior share."""
            half = (strength + dimensions) / 2
            relative = (modal * strength[:, None, None] / 2).logdet() + precision.logdet()
            spread = strength * (modal * precision).sum((1, 2)) / 2
            return half * relative - spread - torch.mvlgamma(half, dimensions)

        mean_strength, strength = (each.flatten() for each in self._strengths)
        shift = mean_strength * (outer(mean - self.mean) * precision).sum((1, 2))
        of_mean = -(dimensions * torch.log1p(count / mean_strength) + shift) / 2
        prior = of_precision(self.covariance, strength)
        return of_mean + prior - of_precision(covariance, strength + count)

    def form(self, parameters: Parameters) -> Tensor:
        return gaussian_form(*self.unpack(parameters))

    def distribution(self, parameters: Parameters, row: int | Tensor) -> dist.TorchDistribution:
        mean, precision = self.unpack(parameters)
        return dist.MultivariateNormal(mean[row], precision_matrix=precision[row])


def symmetric_inverse(matrices: Tensor) -> Tensor:
    """The inverses of positive-definite matrices."""
    return torch.cholesky_inverse(torch.linalg.cholesky(matrices))


def whiten(values: Tensor, mean: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """The residuals times ``root``, and the log determinant of that map."""
    whitened = torch.einsum("...d,...de->...e", values, root)
    whitened = whitened.sub_(torch.einsum("...d,...de->...e", mean, root))
    return whitened, root.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def gaussian_log_density(values: Tensor, mean: Tensor, root: Tensor) -> Tensor:
    """Broadcast log densities, where ``root`` is the lower Cholesky factor of the precision."""
    whitened, log_volume = whiten(values, mean, root)
    constant = log_volume - mean.shape[-1] * math.log(math.tau) / 2
    return constant - torch.linalg.vector_norm(whitened, dim=-1).square() / 2  # type: ignore[no-any-return]


def gaussian_log_densities(table: Tensor, index: Tensor, mean: Tensor, root: Tensor) -> Tensor:
    """The same for each Gaussian at its row of ``table[index]``, or all at its one row.

    It is compiled, works in the precision of ``root``, and has no gradient.
    """
    size = mean.shape[-1]
    padded = torch.nn.functional.pad(root, (0, -size % gaussian_kernel.AXES))
    distances = root.new_empty(len(root), index.shape[1])
    tensors = table, index, padded, (mean.to(root)[:, None] @ padded)[:, 0], distances
    values, rows, *own = (each.contiguous().numpy(force=True) for each in tensors)

    def task(some: slice) -> None:
        chosen = rows[some] if len(rows) > 1 else rows
        gaussian_kernel.squared_distances(values, chosen, *(each[some] for each in own))

    step = max(DENSITIES_AT_ONCE // max(index.shape[1], 1), 1) if len(rows) > 1 else len(root)
    [*map_tasks(task, [slice(first, first + step) for first in range(0, len(root), step)])]
    log_volume = root.diagonal(dim1=-2, dim2=-1).log().sum(-1, keepdim=True)
    return distances.mul_(-0.5).add_(log_volume.detach() - size * math.log(math.tau) / 2)


def gaussian_form(mean: Tensor, precision: Tensor) -> Tensor:
    """Q such that (1, x)ᵀ Q (1, x) is a Gaussian's log density."""
    pull = (precision @ mean[..., None])[..., 0]
    constant = precision.logdet() - mean.shape[-1] * math.log(math.tau) - (mean * pull).sum(-1)
    return bordered(constant / 2, pull, -(precision + precision.mT) / 4)
