"""Distributions that hold whole tables, and so build nothing for each pair until asked."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from pgmm._runtime.errors import InputError
from pgmm.models.dyadic.dyads import Dyads


class Lazy(dist.TorchDistribution):
    """A distribution whose ``log_prob`` broadcasts, so a plate changes only its stated shape."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support: Any = constraints.real

    def __init__(self, batch_shape: tuple[int, ...], event_shape: tuple[int, ...] = ()) -> None:
        super().__init__(torch.Size(batch_shape), torch.Size(event_shape), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Lazy":
        expanded = object.__new__(type(self))
        expanded.__dict__ = self.__dict__ | {"_batch_shape": torch.Size(batch_shape)}
        return expanded


class Lookup(Lazy):
    """``Categorical(probs[given])``, which never gathers those rows.

    Nor does it normalise them again, so the gradient of an entry shows how often it is used.

    Args:
        probs: a matrix whose rows sum to one, or a single such row.
        given: the row for each element of the batch.
    """

    has_enumerate_support = True
    support = constraints.nonnegative_integer

    def __init__(self, probs: Tensor, given: Tensor | None = None) -> None:
        self.probs, self.given = (probs[None], torch.tensor(0)) if given is None else (probs, given)
        super().__init__(self.given.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = self.probs[self.given, value].log()
        return log_prob.expand(np.broadcast_shapes(log_prob.shape, self.batch_shape))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        rows = dist.Categorical(logits=self.probs[self.given].log())
        return rows.expand(self.batch_shape).sample(sample_shape)  # type: ignore[no-any-return]

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = torch.arange(self.probs.shape[1]).reshape(-1, *[1] * len(self.batch_shape))
        return values.expand(-1, *self.batch_shape) if expand else values


class Potential(Lazy):
    """A factor, ``log_potentials[given, value]``, that is kept as a table."""

    def __init__(self, log_potentials: Tensor, given: Tensor) -> None:
        self.log_potentials, self.given = log_potentials, given
        super().__init__(given.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_potentials[self.given, value]


class Paths(Lazy):
    """All the observations of each row, given its leaf: Π_y [Σ_a P(a|x,c) P(y|a)]^n(x,y).

    The counts are in ``dyads``, and the observed value is empty, as a ``pyro.factor``'s is.

    Args:
        levels: P(a|x,c), ``(rows, depth, leaves)``; zero beyond the end of a path.
        items: P(y|a), ``(nodes, columns)``.
        nodes: the node a at each level of each path, ``(depth, leaves)``.
        x, leaf: the rows in the plate, and their leaves.
    """

    def __init__(
        self, levels: Tensor, items: Tensor, nodes: Tensor, dyads: Dyads, x: Tensor, leaf: Tensor
    ) -> None:
        self.levels, self.items, self.nodes = levels, items, nodes
        self.dyads, self.x, self.leaf = dyads, x, leaf
        super().__init__(torch.broadcast_shapes(x.shape, leaf.shape), (0,))

    def log_prob(self, value: Tensor) -> Tensor:
        """In plain torch, which takes memory for every pair and leaf. ``Collapse`` does not."""
        dyads = self.dyads
        mixed = (self.levels[dyads.x] * self.items.T[dyads.y][:, self.nodes]).sum(1)
        table = mixed.new_zeros(dyads.shape[0], mixed.shape[1])
        return table.index_add(0, dyads.x, dyads.count[:, None] * mixed.log())[self.x, self.leaf]


class Blocks(Lazy):
    """Every cell of a table, with n(x,y) ~ Poisson(n(x) P(y) φ(c(x), d(y))).

    The value is the counts of ``dyads``. All other cells are zero, and are summed in blocks.
    """

    def __init__(
        self, dyads: Dyads, y_share: Tensor, association: Tensor, clusters: tuple[Tensor, Tensor]
    ) -> None:
        self.dyads, self.y_share, self.association = dyads, y_share, association
        self.clusters = clusters
        super().__init__((), dyads.count.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if any(cluster.dim() > 1 for cluster in self.clusters):
            raise InputError(
                "the two sides' clusters cannot be enumerated together; "
                "wrap the program in pgmm.inference.Collapse, which gives a mean-field bound"
            )
        dyads = self.dyads if value is self.dyads.count else replace(self.dyads, count=value)
        rows, columns = self.clusters
        blocks = self.association.new_zeros(self.association.shape)
        events = blocks.index_put((rows[dyads.x], columns[dyads.y]), value.to(blocks), True)
        exposure = torch.outer(
            blocks[:, 0].index_add(0, rows, self.dyads.row_totals.to(blocks)),
            blocks[0].index_add(0, columns, self.y_share.to(blocks)),
        )
        return self.log_prob_of_blocks(events, exposure, dyads)

    def log_prob_of_blocks(self, events: Tensor, exposure: Tensor, seen: Dyads) -> Tensor:
        """From each block's count, and its expected count at φ = 1. It is linear in both."""
        association = self.association.double()
        return (
            torch.xlogy(seen.row_totals, self.dyads.row_totals.double()).sum()
            + torch.xlogy(seen.transposed.row_totals, self.y_share.double()).sum()
            + (events * association.log() - exposure * association).sum()
            - seen.log_factorials
        )


class Mixture(NamedTuple):
    """P(y|x) = Σ_a weights[x, a] items[a, y], which is the form of all four models."""

    weights: Tensor
    items: Tensor


class Bags(Lazy):
    """Given the total of each row, a sparse table drawn from a mixture.

    A value is ``(3, non-zeros)``: x, y and the count. ``log_prob`` is that of one ordering of
    the observations.
    """

    def __init__(self, mixture: Mixture, totals: Tensor) -> None:
        self.mixture, self.totals = mixture, totals
        super().__init__(())

    def log_prob(self, value: Tensor) -> Tensor:
        x, y, count = value.unbind()
        return (count * (self.mixture.weights[x] * self.mixture.items.T[y]).sum(1).log()).sum()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        if len(sample_shape):
            raise InputError("tables differ in their number of pairs; draw one at a time")
        random = numpy_generator()
        weights, items = (table.detach().double().numpy() for table in self.mixture)
        columns = items.shape[1]
        by_class = random.multinomial(self.totals.long().numpy(), _normalised(weights))
        cells, counts = [], []
        for totals, probabilities in zip(by_class.T, _normalised(items), strict=True):
            # Short bags draw their items, and long ones their counts: never more than `columns`.
            short, long = np.flatnonzero(totals <= columns), np.flatnonzero(totals > columns)
            rows = np.repeat(short, totals[short])
            cells.append(rows * columns + random.choice(columns, len(rows), p=probabilities))
            counts.append(np.ones(len(rows), np.int64))
            drawn = random.multinomial(totals[long], probabilities)
            row, column = drawn.nonzero()
            cells.append(long[row] * columns + column)
            counts.append(drawn[row, column])
        distinct, position = np.unique(np.concatenate(cells), return_inverse=True)
        count = np.bincount(position, np.concatenate(counts)).astype(np.int64)
        return torch.from_numpy(np.stack([*np.divmod(distinct, columns), count]))


def pick(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """``table[rows, columns]``. It is quicker where the columns are enumerated, beside the rows."""
    if columns.dim() < 2 or columns.numel() != len(columns) or rows.dim() != 1:
        return table[rows, columns]
    chosen = table.index_select(0, rows).T
    if not torch.equal(columns.flatten(), torch.arange(table.shape[1])):
        chosen = chosen[columns.flatten()]
    return chosen[(slice(None), *[None] * (columns.dim() - 2))]


def numpy_generator() -> np.random.Generator:
    """A generator seeded from torch's, because torch's multinomial expands counts to tokens."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _normalised(rows: Any) -> Any:
    return rows / rows.sum(-1, keepdims=True)
