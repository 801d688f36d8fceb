"""Distributions that hold whole tables, and so build nothing for each pair until asked."""

from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from pgmm._runtime.elementwise import log, pick
from pgmm._runtime.errors import InputError
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.lazy import LazyDistribution
from pgmm.models.protocol import PathSite, TableSite


class Lookup(LazyDistribution):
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

    def structure(self, value: Tensor) -> TableSite:
        """The site's structure at this value, as ``Collapse`` reads it."""
        return TableSite(self.probs, self.given, value)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        rows = dist.Categorical(logits=self.probs[self.given].log())
        return rows.expand(self.batch_shape).sample(sample_shape)  # type: ignore[no-any-return]

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = torch.arange(self.probs.shape[1]).reshape(-1, *[1] * len(self.batch_shape))
        return values.expand(-1, *self.batch_shape) if expand else values


class TableFactor(LazyDistribution):
    """A factor, ``log_potentials[given, value]``, that is kept as a table."""

    def __init__(self, log_potentials: Tensor, given: Tensor) -> None:
        self.log_potentials, self.given = log_potentials, given
        super().__init__(given.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_potentials[self.given, value]

    def structure(self, value: Tensor) -> TableSite:
        """The site's structure at this value, as ``Collapse`` reads it."""
        return TableSite(self.log_potentials.exp(), self.given, value)


class RowMultinomial(LazyDistribution):
    """All the observations of each row, given its cluster: Π_y P(y|c)^n(x,y).

    The counts are in ``dyads``, and the observed value is empty, as a ``pyro.factor``'s is.
    """

    def __init__(self, items: Tensor, dyads: Dyads, x: Tensor, cluster: Tensor) -> None:
        self.items, self.dyads, self.x, self.cluster = items, dyads, x, cluster
        super().__init__(np.broadcast_shapes(x.shape, cluster.shape), (0,))

    def log_prob(self, value: Tensor) -> Tensor:
        return pick(self.dyads.times(log(self.items).T), self.x, self.cluster)


class PathMultinomial(LazyDistribution):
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

    def structure(self, value: Tensor) -> PathSite:
        """The site's structure at this value, as ``Collapse`` reads it."""
        return PathSite(self.levels, self.items, self.nodes, self.dyads, self.x, self.leaf)


class Mixture(NamedTuple):
    """P(y|x) = Σ_a weights[x, a] items[a, y], which is the form of all four models."""

    weights: Tensor
    items: Tensor


class MixtureMultinomial(LazyDistribution):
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


def numpy_generator() -> np.random.Generator:
    """A generator seeded from torch's, because torch's multinomial expands counts to tokens."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _normalised(rows: Any) -> Any:
    return rows / rows.sum(-1, keepdims=True)
