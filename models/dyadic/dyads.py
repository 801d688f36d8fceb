"""The argument of every dyadic program: the non-zeros of a table, as tensors."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd
import pyro
import torch
from pyro.poutine.messenger import Messenger
from scipy import sparse
from torch import Tensor

from pgmm._runtime.limits import check_memory
from pgmm._runtime.sparse import Shard, Shards
from pgmm.features.tables.inputs import as_table
from pgmm.features.tables.table import Table
from pgmm.models.protocol import PAIRS, CountTable

ROWS, COLUMNS = "rows", "columns"  # the plates, besides PAIRS


@dataclass(frozen=True, eq=False)
class Dyads(CountTable):
    """The distinct pairs, sorted by x and then by y, each with its count n(x, y) > 0.

    Attributes:
        x, y: positions in ``x_labels`` and ``y_labels``.
        covariates: further columns that were read with the pairs, as text, with x as their index.
    """

    x: Tensor
    y: Tensor
    count: Tensor
    x_labels: pd.Index
    y_labels: pd.Index
    covariates: pd.DataFrame | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, data: Any, dtype: torch.dtype = torch.float64) -> "Dyads":
        """The non-zeros of anything that the dyadic estimators take."""
        table = as_table(data)
        entries = table.counts.tocoo()
        x, y = (torch.from_numpy(index).long() for index in (entries.row, entries.col))
        count = torch.tensor(entries.data, dtype=dtype)
        return cls(x, y, count, table.x_labels, table.y_labels, covariates=table.covariates)

    def table(self) -> Table:
        """These counts and labels as a table, outside torch."""
        values = self.count.numpy(), (self.x.numpy(), self.y.numpy())
        return Table(sparse.coo_array(values, shape=self.shape), self.x_labels, self.y_labels)

    def dense(self) -> Tensor:
        """n(x, y) with its zeros."""
        check_memory(8 * math.prod(self.shape), "the dense table", "use RowMultinomial")
        return self.count.new_zeros(self.shape).index_put_((self.x, self.y), self.count)

    def with_counts(self, count: Tensor) -> "Dyads":
        """Other counts for the same pairs. Those that get 0 are dropped."""
        kept = count > 0
        return replace(self, x=self.x[kept], y=self.y[kept], count=count[kept])

    def same_as(self, other: "Dyads") -> bool:
        """Whether both hold the same counts, in the same rows and columns."""
        pairs = (self.x, other.x), (self.y, other.y), (self.count, other.count)
        return self.shape == other.shape and all(torch.equal(*pair) for pair in pairs)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of x and of y."""
        return len(self.x_labels), len(self.y_labels)

    @cached_property
    def total(self) -> float:
        """N, the number of observations."""
        return float(self.count.sum(dtype=torch.float64))

    @cached_property
    def row_totals(self) -> Tensor:
        """The number of observations of each x, n(x)."""
        return self.count.new_zeros(self.shape[0]).index_add(0, self.x, self.count)

    @cached_property
    def log_factorials(self) -> Tensor:
        """Σ log n(x, y)!"""
        return (self.count.double() + 1).lgamma().sum()

    @cached_property
    def row_starts(self) -> Tensor:
        """Where each row's pairs begin, and at last their number."""
        return torch.searchsorted(self.x, torch.arange(self.shape[0] + 1))

    @cached_property
    def transposed(self) -> "Dyads":
        """These counts, with x and y exchanged."""
        by_row = self.count.numpy(), self.y.numpy(), self.row_starts.numpy()
        turned = sparse.csr_array(by_row, self.shape).tocsc().tocoo(copy=False)
        y, x = (torch.from_numpy(index).long() for index in (turned.col, turned.row))
        return Dyads(y, x, torch.from_numpy(turned.data), self.y_labels, self.x_labels)

    def times(self, values: Tensor) -> Tensor:
        """Σ_y n(x, y) values[y], for ``values`` of shape ``(columns, k)``."""
        return _Product.apply(self, values)  # type: ignore[no-any-return, no-untyped-call]

    @contextmanager
    def plate(self, subsample_size: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """A plate over the distinct pairs, scaled by their counts. Yields their x and y."""
        plate = pyro.plate(PAIRS, len(self.count), subsample_size)
        whole = len(plate.indices) == len(self.count)
        x, y, count = (v if whole else v[plate.indices] for v in (self.x, self.y, self.count))
        with _Counted(1.0 if self.all_ones else count), plate:
            yield x, y

    @cached_property
    def all_ones(self) -> bool:
        """Whether every pair occurred exactly once."""
        return bool((self.count == 1).all())

    @cached_property
    def distinct(self) -> "Dyads":
        """Each pair once."""
        return replace(self, count=torch.ones_like(self.count))

    @cached_property
    def repeated(self) -> "Dyads":
        """The pairs that occurred more than once."""
        return self.with_counts(self.count * (self.count > 1))

    @cached_property
    def shards(self) -> Shards:
        """The table in pieces, for sums over its pairs."""
        return Shards(Shard(self.row_starts, self.y, self.count, self.shape[1]))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


class _Counted(Messenger):
    """``poutine.scale``, without a copy of the counts for each site."""

    def __init__(self, count: Tensor | float) -> None:
        super().__init__()
        self.count = count

    def _pyro_sample(self, msg: Any) -> None:
        plain = not isinstance(msg["scale"], Tensor) and msg["scale"] == 1
        msg["scale"] = self.count if plain else self.count * msg["scale"]


class _Product(torch.autograd.Function):
    """A sparse product. Torch's own gradient would sort the table again at every step."""

    @staticmethod
    def forward(ctx: Any, dyads: Dyads, values: Tensor) -> Tensor:
        ctx.dyads = dyads
        return dyads.shards.times(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.dyads.transposed.times(gradient)
