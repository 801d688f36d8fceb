"""The background node B: what features look like when they belong to no object."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyro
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
OWN_SHARE, OWN_COMPONENTS, PHOTOS_PER_COMPONENT = 0.1, 6, 40
CONCENTRATIONS, CONCENTRATION_PHOTOS = (1, 1e5), 40  # where α is sought, and on how many
STEPS = 3
AT_ONCE = 4  # photos


@dataclass(frozen=True, eq=False)
class MixtureOfGaussians:
    """A mixture of Gaussians.

    Attributes:
        root: the lower Cholesky factors of their precisions.
        concentration: if it holds a number α, each photo has weights θ ~ Dirichlet(α weight).
    """

    weight: Tensor
    mean: Tensor
    root: Tensor
    concentration: Tensor = field(default_factory=lambda: as_double([]))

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
        return self._by_component(values).add_(self.weight.log()[:, None]).logsumexp(0)

    def log_prob_in_photos(self, values: Tensor, counts: Sequence[int]) -> Tensor:
        """The same for the features of photos in turn, each given the others of its photo."""
        if not len(self.concentration):
            return self.log_prob(values)
        densities = self._by_component(values)
        highest, prior = densities.amax(0), (self.concentration * self.weight).numpy()
        photos = densities.sub_(highest).exp_().split([*counts], 1)
        return highest + as_double(np.hstack([_predicted(own.numpy(), prior) for own in photos]))

    def with_concentration(self, pairs: Sequence[Sequence[Tensor]]) -> "MixtureOfGaussians":
        """With the α under which one half of each photo's features best predicts the other."""
        from scipy.optimize import minimize_scalar

        halves = [[self._by_component(own).softmax(0).numpy() for own in pair] for pair in pairs]

        def loss(log_alpha: float) -> float:
            prior, total = np.exp(log_alpha) * self.weight.numpy(), 0.0
            for seen, unseen in halves:
                counts = _counts(seen, prior)[0]
                total -= np.log(counts @ unseen / counts.sum()).sum()
            return total

        best = minimize_scalar(loss, bounds=np.log(CONCENTRATIONS), options={"xatol": 0.05})
        return replace(self, concentration=as_double([best.x]).exp())

    def _by_component(self, values: Tensor) -> Tensor:
        return gaussian_log_densities(values, torch.arange(len(values))[None], self.mean, self.root)

    def of_one_photo(self) -> "MixtureOfGaussians":
        """With its weights θ declared in the running program, if photos have their own."""
        if not len(self.concentration):
            return self
        weight = pyro.sample("clutter_weights", dist.Dirichlet(self.concentration * self.weight))
        return MixtureOfGaussians(weight, self.mean, self.root)

    def distribution(self) -> dist.TorchDistribution:
        """The density as a Pyro distribution, to draw from."""
        parts = dist.MultivariateNormal(self.mean, precision_matrix=self.root @ self.root.mT)
        return dist.MixtureSameFamily(dist.Categorical(self.weight), parts)  # type: ignore[no-any-return]


def _counts(densities: Array, prior: Array) -> tuple[Array, Array]:
    """The Dirichlet posterior of a photo's θ, by a few steps of EM, and each feature's part in it.

    That part, like ``densities``, is ``(components, features)``.
    """
    counts = prior
    for _ in range(STEPS):
        last, counts = counts, prior + counts * (densities @ (1 / (counts @ densities)))
    return counts, last[:, None] * densities / (last @ densities)


def _predicted(densities: Array, prior: Array) -> Array:
    """The log density of each of a photo's features, with θ at its mean given the others."""
    counts, own = _counts(densities, prior)
    return np.asarray(np.log(((counts[:, None] - own) * densities).sum(0) / (counts.sum() - 1)))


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

    def log_prob_in_photos(self, values: Tensor, counts: Sequence[int]) -> Tensor:
        """The same, since every photo has this density."""
        return self.log_prob(values)

    def of_one_photo(self) -> "UniformBox":
        """Itself."""
        return self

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

    def blended(self, photos: Sequence[Features], seed: int, floor: float = 0.0) -> "Background":
        """With a few more components, which are fitted to the training photos.

        Without them, a texture that is commoner there than in the background, such as level edges
        in photos of aircraft, outscores the object's real parts. A small folder gets none, since
        they would learn its very features.
        """
        base = self.appearance
        assert isinstance(base, MixtureOfGaussians)
        if not (count := min(len(photos) // PHOTOS_PER_COMPONENT, OWN_COMPONENTS)):
            return self
        descriptors = np.concatenate([photo.descriptor for photo in photos])
        order = np.random.default_rng(seed).permutation(len(descriptors))
        values = self.basis.project(descriptors[order[: count * FEATURES_PER_COMPONENT_AT_MOST]])
        own = MixtureOfGaussians.fit(values.astype(np.float32), count, seed, floor)
        weight = torch.cat([(1 - OWN_SHARE) * base.weight, OWN_SHARE * own.weight])
        mean, root = torch.cat([base.mean, own.mean]), torch.cat([base.root, own.root])
        return replace(self, appearance=MixtureOfGaussians(weight, mean, root))

    def varying_like(self, photos: Sequence[Features]) -> "Background":
        """With clutter that differs from photo to photo as much as it does among these.

        Otherwise a photo of shelves or bricks would be full of features that are rare elsewhere,
        and would gain from any node that is a little like them.
        """
        if not isinstance(self.appearance, MixtureOfGaussians) or len(self.appearance.weight) < 2:
            return self
        pairs = [  # left and right, since neighbours overlap and would give each other away
            as_double(self.basis.project(p.descriptor[p.position[:, 0].argsort()])).tensor_split(2)
            for p in photos[:: math.ceil(len(photos) / CONCENTRATION_PHOTOS)]
        ]
        return replace(self, appearance=self.appearance.with_concentration(pairs))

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
            log_prob = partial(self.appearance.log_prob_in_photos, counts=rows.count.tolist())
            rows.position[real], rows.log_size[real] = torch.complex(*position.T), log_size
            rows.angle[real], rows.appearance[real] = angle, appearance
            rows.appearance_background[real] = log_prob(appearance)
            rows.size_background[real] = self.size.log_prob(log_size[:, None])
            if self.mirror:
                assert rows.mirrored_appearance is not None
                assert rows.mirrored_background is not None
                descriptors = self.mirror(np.concatenate([photo.descriptor for photo in own]))
                rows.mirrored_appearance[real] = other = as_double(self.basis.project(descriptors))
                rows.mirrored_background[real] = log_prob(other)

        [*map_tasks(fill, [slice(n, n + AT_ONCE) for n in range(0, len(photos), AT_ONCE)])]
        return scenes
