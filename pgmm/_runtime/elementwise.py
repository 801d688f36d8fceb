"""Elementwise work on large tables, shared among the threads. Small ones go straight to torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.threads import thread_map

PIECE = 2**19  # entries of a table that make a thread's task


def pieces(size: int, step: int = PIECE) -> list[slice]:
    """Runs of ``step`` entries that cover ``size``."""
    return [slice(first, first + step) for first in range(0, size, step)]


def empty_like(table: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    """numpy asks for huge pages, which spares most of the page faults."""
    return torch.from_numpy(np.empty_like(table.detach().numpy(), shape=shape))


def elementwise(
    operation: Callable[..., Tensor], *values: Any, out: Tensor | None = None
) -> Tensor:
    """A torch function of a table, and of numbers or tables that broadcast to it."""
    first, tensors = values[0], [value for value in values if isinstance(value, Tensor)]
    tracked = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if (
        first.numel() <= PIECE
        or tracked
        or any(t.dtype != first.dtype or not t.is_cpu for t in tensors)
    ):
        return operation(*values)
    whole = empty_like(first) if out is None else out
    axis = max(range(whole.dim()), key=lambda n: (whole.shape[n] > 1, whole.stride(n)))
    size = whole.shape[axis]
    step = max(PIECE * size // whole.numel(), 1)

    def task(start: int) -> None:
        *given, own = (
            value.detach().expand_as(whole).narrow(axis, start, min(step, size - start))
            if isinstance(value, Tensor)
            else value
            for value in (*values, whole)
        )
        operation(*given, out=own)

    [*thread_map(task, range(0, size, step))]
    return whole


def log(table: Tensor) -> Tensor:
    """``table.log()``, with its gradient."""
    return table.log() if table.numel() <= PIECE else _Log.apply(table)  # type: ignore[no-untyped-call]


class _Log(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        ctx.save_for_backward(table)
        return elementwise(torch.log, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return elementwise(torch.div, gradient, *ctx.saved_tensors)


def joined(parts: list[Tensor]) -> Tensor:
    """The parts' rows, one after another."""
    if len(parts) == 1:
        return parts[0]
    whole = empty_like(parts[0], (sum(map(len, parts)), *parts[0].shape[1:]))
    places = zip(whole.split([*map(len, parts)]), parts, strict=True)
    spread: Any = thread_map if whole.numel() > PIECE else map
    [*spread(lambda pair: pair[0].copy_(pair[1].detach()), places)]
    return whole


def pick(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """``table[rows, columns]``. It is quicker where the columns are enumerated, beside the rows."""
    if columns.dim() < 2 or columns.numel() != len(columns) or rows.dim() != 1:
        return table[rows, columns]
    chosen = table.index_select(0, rows).T
    if not torch.equal(columns.flatten(), torch.arange(table.shape[1])):
        chosen = chosen[columns.flatten()]
    return chosen[(slice(None), *[None] * (columns.dim() - 2))]
