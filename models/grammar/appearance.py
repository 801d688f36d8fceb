"""The appearance of the object's nodes, P(A | y, ω^A) of section V-D."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pgmm.models.conjugate import Gaussians, gaussian_log_density
from pgmm.models.grammar.scenes import Parts


@dataclass(frozen=True, kw_only=True)
class GaussianAppearance:
    """A Gaussian with a full covariance for each node (equation 13).

    Attributes:
        dimensions: the size of a PCA basis that is fitted to the user's photos. The built-in
            background brings a basis of its own.
        mean_strength: how many observations the prior on a mean is worth.
        covariance_strength: the same for a covariance.
    """

    dimensions: int = 40
    mean_strength: float = 1.0
    covariance_strength: float = 50.0

    def family(self, nodes: int, covariance: Tensor) -> Gaussians:
        """The parameters of ``nodes`` nodes, whose covariances shrink towards ``covariance``."""
        return Gaussians(
            "appearance",
            covariance.new_zeros(nodes, len(covariance)),
            covariance.expand(nodes, -1, -1),
            self.mean_strength,
            self.covariance_strength,
        )


class AppearanceRatio:
    """The log ratio of a node's appearance density to the background's."""

    def __init__(self, mean: Tensor, precision: Tensor) -> None:
        self.mean, self.root = mean, torch.linalg.cholesky(precision)

    def __call__(self, part: Parts) -> Tensor:
        density = gaussian_log_density(part.appearance, self.mean[part.row], self.root[part.row])
        return density - part.gather(part.scenes.appearance_background)

    def estimate(self, part: Parts) -> Tensor:
        """The same in single precision, which is enough to choose candidates."""
        values = part.appearance, self.mean[part.row], self.root[part.row]
        density = gaussian_log_density(*(value.float() for value in values))
        return density - part.gather(part.scenes.appearance_background)
