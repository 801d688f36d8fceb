"""The principal subspace of the descriptors (paper, section III-A)."""

from dataclasses import dataclass

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Basis:
    """Maps descriptors to appearance vectors A_i, whose mean variance is one.

    Attributes:
        mean: ``(descriptor dimensions,)``.
        axes: orthogonal columns, ``(descriptor dimensions, appearance dimensions)``.
    """

    mean: Array
    axes: Array

    @classmethod
    def fit(cls, descriptors: Array, dimensions: int) -> "Basis":
        """The leading principal axes: ``dimensions`` of them, or all along which the data vary."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(descriptors, rowvar=False)))
        kept = np.flatnonzero(variances > 1e-9 * variances[-1])[::-1][:dimensions]
        if not len(kept):
            raise InputError("every feature has the same descriptor; give more varied photos")
        mean = descriptors.mean(axis=0, dtype=np.float64)
        return cls(mean, axes[:, kept] / np.sqrt(variances[kept].mean()))

    def project(self, descriptors: Array) -> Array:
        """Appearance vectors."""
        if descriptors.shape[1] != len(self.mean):
            raise InputError(
                f"expected descriptors of {len(self.mean)} numbers, got {descriptors.shape[1]}; "
                "use the extractor that the model was learnt with"
            )
        return np.asarray((descriptors - self.mean) @ self.axes)

    def restore(self, appearance: Array) -> Array:
        """The descriptors in the subspace that project to ``appearance``."""
        return np.asarray((appearance / (self.axes**2).sum(axis=0)) @ self.axes.T + self.mean)
