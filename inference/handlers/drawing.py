"""A mode in which the handlers' gradients are the counts of one joint draw, and not their mean.

Whatever turns gradients into an E-step then gives the discrete half of a Gibbs sweep.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from pgmm.inference.handlers.outer_stack import UnsupportedProgramError

_DRAWING = ContextVar("drawing", default=False)


@contextmanager
def drawing(enabled: bool = True) -> Iterator[None]:
    """Draw the enumerated sites."""
    token = _DRAWING.set(enabled)
    try:
        yield
    finally:
        _DRAWING.reset(token)


def is_drawing() -> bool:
    """Whether the handlers should draw."""
    return _DRAWING.get()


def repeats_of(site: str, scale: Any, size: int) -> Tensor:
    """How many observations each member of a plate stands for."""
    repeats = torch.as_tensor(scale).expand(size)
    if (repeats != repeats.round()).any():
        raise UnsupportedProgramError(
            f"the site {site!r} stands for a fraction of an observation, which cannot be given "
            "a class; give whole counts, or use SVI"
        )
    return repeats.long()


def with_gradients(value: Tensor, *pairs: tuple[Tensor, Tensor]) -> Tensor:
    """``value``, whose gradient for the first of each pair is the second.

    A value that is a vector has a row of each pair for each of its entries.
    """
    tables, gradients = zip(*pairs, strict=True)
    return _WithGradients.apply(value.detach(), gradients, *tables)  # type: ignore[no-any-return, no-untyped-call]


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: tuple[Tensor, ...], *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(weight[..., None].to(each) * each for each in ctx.gradients)
