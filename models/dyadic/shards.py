"""A table cut into runs of rows, for the threads, a GPU, or a cluster's workers.

Every sum over the non-zeros is a map over these. The program itself runs once, where it was called.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from pgmm.features.resources import current, thread_map
from pgmm.models.dyadic.product_kernel import add_product

Result = TypeVar("Result")

FEWEST_PAIRS, MOST_SHARDS = 40_000, 16  # the first in a shard, for it to be worth a thread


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

    @cached_property
    def matrix(self) -> Tensor:
        """As a sparse tensor."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            shape = len(self.starts) - 1, self.columns
            return torch.sparse_csr_tensor(
                self.starts, self.y, self.count, shape, check_invariants=True
            )

    def copy_on(self, device: str) -> "Shard":
        """One that shares no memory with the whole table."""
        tensors = (each.to(device, copy=True) for each in (self.starts, self.y, self.count))
        return Shard(next(tensors), next(tensors), next(tensors), self.columns)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """``function(self, *arguments)``, with all on the current device, where the shard stays."""
        if (device := current().device) == "cpu":
            return function(self, *arguments)
        if device not in self._copies:
            self._copies[device] = self.copy_on(device)
        return _moved(function(self._copies[device], *_moved(arguments, device)), "cpu")  # type: ignore[no-any-return]


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_moved(each, device) for each in value)
    return value.to(device) if isinstance(value, Tensor) else value


class Shards:
    """The ways in which one table has been cut."""

    def __init__(self, whole: Shard) -> None:
        self.whole = whole
        self._cuts: dict[tuple[Any, int], tuple[list[slice], list[Any]]] = {}

    def map(
        self,
        function: Callable[..., Result],
        by_row: tuple[Tensor, ...],
        *shared: Any,
        fewest_pairs: int = 0,
    ) -> Iterator[Result]:
        """``function(shard, *its rows of by_row, *shared)`` for each shard, in order."""
        client, on_cpu = current().client, current().device == "cpu"
        if client:
            from pgmm.features import cluster

            count = len(cluster.workers())
        else:
            affordable = len(self.whole.y) // max(fewest_pairs, FEWEST_PAIRS)
            count = min(1 << affordable.bit_length() >> 1, MOST_SHARDS if on_cpu else 1)
        if (key := (client and client.id, 0 if client else count)) not in self._cuts:
            rows, shards = self._cut(max(count, 1))
            placed = cluster.place(s.copy_on("cpu") for s in shards) if client else shards
            self._cuts[key] = rows, placed
        rows, shards = self._cuts[key]
        if client:  # a view would travel with all of its table
            own = ([table[some].detach().clone() for table in by_row] for some in rows)
            return cluster.on_placed(Shard.run, shards, ((function, *o, *shared) for o in own))

        def task(number: int) -> Result:
            own = (table[rows[number]] for table in by_row)
            with torch.no_grad():
                return shards[number].run(function, *own, *shared)

        return thread_map(task, range(len(shards)))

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


def product(shard: Shard, values: Tensor) -> Tensor:
    """Σ_y n(x, y) values[y]."""
    if len(values) != shard.columns:
        raise ValueError(f"expected values for {shard.columns} columns, got {len(values)}")
    if current().device != "cpu":
        return shard.matrix.to(values.dtype) @ values
    out = values.new_zeros(len(shard.starts) - 1, values.shape[1])
    add_product(*(t.numpy() for t in (shard.starts, shard.y, shard.count.to(values), values, out)))
    return out
