"""Elementwise work on large tables, shared among the threads. Small ones go straight to torch."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.threads import job_count, thread_map

Output = TypeVar("Output")

PIECE = 2**19  # entries of a table that make a thread's task
LINE = 64  # bytes of a cache line


def pieces(size: int, step: int = PIECE) -> list[slice]:
    """Runs of ``step`` entries that cover ``size``."""
    return [slice(first, first + step) for first in range(0, size, step)]


def by_rows(task: Callable[[slice], Output], rows: int, width: int = 1) -> list[Output]:
    """The task's result for each run of rows, of a table whose rows have ``width`` entries."""
    runs = pieces(rows, max(PIECE // max(width, 1), 1))
    waiting, results = iter(range(len(runs))), dict[int, Output]()

    def work(_: int) -> None:  # a thread helps itself: the runs are too quick to hand out singly
        for number in waiting:
            results[number] = task(runs[number])

    [*thread_map(work, range(min(job_count(), len(runs))))]
    return [results[number] for number in range(len(runs))]


def empty_like(table: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    """In the table's own order, or by rows in another shape.

    numpy asks for huge pages, which spares most of the page faults. The start is that of a cache
    line, so that none of the kernels' vectors lies across two.
    """
    axes = sorted(range(table.dim()), key=table.stride, reverse=True)
    sizes = [table.shape[axis] for axis in axes] if shape is None else shape
    length = math.prod(sizes) * table.element_size()
    memory = np.empty(length + LINE, np.uint8)
    aligned = memory[-memory.ctypes.data % LINE :][:length]
    values = aligned.view(table.detach().numpy().dtype).reshape(sizes)
    return torch.from_numpy(values.transpose(np.argsort(axes)) if shape is None else values)


def _is_small(*values: Any) -> bool:
    """Or of a kind that only torch's own operations can take."""
    first, tensors = values[0], [value for value in values if isinstance(value, Tensor)]
    return (
        first.numel() <= PIECE
        or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))
        or any(each.dtype != first.dtype or not each.is_cpu for each in tensors)
    )


def _outermost(table: Tensor) -> int:
    return max(range(table.dim()), key=lambda n: (table.shape[n] > 1, table.stride(n)))


def _by_slabs(task: Callable[..., Output], whole: Tensor, *values: Any) -> list[Output]:
    """``task(*values)`` on each slab of memory that ``whole`` divides into."""
    axis = _outermost(whole)
    spread = [v.detach().expand_as(whole) if isinstance(v, Tensor) else v for v in values]

    def on_slab(some: slice) -> Output:
        index = (*[slice(None)] * axis, some)
        return task(*(value[index] if isinstance(value, Tensor) else value for value in spread))

    return by_rows(on_slab, whole.shape[axis], whole.numel() // whole.shape[axis])


def elementwise(
    operation: Callable[..., Tensor], *values: Any, out: Tensor | None = None
) -> Tensor:
    """A torch function of a table, and of numbers or tables that broadcast to it."""
    if _is_small(*values):
        return operation(*values)
    whole = empty_like(values[0]) if out is None else out
    _by_slabs(lambda own, *given: operation(*given, out=own), whole, whole, *values)
    return whole


def normalised(table: Tensor) -> Tensor:
    """Divided by its sums along the last axis. The table may be overwritten."""
    if _is_small(table):
        sums = table.sum(-1, keepdim=True)
        return table / sums if table.requires_grad else table.div_(sums)
    if _outermost(table) < table.dim() - 1:
        _by_slabs(lambda slab: slab.div_(slab.sum(-1, keepdim=True)), table, table)
        return table
    parts = _by_slabs(lambda slab: slab.sum(-1, keepdim=True), table, table)
    return elementwise(torch.div, table, torch.stack(parts).sum(0), out=table)


def log(table: Tensor) -> Tensor:
    """``table.log()``, with its gradient."""
    return table.log() if table.numel() <= PIECE else _Log.apply(table)  # type: ignore[no-untyped-call]


def _log_into(table: Tensor, out: Tensor | None = None) -> Tensor:
    """numpy's takes a third of the time."""
    if out is None:
        return table.log()
    with np.errstate(all="ignore"):
        np.log(table.numpy(), out=out.numpy())
    return out


class _Log(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        ctx.save_for_backward(table)
        return elementwise(_log_into, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return elementwise(torch.div, gradient, *ctx.saved_tensors)


def pick(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """``table[rows, columns]``. It is quicker where the columns are enumerated, beside the rows."""
    if columns.dim() < 2 or columns.numel() != len(columns) or rows.dim() != 1:
        return table[rows, columns]
    chosen = (
        table if torch.equal(rows, torch.arange(len(table))) else table.index_select(0, rows)
    ).T
    if not torch.equal(columns.flatten(), torch.arange(table.shape[1])):
        chosen = chosen[columns.flatten()]
    return chosen[(slice(None), *[None] * (columns.dim() - 2))]
