"""The appearance of the object's nodes, P(A | y, ω^A) of section V-D."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import pyro.distributions as dist
import torch
from pyro.ops.provenance import get_provenance
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.models.families.base import Parameters
from pgmm.models.families.gaussians import (
    Gaussians,
    gaussian_log_densities,
    gaussian_log_density,
    whiten,
)
from pgmm.models.families.quadratic import LEAST_WEIGHT, moments
from pgmm.models.grammar.scenes import Parts
from pgmm.models.protocol import offers


class _Usual(float):
    """A default, as against the same number given by the user."""


@dataclass(frozen=True, kw_only=True)
class Appearance(ABC):
    """A distribution with a mean and a full precision matrix for each node.

    A subclass gives :meth:`standard`, and its M-step is taken by gradients.

    Attributes:
        dimensions: the size of a PCA basis that is fitted to the user's photos. The built-in
            background brings a basis of its own.
        mean_strength: how many observations the prior on a mean is worth.
        covariance_strength: the same for a covariance.
        variance_floor: added to the variances within visual words, which that prior is centred on.
        signed: whether a dark shape on a light ground differs from the reverse. An object's
            outline is either, as its backdrop happens to be, so by default they are pooled.

    With DINOv2, nodes keep one covariance unless ``covariance_strength`` is given.
    """

    dimensions: int = 40
    mean_strength: float = 1.0
    covariance_strength: float = _Usual(50.0)
    variance_floor: float = 1e-3
    signed: bool = False

    def __post_init__(self) -> None:
        strengths = self.mean_strength, self.covariance_strength
        if not (all(0 < each < math.inf for each in strengths) and self.variance_floor >= 0):
            raise InputError(
                f"the strengths must be finite and above 0, and variance_floor 0 or more, in {self}"
            )

    def like(self, usual: "Appearance") -> Self:
        """With the other's values for the arguments that were left out."""
        left = (f.name for f in fields(self) if isinstance(getattr(self, f.name), _Usual))
        return replace(self, **{name: getattr(usual, name) for name in left})

    @abstractmethod
    def standard(self, dimensions: int) -> dist.TorchDistribution:
        """The distribution of a vector whose mean is zero and whose precision is the identity."""

    def log_density(self, values: Tensor, mean: Tensor, root: Tensor) -> Tensor:
        """Broadcast log densities, where ``root`` is the lower Cholesky factor of the precision."""
        whitened, log_volume = whiten(values, mean, root)
        standard = self.standard(mean.shape[-1])
        log_prob = standard.log_prob(whitened)
        return (log_prob if standard.event_shape else log_prob.sum(-1)) + log_volume

    def gaussian(self) -> "GaussianAppearance":
        """The conjugate family with the same priors, under which a structure grows."""
        return GaussianAppearance(
            dimensions=self.dimensions,
            mean_strength=self.mean_strength,
            covariance_strength=self.covariance_strength,
            variance_floor=self.variance_floor,
            signed=self.signed,
        )

    def family(self, nodes: int, covariance: Tensor) -> Gaussians:
        """The parameters of ``nodes`` nodes, whose covariances shrink towards ``covariance``."""
        return LocationScale(*self._priors(nodes, covariance), self)

    def _priors(self, nodes: int, covariance: Tensor) -> tuple[str, Tensor, Tensor, float, float]:
        return (
            "appearance",
            covariance.new_zeros(nodes, len(covariance)),
            covariance.expand(nodes, -1, -1),
            self.mean_strength,
            self.covariance_strength,
        )


@dataclass(frozen=True, kw_only=True)
class GaussianAppearance(Appearance):
    """A Gaussian for each node (equation 13), with an exact M-step. See ``Appearance``."""

    def standard(self, dimensions: int) -> dist.TorchDistribution:
        return dist.Normal(0.0, 1.0)

    def log_density(self, values: Tensor, mean: Tensor, root: Tensor) -> Tensor:
        return gaussian_log_density(values, mean, root)

    def _log_densities(self, table: Tensor, index: Tensor, mean: Tensor, root: Tensor) -> Tensor:
        return gaussian_log_densities(table, index, mean, root)

    def gaussian(self) -> "GaussianAppearance":
        return self

    def family(self, nodes: int, covariance: Tensor) -> Gaussians:
        return Gaussians(*self._priors(nodes, covariance))


@dataclass(frozen=True, kw_only=True)
class StudentTAppearance(Appearance):
    """A multivariate Student-t for each node, which a few odd matches do not drag away.

    Attributes:
        freedom: the degrees of freedom ν. Fewer give heavier tails.
    """

    freedom: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.freedom < math.inf:
            raise InputError(f"freedom must be a number above 0, not {self.freedom}")

    def standard(self, dimensions: int) -> dist.TorchDistribution:
        identity = torch.eye(dimensions, dtype=torch.float64)
        return _StandardT(self.freedom, identity[0] * 0, identity, validate_args=False)  # type: ignore[no-untyped-call]


