"""A grammar's background as a file's arrays, checked when they are read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.features.pca import Basis
from pgmm.io.codec import unflatten
from pgmm.models.grammar.background import Background, MixtureOfGaussians, NoSize, UniformBox


def background_from(arrays: Mapping[str, Array]) -> Background:
    """Rebuild what ``flatten("background", ...)`` wrote."""
    density: Any = UniformBox if "background.appearance.low" in arrays else MixtureOfGaussians
    size: Any = NoSize if "background.size.usual" in arrays else MixtureOfGaussians
    background = Background(
        Basis(**unflatten("background.basis", arrays, np.asarray)),
        density(**unflatten("background.appearance", arrays)),
        size(**unflatten("background.size", arrays)),
    )
    length, dimensions = background.basis.axes.shape
    is_order = sorted(background.basis.opposite.tolist()) in ([], [*range(length)])
    if background.basis.mean.shape != (length,) or not (
        is_order
        and _is_density(background.appearance, dimensions)
        and _is_density(background.size, 1)
    ):
        raise ValueError("its background's arrays do not fit together")
    return background


def _is_density(density: MixtureOfGaussians | UniformBox | NoSize, dimensions: int) -> bool:
    """The kernels check no index, so the shapes must be right."""
    if isinstance(density, NoSize):
        return density.usual.shape == (dimensions,)
    if isinstance(density, UniformBox):
        ends = density.low, density.high
        return {end.shape for end in ends} == {(dimensions,)} and bool(torch.lt(*ends).all())
    [count] = density.weight.shape
    return (
        density.mean.shape == (count, dimensions)
        and density.root.shape == (count, dimensions, dimensions)
        and bool((density.root.diagonal(0, 1, 2) > 0).all())
        and density.concentration.shape in ((0,), (1,))
        and bool((density.concentration > 0).all())
        and bool(density.weight.min() >= 0 < density.weight.max())
    )
