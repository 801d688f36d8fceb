"""A sparse table, cut into runs of rows. Every sum over its non-zeros is a map over these."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from pgmm._runtime.elementwise import empty_like
from pgmm._runtime.resources import current
from pgmm._runtime.sparse_kernel import add_product
from pgmm._runtime.work import Resident, division

Output = TypeVar("Output")

FEWEST_PAIRS, MOST_SHARDS = 40_000, 16  # the first in a shard, for it to be worth a thread
CHUNK = 2**25  # entries of pairs × classes that a GPU holds at once


@dataclass(frozen=True, eq=False)
class Shard:
    """Some rows, as a CSR matrix that is ``columns`` wide."""

    starts: Tensor
    y: Tensor
    count: Tensor
    columns: int
    _copies: dict[str, "Shard"] = field(default_factory=dict, init=False)

    @cached_property
    def x(self) -> Tensor:
        """Each pair's row, from 0."""
        return torch.repeat_interleave(self.starts.diff())

    def chunks(self, width: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Runs of pairs with their rows and columns, if a GPU holds so many numbers for each."""
        size = max(CHUNK // width, 1)
        for first in range(0, len(self.y), size):
            pairs = slice(first, first + size)
            yield pairs, self.x[pairs], self.y[pairs]

    def copy_on(self, device: str) -> "Shard":
        """A copy on a device, which shares no memory with the whole table."""
        tensors = (each.to(device, copy=True) for each in (self.starts, self.y, self.count))
        return Shard(next(tensors), next(tensors), next(tensors), self.columns)

    def portable(self) -> "Shard":
        """A view would travel with all of its table."""
        return self.copy_on("cpu")

    @torch.no_grad()
    def run(self, task: "_Task") -> tuple[Tensor, Any]:
        """The task's rows and result, worked out on the current device, where the shard stays."""
        arguments = *task.own, *task.shared
        if (device := current().device) == "cpu":
            out = task.out.zero_() if task.out.is_cpu else torch.zeros_like(task.out, device=device)
            return out, task.function(self, out, *arguments)
        if device not in self._copies:
            self._copies[device] = self.copy_on(device)
        out = torch.zeros_like(task.out, device=device)
        result = task.function(self._copies[device], out, *_moved(arguments, device))
        return task.out.copy_(out) if task.out.is_cpu else out.cpu(), _moved(result, "cpu")


class _Task(NamedTuple):
    function: Callable[..., Any]
    out: Tensor
    own: list[Tensor]
    shared: tuple[Any, ...]

    def portable(self) -> "_Task":
        """Only the shape of ``out`` travels."""
        own = [rows.detach().clone() for rows in self.own]
        return self._replace(out=torch.empty_like(self.out, device="meta"), own=own)


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_moved(each, device) for each in value)
    return value.to(device) if isinstance(value, Tensor) else value


class Shards:
    """The ways in which one table has been cut."""

    def __init__(self, whole: Shard) -> None:
        self.whole = whole
        self._cuts: dict[Hashable, tuple[list[slice], Resident[Shard]]] = {}

    def map(
        self,
        function: Callable[..., Output],
        out: Tensor,
        by_row: tuple[Tensor, ...],
        *shared: Any,
        fewest_pairs: int = 0,
    ) -> Iterator[Output]:
        """``function(shard, its rows of out, *its rows of by_row, *shared)`` for each, in order.

        The function adds to its rows of ``out``, which it finds at zero.
        """
        affordable = len(self.whole.y) // max(fewest_pairs, FEWEST_PAIRS)
        most = MOST_SHARDS if current().device == "cpu" else 1
        key, count = division(min(1 << affordable.bit_length() >> 1, most))
        if key not in self._cuts:
            rows, shards = self._cut(max(count, 1))
            self._cuts[key] = rows, Resident(shards)
        rows, resident = self._cuts[key]
        tasks = [_Task(function, out[at], [table[at] for table in by_row], shared) for at in rows]
        results = resident.map(Shard.run, tasks, pyro=False)
        for task, (filled, result) in zip(tasks, results, strict=True):
            if filled is not task.out:
                task.out.copy_(filled)
            yield result

    def times(self, values: Tensor) -> Tensor:
        """Σ_y n(x, y) values[y], without a gradient."""
        out = empty_like(values, (len(self.whole.starts) - 1, values.shape[1]))
        [*self.map(_product, out, (), values.detach().contiguous())]
        return out

    def _cut(self, count: int) -> tuple[list[slice], list[Shard]]:
        whole, rows, shards = self.whole, [], []
        inner = torch.searchsorted(whole.starts, torch.arange(1, count) * len(whole.y) // count)
        bounds = [0, *sorted({*inner.tolist()} - {0, len(whole.starts) - 1}), len(whole.starts) - 1]
        for first, last in pairwise(bounds):
            starts = whole.starts[first : last + 1]
            pairs = slice(int(starts[0]), int(starts[-1]))
            rows.append(slice(first, last))
            shards.append(
                Shard(starts - starts[0], whole.y[pairs], whole.count[pairs], whole.columns)
            )
        return rows, shards


def _product(shard: Shard, out: Tensor, values: Tensor) -> None:
    if len(values) != shard.columns:
        raise ValueError(f"expected values for {shard.columns} columns, got {len(values)}")
    if current().device == "cpu":
        tensors = shard.starts, shard.y, shard.count.to(values), values, out
        add_product(*(each.numpy() for each in tensors))
    else:
        count = shard.count.to(values)
        for pairs, x, y in shard.chunks(values.shape[1]):
            add_rows(out, x, values[y].mul_(count[pairs, None]))


def add_rows(table: Tensor, rows: Tensor, values: Tensor) -> None:
    """``index_add_`` in a fixed order. A GPU's own takes any order, so a seed would not repeat."""
    table.index_put_((rows,), values, accumulate=True)
