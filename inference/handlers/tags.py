"""Tensors that remember which enumerated sites they follow."""

from typing import Any

import torch
from pyro.ops.provenance import ProvenanceTensor
from torch import Tensor

UNTAGGED: frozenset[str] = frozenset()


class Tagged(ProvenanceTensor):
    """Pyro's ``ProvenanceTensor``, whose operations cost a fifth as much."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found: list[frozenset[str]] = []
        named = {name: _plain(each, found) for name, each in kwargs.items()} if kwargs else {}
        result = func(*[_plain(each, found) for each in args], **named)
        return tagged(result, found[0] if len(found) == 1 else UNTAGGED.union(*found))

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return self._t.shape

    def size(self, *axis: Any, **named: Any) -> Any:
        return self._t.size(*axis, **named)

    def dim(self) -> int:
        return self._t.dim()


def tagged(value: Any, sites: frozenset[str]) -> Any:
    """A tensor, or a sequence of them, that follows these sites."""
    if isinstance(value, Tensor):
        if isinstance(value, ProvenanceTensor):
            value, sites = value._t, sites | value._provenance
        marked = value.as_subclass(Tagged)
        marked._t, marked._provenance = value, sites
        return marked
    if isinstance(value, tuple | list) and value and isinstance(value[0], Tensor):
        return type(value)([tagged(each, sites) for each in value])
    return value


def _plain(value: Any, found: list[frozenset[str]]) -> Any:
    if isinstance(value, ProvenanceTensor):
        found.append(value._provenance)
        return value._t
    if type(value) in (tuple, list):
        return type(value)([_plain(each, found) for each in value])
    return value
