"""Nested dataclasses and dicts of arrays, to and from the flat names of a safetensors file."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array


def flatten(prefix: str, value: Any) -> dict[str, Array]:
    """Name each array by its dotted path. A complex one gains a last axis of (real, imaginary)."""
    if is_dataclass(value):
        stored = (each.name for each in fields(value) if each.metadata.get("stored", True))
        value = {name: getattr(value, name) for name in stored}
    if isinstance(value, Mapping):
        parts = (flatten(f"{prefix}.{name}", each) for name, each in value.items())
        return {name: array for part in parts for name, array in part.items()}
    if isinstance(value, torch.Tensor):
        value = (torch.view_as_real(value) if value.is_complex() else value).numpy(force=True)
    return {prefix: np.asarray(value)}


def unflatten(
    prefix: str, arrays: Mapping[str, Array], convert: Callable[[Array], Any] = torch.tensor
) -> dict[str, Any]:
    """The arrays under a prefix, by the rest of their names. By default they become tensors."""
    own = {name: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}
    return {name.removeprefix(f"{prefix}."): convert(array) for name, array in own.items()}
