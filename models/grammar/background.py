"""The background node B: what features look like when they belong to no object."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.features.attributed import Features
from pgmm.features.pca import Basis
from pgmm.models.families.gaussians import gaussian_log_densities
from pgmm.models.grammar.scenes import Scenes, as_double

FEATURES_PER_COMPONENT = 1000
FEATURES_PER_COMPONENT_AT_MOST = 2500
VARIANCE_FLOOR = 0.02
OWN_SHARE, OWN_COMPONENTS = 0.1, 6
AT_ONCE = 4  # photos


@dataclass(frozen=True, eq=False)
class MixtureOfGaussians:
    """A mixture of Gaussians. ``root`` holds the lower Cholesky factors of their precisions."""

    weight: Tensor
    mean: Tensor
    root: Tensor

    @classmethod
    def fit(
        cls, values: Array, components: int, seed: int, floor: float = 0.0
    ) -> "MixtureOfGaussians":
        """Fit as many components, up to ``components``, as the data can bear."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        order = np.random.default_rng(seed).permutation(len(values))
        values = values[order[: components * FEATURES_PER_COMPONENT_AT_MOST]]
        components = int(np.clip(len(values) // FEATURES_PER_COMPONENT, 1, components))
        mixture = GaussianMixture(
            components, reg_covar=max(floor, VARIANCE_FLOOR), max_iter=15, random_state=seed
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # later steps gain next to nothing
            mixture.fit(values)
        root = torch.linalg.cholesky(as_double(mixture.precisions_))
        return cls(as_double(mixture.weights_), as_double(mixture.means_), root)

    def log_prob(self, values: Tensor) -> Tensor:
        """Log densities of ``(items, dimensions)`` values, without a gradient."""
        every = torch.arange(len(values))[None]
        densities = gaussian_log_densities(values, every, self.mean, self.root)
        return densities.add_(self.weight.log()[:, None]).logsumexp(0)

    def distribution(self) -> dist.TorchDistribution:
        """The density as a Pyro distribution, to draw from."""
        parts = dist.MultivariateNormal(self.mean, precision_matrix=self.root @ self.root.mT)
        return dist.MixtureSameFamily(dist.Categorical(self.weight), parts)  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class UniformBox:
    """The paper's uniform density, over the range of the training features.

    It keeps its value outside that range, so that an unusual feature cannot score infinitely.
    """

    low: Tensor
    high: Tensor

    def log_prob(self, values: Tensor) -> Tensor:
        """Log densities of ``(items, dimensions)`` values."""
        return -(self.high - self.low).log().sum().expand(len(values))

    def distribution(self) -> dist.TorchDistribution:
        """The density as a Pyro distribution, to draw from."""
        return dist.Uniform(self.low, self.high).to_event(1)  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class NoSize:
    """For features whose sizes say nothing, and so have no density. They are drawn at ``usual``."""

    usual: Tensor

    def log_prob(self, values: Tensor) -> Tensor:
        """A log density of zero for each value."""
        return values.new_zeros(len(values))

    def distribution(self) -> dist.TorchDistribution:
        """A point mass at the usual size, to draw from."""
        return dist.Delta(self.usual, event_dim=1)


@dataclass(frozen=True, eq=False)
class Background:
    """The appearance space, and the densities of clutter. Positions and angles are uniform.

    Attributes:
        mirror: what descriptors become in a mirror. It is the extractor's, and is not stored.
    """

    basis: Basis
    appearance: MixtureOfGaussians | UniformBox
    size: MixtureOfGaussians | NoSize
    mirror: Callable[[Array], Any] | None = field(default=None, metadata={"stored": False})

    @classmethod
    def fit(
        cls,
        photos: Sequence[Features],
        dimensions: int,
        *,
        uniform: bool = False,
        sized: bool = True,
        variance_floor: float = 0.0,
        components: int = 32,
        seed: int = 0,
        opposite: Array | None = None,
    ) -> "Background":
        """Fit the PCA basis and both densities to all the features of ``photos``.

        Give the nodes' ``variance_floor``: a node that is broader than the background outscores it
        on every unfamiliar feature.
        """
        descriptors = np.concatenate([photo.descriptor for photo in photos])
        basis = Basis.fit(descriptors, dimensions, opposite)
        values = basis.project(descriptors)
        appearance = (
            UniformBox(as_double(values.min(0)), as_double(values.max(0)))
            if uniform
            else MixtureOfGaussians.fit(values, components, seed, variance_floor)
        )
        sizes = np.concatenate([np.log(photo.radius / photo.unit) for photo in photos])
        size = (
            MixtureOfGaussians.fit(sizes[:, None], 4, seed)
            if sized
            else NoSize(as_double([sizes.mean()]))
        )
        return cls(basis, appearance, size)

    @classmethod
    def plain(cls, dimensions: int) -> "Background":
        """Standard normal descriptors, and radii of about a thirtieth of the frame."""
        one, identity = as_double([1.0]), np.eye(dimensions)
        return cls(
            Basis(np.zeros(dimensions), identity),
            MixtureOfGaussians(
                one, as_double(np.zeros((1, dimensions))), as_double(identity[None])
            ),
            MixtureOfGaussians(one, -3.4 * one[None], 2.5 * one[None, None]),
        )

    def blended(
        self,
        photos: Sequence[Features],
        seed: int,
        variance_floor: float = 0.0,
    ) -> "Background":
        """With a small share of its appearance density fitted to the training photos.

        Without it, a texture that is merely commoner there than in the background, such as level
        edges in photos of aircraft, outscores the object's real parts.
        """
        assert isinstance(self.appearance, MixtureOfGaussians)
        descriptors, random = (
            np.concatenate([p.descriptor for p in photos]),
            np.random.default_rng(seed),
        )
        some = random.permutation(len(descriptors))[
            : OWN_COMPONENTS * FEATURES_PER_COMPONENT_AT_MOST
        ]
        values = self.basis.project(descriptors[some]).astype(np.float32)
        base, own = (
            self.appearance,
            MixtureOfGaussians.fit(values, OWN_COMPONENTS, seed, variance_floor),
        )
        weight = torch.cat([(1 - OWN_SHARE) * base.weight, OWN_SHARE * own.weight])
        mean, root = torch.cat([base.mean, own.mean]), torch.cat([base.root, own.root])
        return replace(self, appearance=MixtureOfGaussians(weight, mean, root))

    def encode(self, photos: Sequence[Features]) -> Scenes:
        """Put features into the model's units and appearance space, as one padded batch."""
        count = torch.tensor([len(photo) for photo in photos])
        shape = len(photos), max(int(count.max()), 1)
        zeros = partial(torch.zeros, *shape, dtype=torch.float64)
        position, looks = zeros(dtype=torch.complex128), zeros(self.basis.axes.shape[1])
        scenes = Scenes(count, position, zeros(), zeros(), looks, zeros(), zeros())
        if self.mirror:
            flipped = torch.zeros_like(looks)
            scenes = replace(scenes, mirrored_appearance=flipped, mirrored_background=zeros())

        def fill(some: slice) -> None:
            own, rows = photos[some], scenes[some]
            position, log_size, angle, appearance = (
                as_double(np.concatenate(arrays))
                for arrays in (
                    [(photo.position - photo.centre) / photo.unit for photo in own],
                    [np.log(photo.radius / photo.unit) for photo in own],
                    [photo.angle for photo in own],
                    [self.basis.project(photo.descriptor) for photo in own],
                )
            )
            real = rows.real.nonzero(as_tuple=True)
            rows.position[real], rows.log_size[real] = torch.complex(*position.T), log_size
            rows.angle[real], rows.appearance[real] = angle, appearance
            rows.appearance_background[real] = self.appearance.log_prob(appearance)
            rows.size_background[real] = self.size.log_prob(log_size[:, None])
            if self.mirror:
                assert rows.mirrored_appearance is not None
                assert rows.mirrored_background is not None
                descriptors = self.mirror(np.concatenate([photo.descriptor for photo in own]))
                rows.mirrored_appearance[real] = other = as_double(self.basis.project(descriptors))
                rows.mirrored_background[real] = self.appearance.log_prob(other)

        [*map_tasks(fill, [slice(n, n + AT_ONCE) for n in range(0, len(photos), AT_ONCE)])]
        return scenes