class _StandardT(dist.MultivariateStudentT):
    """Without the triangular solve for each value, which an identity scale does not need."""

    def log_prob(self, value: Tensor) -> Tensor:
        freedom, size = float(self.df), value.shape[-1]
        constant = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2)
        constant -= size * math.log(freedom * math.pi) / 2
        return constant - (freedom + size) / 2 * (value.square().sum(-1) / freedom).log1p()


@dataclass(frozen=True, eq=False)
class LocationScale(Gaussians):
    """The parameters of any ``Appearance``. The statistics are its examples, each as (w, x)."""

    appearance: Appearance

    exact: ClassVar[bool] = False

    def statistics(self, values: Tensor, weights: Tensor) -> Tensor:
        weights, kept = weights.topk(int((weights > LEAST_WEIGHT).sum(1).max()))
        return torch.cat([weights[..., None], values.take_along_dim(kept[..., None], 1)], -1)

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], 1)

    def moments(self, statistics: Tensor) -> Tensor:
        return moments(statistics[..., 1:], statistics[..., 0])

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        mean, precision = self.unpack(parameters)
        root = torch.linalg.cholesky(precision)
        density = self.appearance.log_density(statistics[..., 1:], mean[:, None], root[:, None])
        return (statistics[..., 0] * density).sum()

    def distribution(self, parameters: Parameters, row: int | Tensor) -> dist.TorchDistribution:
        mean, precision = self.unpack(parameters)
        return _Placed(self.appearance, mean[row], torch.linalg.cholesky(precision[row]))


class _Placed(dist.TorchDistribution):
    """An appearance's standard distribution, moved and stretched."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.real_vector

    def __init__(self, appearance: Appearance, centre: Tensor, root: Tensor) -> None:
        self.appearance, self.centre, self.root = appearance, centre, root
        super().__init__(torch.Size(), centre.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.appearance.log_density(value, self.centre, self.root)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        standard = self.appearance.standard(len(self.centre))
        if not standard.event_shape:
            standard = standard.expand(self.event_shape)
        return self.centre + standard.sample(sample_shape).double() @ self.root.inverse()


class AppearanceRatio:
    """The log ratio of a node's appearance density to the background's."""

    def __init__(self, appearance: Appearance, mean: Tensor, precision: Tensor) -> None:
        self.appearance, self.mean, self.root = appearance, mean, torch.linalg.cholesky(precision)

    def __call__(self, part: Parts, precision: torch.dtype = torch.float64) -> Tensor:
        if (density := self._compiled(part, precision)) is None:
            values = part.appearance, self.mean[part.row], self.root[part.row]
            density = self.appearance.log_density(*(value.to(precision) for value in values))
        return density - part.appearance_background

    def estimate(self, part: Parts) -> Tensor:
        """The same in single precision, which is enough to choose candidates."""
        return self(part, torch.float32)

    def _compiled(self, part: Parts, precision: torch.dtype) -> Tensor | None:
        """For Gaussians without gradients, where the nodes have an axis of their own."""
        table, rank = part.scenes.appearance, max(part.image.dim(), part.feature.dim())
        axes = [axis for axis in range(-part.row.dim(), 0) if part.row.shape[axis] > 1]
        plain = all(
            not get_provenance(each)
            and each.is_cpu
            and not (each.requires_grad and torch.is_grad_enabled())
            for each in (table, self.mean, self.root)
        )
        appearance: Any = self.appearance
        if not (plain and offers(appearance.__class__, "_log_densities", "log_density")):
            return None
        if len(axes) != 1 or rank < max(part.row.dim(), 2):
            return None
        index = (part.image * table.shape[1] + part.feature % table.shape[1]).movedim(axes[0], 0)
        rows, slots, other = part.row.flatten(), index.flatten(1), part.scenes.mirrored_appearance

        def densities(looks: Tensor, own: Tensor | slice) -> Tensor:
            gaussians = self.mean[rows[own]], self.root[rows[own]].to(precision)
            places = slots[own] if len(slots) > 1 else slots
            return appearance._log_densities(looks.flatten(0, 1), places, *gaussians)  # type: ignore[no-any-return]

        if part.mirrored is None or other is None:
            density = densities(table, slice(None))
        else:
            flipped = part.mirrored.flatten()
            density = torch.empty(len(rows), slots.shape[1], dtype=precision)
            density[~flipped], density[flipped] = (
                densities(table, ~flipped),
                densities(other, flipped),
            )
        return torch.unflatten(density, 1, index.shape[1:]).movedim(0, axes[0])
