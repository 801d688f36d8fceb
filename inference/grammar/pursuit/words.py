"""The appearance vocabulary (equation 31)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pgmm._runtime.work import map_tasks
from pgmm.models.families.gaussians import gaussian_log_density
from pgmm.models.families.quadratic import moments, outer
from pgmm.models.grammar.appearance import GaussianAppearance
from pgmm.models.grammar.scenes import Scenes

MOST_FEATURES = 20_000
FEATURES_PER_WORD = 10
AT_ONCE = 4000  # features


@dataclass(frozen=True, eq=False)
class Words:
    """k-means clusters of appearance, each with a Gaussian.

    Attributes:
        pooled_covariance: the covariance within words.
        word: each feature's nearest word, ``(images, features)``.
        evidence: each feature's log ratio of its word's density to the background's.
        mirrored: the same two for the photos' mirror images, if the scenes have them.
    """

    mean: Tensor
    precision: Tensor
    pooled_covariance: Tensor
    word: Tensor
    evidence: Tensor
    mirrored: tuple[Tensor, ...] = ()

    @classmethod
    def learn(
        cls, scenes: Scenes, size: int, appearance: GaussianAppearance, generator: torch.Generator
    ) -> "Words":
        """Cluster a sample of the features, and quantise them all."""
        from sklearn.cluster import KMeans, kmeans_plusplus
        from sklearn.exceptions import ConvergenceWarning

        looks = scenes.appearance[scenes.real]
        sample = looks[torch.randperm(len(looks), generator=generator)[:MOST_FEATURES]].float()
        size = max(min(size, len(sample) // FEATURES_PER_WORD), 1)
        seed = int(torch.randint(2**31, (), generator=generator))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # repeated photos leave words empty
            few = sample[: 2 * FEATURES_PER_WORD * size].numpy()
            start = kmeans_plusplus(few, size, random_state=seed)[0]
            kmeans = KMeans(size, init=start, max_iter=20).fit(sample.numpy())
        centres = torch.from_numpy(kmeans.cluster_centers_)

        def nearest(some: Tensor) -> Tensor:
            return torch.addmm(centres.square().sum(1), some.float(), centres.T, alpha=-2).argmin(1)

        def quantised(looks: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            word = torch.cat([*map_tasks(nearest, looks.split(AT_ONCE))])
            return word, word.argsort().split(word.bincount(minlength=size).tolist())

        word, members = quantised(looks)
        statistics = torch.stack(
            [*map_tasks(lambda own: moments(looks[own], looks.new_ones(len(own))), members)]
        )
        between = outer(statistics[:, 0, 1:]) / statistics[:, :1, :1].clamp(min=1)
        pooled = (statistics[:, 1:, 1:] - between).sum(0) / len(looks)
        pooled = pooled + appearance.variance_floor * torch.eye(looks.shape[1])
        family = appearance.family(size, pooled)
        mean, precision = family.unpack(family.maximise(statistics))
        root = torch.linalg.cholesky(precision)

        def described(
            looks: Tensor, background: Tensor, word: Tensor, members: Sequence[Tensor]
        ) -> tuple[Tensor, Tensor]:
            densities = map_tasks(
                lambda n: gaussian_log_density(looks[members[n]], mean[n], root[n]), range(size)
            )
            evidence = -background[scenes.real]
            evidence[torch.cat([*members])] += torch.cat([*densities])
            return padded(word, 0), padded(evidence, -torch.inf)

        def padded(values: Tensor, fill: float) -> Tensor:
            return values.new_full(scenes.real.shape, fill).masked_scatter(scenes.real, values)

        own = described(looks, scenes.appearance_background, word, members)
        if scenes.mirrored_appearance is None or scenes.mirrored_background is None:
            return cls(mean, precision, pooled, *own)
        others = scenes.mirrored_appearance[scenes.real]
        mirrored = described(others, scenes.mirrored_background, *quantised(others))
        return cls(mean, precision, pooled, *own, mirrored)

    def of_images(self, images: Tensor) -> "Words":
        """This vocabulary, with the words of only some of the photos."""
        mirrored = tuple(column[images] for column in self.mirrored)
        return replace(
            self, word=self.word[images], evidence=self.evidence[images], mirrored=mirrored
        )

    def faced(self, mirrored: Tensor) -> "Words":
        """The same as ``Scenes.faced``."""
        if not mirrored.any():
            return self
        pairs = zip(self.mirrored, (self.word, self.evidence), strict=True)
        word, evidence = (torch.where(mirrored[:, None], *pair) for pair in pairs)
        return replace(self, word=word, evidence=evidence, mirrored=())
