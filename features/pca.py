"""The principal subspace of the descriptors (paper, section III-A)."""

from dataclasses import dataclass, field

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Basis:
    """Maps descriptors to appearance vectors A_i, whose mean variance is one.

    Attributes:
        mean: ``(descriptor dimensions,)``.
        axes: orthogonal columns, ``(descriptor dimensions, appearance dimensions)``.
        opposite: for each entry of a descriptor, the one that it is pooled with first, if any.
    """

    mean: Array
    axes: Array
    opposite: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def fit(cls, descriptors: Array, dimensions: int, opposite: Array | None = None) -> "Basis":
        """The leading principal axes: ``dimensions`` of them, or all along which the data vary."""
        opposite = np.zeros(0) if opposite is None else opposite
        descriptors = _pooled(descriptors, opposite)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(descriptors, rowvar=False)))
        kept = np.flatnonzero(variances > 1e-9 * variances[-1])[::-1][:dimensions]
        if not len(kept):
            raise InputError("every feature has the same descriptor; give more varied photos")
        mean = descriptors.mean(axis=0, dtype=np.float64)
        return cls(mean, axes[:, kept] / np.sqrt(variances[kept].mean()), opposite)

    def project(self, descriptors: Array) -> Array:
        """The descriptors' coordinates in this basis."""
        if descriptors.shape[1] != len(self.mean):
            raise InputError(
                f"expected descriptors of {len(self.mean)} numbers, got {descriptors.shape[1]}; "
                "use the extractor that the model was learnt with"
            )
        return np.asarray((_pooled(descriptors, self.opposite) - self.mean) @ self.axes)

    def restore(self, appearance: Array) -> Array:
        """The descriptors in the subspace that project to ``appearance``."""
        return np.asarray((appearance / (self.axes**2).sum(axis=0)) @ self.axes.T + self.mean)


def _pooled(descriptors: Array, opposite: Array) -> Array:
    """Each pair becomes its root mean square. A restored descriptor stays as it is."""
    if not len(opposite):
        return descriptors
    own = descriptors.astype(np.promote_types(descriptors.dtype, np.float32))
    squares, others = np.square(own), opposite.astype(int)
    squares += squares[:, others]
    roots = np.sqrt(np.divide(squares, 2, squares), squares)
    return np.asarray(
        roots if descriptors.dtype.kind == "u" else np.copysign(roots, own + own[:, others])
    )
