"""What ``Formulas`` are written in, besides ``+ - * /``: it runs on tensors, and in the kernel.

A helper that a formula calls is marked ``@formula``. A point of the plane is a pair (x, y).
"""

from collections.abc import Callable
from typing import Any

import torch

from pgmm._runtime import vector_kernel
from pgmm._runtime.kernels import compiled_as
from pgmm._runtime.kernels import inlined as formula

__all__ = [
    "absolute",
    "atan2",
    "conjugate",
    "cos",
    "formula",
    "if_below",
    "length_and_direction",
    "log",
    "sin",
    "sqrt",
    "times",
]

SHORTEST = 1e-6  # lengths are floored here, so that features at one place stay finite
Point = tuple[Any, Any]


def _unary(in_torch: Callable[..., Any], in_kernel: Callable[..., Any]) -> Callable[[Any], Any]:
    return compiled_as(lambda value: in_kernel(value))(lambda value: in_torch(value))


absolute = _unary(torch.abs, vector_kernel.absolute)
cos = _unary(torch.cos, vector_kernel.cos)
log = _unary(torch.log, vector_kernel.log)
sin = _unary(torch.sin, vector_kernel.sin)
sqrt = _unary(torch.sqrt, vector_kernel.sqrt)
_atan2, _if_below = vector_kernel.atan2, vector_kernel.if_below


@compiled_as(lambda y, x: _atan2(y, x))
def atan2(y: Any, x: Any) -> Any:
    """The angle of (x, y)."""
    return torch.atan2(y, x)


@compiled_as(lambda value, limit, then, otherwise: _if_below(value, limit, then, otherwise))
def if_below(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """A choice for each element, since a formula cannot branch on its inputs."""
    return torch.where(value < limit, then, otherwise)


@formula
def times(first: Point, second: Point) -> Point:
    """The product of two points as complex numbers: the first, turned and scaled by the second."""
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


@formula
def conjugate(point: Point) -> Point:
    """The complex conjugate, which is the opposite rotation."""
    return point[0], -point[1]


@formula
def length_and_direction(x: Any, y: Any) -> tuple[Any, Point]:
    """An edge's floored length, and the edge divided by it."""
    squared = x * x + y * y
    length = sqrt(if_below(squared, SHORTEST**2, SHORTEST**2, squared))
    return length, (x / length, y / length)
