"""Dense features as a grid of unit vectors, each with how much it stands out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Box, Features

SHARPNESS, SPREADINGS = 10, 3  # attention picks a few patches; like tokens pass it on to the rest
LEAST_AND_MOST = 0.05, 0.98  # the quantiles of a photo's salience that become 0 and 1


def unit(vectors: Array) -> Array:
    """The vectors scaled to length one along the last axis. A zero vector stays zero."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9))


@dataclass(frozen=True, eq=False)
class TokenGrid:
    """One photo's tokens, row after row.

    Attributes:
        directions: unit vectors in half precision. A cell without a token has zeros.
        salience: from 0 to 1.
        shape: rows and columns.
        frame, size: as in ``Features``.
    """

    directions: Array
    salience: Array
    shape: tuple[int, int]
    frame: Box
    size: tuple[int, int]

    @classmethod
    def of(cls, photo: Features, origin: Array, salient: bool = True) -> "TokenGrid":
        """Lay the features out on cells as wide as their radii. Directions are from ``origin``.

        Unless it is to be ``salient``, no token stands out, and none is passed over.
        """
        if photo.descriptor.shape[1] != len(origin):
            raise InputError(
                f"expected descriptors of {len(origin)} numbers, got {photo.descriptor.shape[1]}; "
                "use the extractor that the model was learnt with"
            )
        corner, sides = np.array(photo.frame[:2]), np.subtract(photo.frame[2:], photo.frame[:2])
        side = float(np.median(photo.radius)) if len(photo) else sides.max()
        cells = np.rint(sides / side).clip(1, max(len(photo), 1)).astype(int)
        x, y = ((photo.position - corner) / sides * cells).astype(int).clip(0, cells - 1).T
        directions = np.zeros((cells.prod(), len(origin)), np.float16)
        salience = np.zeros(cells.prod(), np.float32)
        if len(photo):
            tokens, cell = photo.descriptor.astype(np.float32), y * cells[0] + x
            directions[cell] = unit(tokens - origin.astype(np.float32))
            salience[cell] = _spread(unit(tokens), photo.salience) if salient else 0.5
        return cls(directions, salience, (int(cells[1]), int(cells[0])), photo.frame, photo.size)

    def __len__(self) -> int:
        return len(self.salience)

    def looks(self, tokens: Array | slice = slice(None)) -> Array:
        """Some tokens' directions, in single precision."""
        return self.directions[tokens].astype(np.float32)

    @cached_property
    def cell(self) -> Array:
        """A cell's width and height in pixels."""
        return np.asarray(np.subtract(self.frame[2:], self.frame[:2]) / self.shape[::-1])

    def places(self, tokens: Array) -> Array:
        """The centres of some tokens, in pixels."""
        row, column = np.divmod(tokens, self.shape[1])
        return np.asarray(self.frame[:2] + (np.column_stack([column, row]) + 0.5) * self.cell)

    def marked(self, tokens: Array) -> Array:
        """``(rows, columns)``: true at some tokens."""
        return np.isin(np.arange(len(self)), tokens).reshape(self.shape)

    def pieces(self, marked: Array) -> list[Array]:
        """The marked tokens, in groups that join along the sides of cells."""
        labels, count = ndimage.label(marked.reshape(self.shape))
        return [np.flatnonzero(labels == number) for number in range(1, count + 1)]


def _spread(tokens: Array, salience: Array | None) -> Array:
    if salience is None:  # the most salient come first, and attention falls about so with rank
        salience = np.linspace(1, 0, len(tokens)) ** 3
    alike, spread = softmax(SHARPNESS * tokens @ tokens.T, 1), salience.astype(np.float32)
    for _ in range(SPREADINGS):
        spread = alike @ spread
    least, most = np.quantile(spread, LEAST_AND_MOST)
    return np.asarray(((spread - least) / max(most - least, 1e-9)).clip(0, 1))
