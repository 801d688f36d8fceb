"""A region of tokens that have one owner, and its blobs, which are the grammar's features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from skimage.measure import label

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Features
from pgmm.features.extractors.views import selected
from pgmm.features.token_grid import TokenGrid, unit

WHOLE = 30  # tokens: a smaller region counts as that share of an observation
OWN_MEAN = 0.8  # how much of its object's mean look a token is taken to share


@dataclass(frozen=True, eq=False)
class Region:
    """Some tokens of one photo and one owner, in rising order.

    Attributes:
        odds: for every token of the photo, the log odds of this category against the background.
        anchor: the kind that it is known to be of, if any.
        core: if it is known to be one object, as in a labelled box, the tokens at its middle.
    """

    grid: TokenGrid
    category: int
    tokens: Array
    odds: Array
    anchor: int = -1
    core: Array | None = None

    @cached_property
    def look(self) -> Array:
        """The mean direction."""
        return unit(self.grid.looks(self.tokens).mean(0))

    @property
    def log_odds(self) -> float:
        """How it rates as a proposal: its tokens' total log odds, on a scale of ``WHOLE``."""
        return float(np.log(max(self.odds[self.tokens].sum(), 1e-3) / WHOLE))

    def as_category(self, category: int) -> "Region":
        """The same tokens with another owner."""
        return replace(self, category=category)

    def departures(self) -> Array:
        """How each token differs from the region's mean, as a unit vector."""
        looks = self.grid.looks(self.tokens)
        return unit(looks - OWN_MEAN * looks.mean(0))


class Blobs(NamedTuple):
    """A region in pieces that are each on one part.

    Attributes:
        members: each blob's tokens.
        features: a disc of its area, whose descriptor is 1 at its part and 0 at the others.
    """

    region: Region
    members: list[Array]
    features: Features

    @classmethod
    def of(cls, region: Region, logits: Array) -> "Blobs":
        """From each token's log weight on each part. A blob lies where it is most like its part."""
        grid, parts = region.grid, np.zeros(region.grid.shape, int)
        parts.flat[region.tokens] = logits.argmax(1) + 1
        blob = label(parts, connectivity=1).flat[region.tokens]
        inside = blob == np.unique(blob)[:, None]
        position = softmax(np.where(inside, logits.max(1), -np.inf), 1) @ grid.places(region.tokens)
        radius = np.sqrt(inside.sum(1) * grid.cell.prod() / np.pi)
        descriptor = np.eye(logits.shape[1])[logits.argmax(1)[inside.argmax(1)]]
        features = Features(position, radius, 0 * radius, descriptor, grid.frame, grid.size)
        return cls(region, [region.tokens[own] for own in inside], features)

    @property
    def parts(self) -> Array:
        """The part that each is on."""
        return np.asarray(self.features.descriptor.argmax(1))

    def largest(self) -> Array:
        """Each part's largest blob, or -1."""
        sizes = self.features.radius * np.eye(self.features.descriptor.shape[1])[:, self.parts]
        return np.where(sizes.any(1), sizes.argmax(1), -1)

    def cut(self) -> Array:
        """Which ones reach the frame's edge, and so may go on beyond it."""
        inside = np.zeros(self.region.grid.shape, bool)
        inside[1:-1, 1:-1] = True
        return np.array([not inside.flat[own].all() for own in self.members])

    def without(self, taken: Array) -> "Blobs":
        """The others."""
        return self.only(np.setdiff1d(np.arange(len(self.members)), taken))

    def only(self, kept: Array) -> "Blobs":
        """Some of them. A -1 is none."""
        kept = kept[kept >= 0]
        return Blobs(self.region, [self.members[n] for n in kept], selected(self.features, kept))
