"""A grammar's background and ownership layer as a file's arrays, checked when they are read."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.features.pca import Basis
from pgmm.io.codec import flatten, unflatten
from pgmm.models.families.base import Parameters, prior_modes
from pgmm.models.grammar.background import Background, MixtureOfGaussians, NoSize, UniformBox
from pgmm.models.ownership.programs import Anatomy
from pgmm.objects.ownership import GROUPS, Ownership
from pgmm.objects.strays import Strays

GROUP_ARRAYS = "group_looks", "group_shares"
PLAIN_ARRAYS = "origin", "salience", "looks", "usual"  # of an ownership layer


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


def ownership_arrays(ownership: Ownership) -> dict[str, Array]:
    """The ownership layer under the prefix ``ownership``."""
    own = {name: getattr(ownership, name) for name in (*PLAIN_ARRAYS, *GROUP_ARRAYS)}
    own |= {"words": ownership.words, "parts": ownership.parts}
    return flatten("ownership", own)


def ownership_from(arrays: Mapping[str, Array], categories: int, parts: int) -> Ownership:
    """The reverse, for a grammar with so many categories and parts."""
    sites: list[Parameters] = [
        unflatten(f"ownership.{name}", arrays, lambda each: torch.tensor(each).float())
        for name in ("words", "parts")
    ]
    origin, salience, looks, usual = (arrays[f"ownership.{name}"] for name in PLAIN_ARRAYS)
    ownership, size = Ownership(origin, salience, sites[0], sites[1], looks, usual), len(origin)
    groups, shape = [arrays[f"ownership.{name}"] for name in GROUP_ARRAYS], (len(looks), GROUPS)
    if [own.shape for own in groups] != [(*shape, size), shape] or groups[1].max(1).min() <= 0:
        raise ValueError("its groups do not fit its kinds")
    ownership = replace(ownership, group_looks=groups[0], group_shares=groups[1])
    expected = {site: v.shape for site, v in prior_modes(ownership.vocabulary.families).items()}
    for site, value in prior_modes(Anatomy(parts, size).families).items():
        expected[site] = torch.Size([categories, *value.shape])
    values = sites[0] | sites[1]
    if (
        {site: value.shape for site, value in values.items()} != expected
        or (origin.shape, looks.shape, usual.shape) != ((size,), (categories, size), (categories,))
        or salience.shape not in ((size + 1,), (2, size + 1))
        or ownership.vocabulary.categories != categories
        or any(value.min() <= 0 for site, value in values.items() if site.endswith("probability"))
    ):
        raise ValueError("its ownership layer does not fit its grammar")
    return ownership


def strays_from(arrays: Mapping[str, Array], categories: int, parts: int) -> Strays:
    """Rebuild what ``flatten("strays", ...)`` wrote."""
    strays = Strays(**unflatten("strays", arrays))
    shapes = {getattr(strays, each.name).shape for each in fields(strays)}
    if shapes != {(categories, parts)} or min(strays.share.min(), strays.size_spread.min()) <= 0:
        raise ValueError("its strays do not fit its grammar")
    return strays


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
        and bool(density.weight.min() >= 0 < density.weight.max())
    )
