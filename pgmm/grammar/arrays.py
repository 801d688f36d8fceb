"""Dataclasses of arrays, to and from the flat names of a safetensors file."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from pgmm.features.attributed import Array
from pgmm.features.pca import Basis
from pgmm.models.grammar.background import Background, Mixture, NoSize, UniformBox

Record = TypeVar("Record")


def flatten(prefix: str, value: Any) -> dict[str, Array]:
    """Name each array by its dotted path. A complex one gains a last axis of (real, imaginary)."""
    if is_dataclass(value):
        parts = [flatten(f"{prefix}.{f.name}", getattr(value, f.name)) for f in fields(value)]
        return {name: array for part in parts for name, array in part.items()}
    if isinstance(value, torch.Tensor) and value.is_complex():
        value = torch.view_as_real(value)
    return {prefix: np.asarray(value)}


def unflatten(
    prefix: str,
    kind: Callable[..., Record],
    arrays: Mapping[str, Array],
    convert: Callable[[Array], Any] = torch.tensor,
) -> Record:
    """Rebuild a dataclass whose fields are all arrays."""
    own = {name: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}
    return kind(**{name.removeprefix(f"{prefix}."): convert(a) for name, a in own.items()})


def background_from(arrays: Mapping[str, Array]) -> Background:
    """Rebuild what ``flatten("background", ...)`` wrote."""
    density: Any = UniformBox if "background.appearance.low" in arrays else Mixture
    size: Any = NoSize if "background.size.usual" in arrays else Mixture
    return Background(
        unflatten("background.basis", Basis, arrays, np.asarray),
        unflatten("background.appearance", density, arrays),
        unflatten("background.size", size, arrays),
    )
