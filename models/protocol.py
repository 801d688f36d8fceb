"""What a distribution can tell a handler about itself, so that it is summed quickly.

A distribution offers a fast path by having a method ``structure(value)``, which returns one of the
five kinds of site below. It must describe the same function as ``log_prob(value)``, which is what
stock Pyro calls, and what a handler calls when it cannot use the offer. See docs/fast-paths.md.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm._runtime.sparse import Shards

IMPOSSIBLE = -1e30
"""The log weight of what cannot happen. It is finite, because -inf gives NaN gradients."""
START = -1  # stands for the nodes before the first one of a chain
STOP = -2  # stands for the node after its last one
PAIRS = "pairs"  # the plate in which ``Collapse`` builds nothing for each member and class


def structure_of(distribution: Any, value: Tensor | None) -> Any:
    """What it offers at this value, if anything. A step is asked before it has one."""
    kind: type = type(distribution)
    return distribution.structure(value) if offers(kind, "structure", "log_prob") else None


@lru_cache(maxsize=256)
def offers(kind: type, offer: str, *described: str) -> bool:
    """Whether a class has an offer, and no later subclass has changed the methods it describes."""
    for ancestor in kind.__mro__:
        if offer in vars(ancestor):
            return True
        if not vars(ancestor).keys().isdisjoint(described):
            return False
    return False


def checked_potentials(values: Any, source: object) -> Tensor:
    """Log potentials in double precision, with ``IMPOSSIBLE`` for -inf."""
    potentials = torch.as_tensor(values, dtype=torch.float64).clamp(min=IMPOSSIBLE)
    if not potentials.detach().sum().isfinite():
        raise InputError(f"the factor {source!r} returned NaN or +inf")
    return potentials


# For ChainDP.


@dataclass(frozen=True, eq=False)
class NodeChain(ABC):
    """A chain that visits two or more of a branch's nodes in order, and gives each a feature.

    A step's state is ``node * width + feature``, with the node's number within its branch, or else
    :attr:`stop`. The step has the probability of its move, over the image's ``count``. The branch
    after the last has no nodes, and stops at once.

    Attributes:
        sizes: each branch's number of nodes. Numbered across the branches, a node is a "row".
        moves: ``(moves, 3)``: that row c follows rows a and b, or ``START``, or that ``STOP`` does.
        count: the number of features in each image, of at most ``width``.
    """

    sizes: tuple[int, ...]
    moves: Tensor
    move_log_probs: Tensor
    count: Tensor
    width: int

    @abstractmethod
    def parts(self, image: Tensor, row: Tensor, feature: Tensor) -> Any:
        """What a factor is given for these matches. The indexes broadcast together."""

    def discs(self, parts: Any) -> tuple[Tensor, Tensor, Tensor] | None:
        """x, y and radius, if those of three matches in a row cannot overlap."""
        return None

    def usable(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Groups of images, each with the only rows that the program lets them visit."""
        yield torch.arange(len(self.count)), torch.arange(sum(self.sizes))

    def pooled(self, by_row: Tensor) -> Tensor:
        """Add up ``(images, rows, features)`` marginals over rows that stand for one node."""
        return by_row

    @property
    def steps(self) -> int:
        """The number of nodes in the longest branch."""
        return max(self.sizes)

    @property
    def stop(self) -> int:
        """The state of every step after the last visited node."""
        return self.steps * self.width

    def split(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """A state's node (or ``STOP``) and feature."""
        return torch.where(state == self.stop, STOP, state // self.width), state % self.width


def clique_moves(moves: Tensor) -> Tensor:
    """The moves whose b and c are nodes, ordered by c, b and a. If a is ``START``, it opens."""
    cliques = (moves[:, 1:] >= 0).all(1).nonzero()[:, 0]
    return cliques[(moves[cliques] @ (moves.max() + 2) ** torch.arange(3)).argsort()]


class ChainSite(NamedTuple):
    """A step of a ``NodeChain``, or a factor on its latest steps.

    Attributes:
        states: for a step, the two states before it; for a factor, the one to three that it joins.
        factor: log potentials from the ``parts`` of those states. The site's log probability is
            zero instead where the chain has stopped.
    """

    chain: NodeChain
    branch: Tensor
    states: tuple[Tensor, ...]
    factor: Callable[..., Tensor] | None = None


@dataclass(frozen=True)
class Formulas:
    """A measurement y, written once in ``pgmm.models.arithmetic`` for torch and for the kernel.

    Attributes:
        match: the named tuple in which they are given a match's attributes.
        edge: ``(first, second)`` to a tuple of what the other two need of that pair.
        opening: ``(edge, first, second)`` to y, as a tuple.
        triplet: ``(edge, first, second, third, guide)`` to y, given its clique's constants.
        name: the kernel is kept on disk under it. Without one, each process compiles it anew.
    """

    match: Callable[..., Any]
    edge: Callable[..., tuple[Any, ...]]
    opening: Callable[..., tuple[Any, ...]]
    triplet: Callable[..., tuple[Any, ...]]
    name: str | None = None

    def __call__(self, guide: Tensor, *matches: Any) -> Tensor:
        """y along a new last axis, for two or three matches whose attributes are tensors."""
        edge = self.edge(*matches[:2])
        if len(matches) == 2:
            return stacked(self.opening(edge, *matches), matches)
        return stacked(self.triplet(edge, *matches, guide.unbind(-1)), matches)


def stacked(entries: tuple[Any, ...], matches: tuple[Any, ...]) -> Tensor:
    """Numbers and tensors along a new last axis, broadcast with the matches' attributes."""
    like = [match[0] for match in matches]
    tensors = [torch.as_tensor(e, dtype=torch.float64, device=like[0].device) for e in entries]
    return torch.stack(torch.broadcast_tensors(*tensors, *like)[: len(entries)], -1)


class Measurement(NamedTuple):
    """Formulas with their inputs.

    Attributes:
        attributes: the ``match`` of some parts, as tensors of their shape.
        guides: ``(cliques, constants)``.
        entries: ``(2, len(y), len(y))``: where Q can be other than zero, in an opening and in a
            triplet.
    """

    formulas: Formulas
    attributes: tuple[Tensor, ...]
    guides: Tensor
    entries: Tensor


@dataclass(frozen=True, eq=False)
class QuadraticFactor(ABC):
    """A factor yᵀ Q y, that is added on the first two matches and on every three in a row.

    Attributes:
        form: each clique's Q, in the order of ``clique_moves``. Its gradient is the expected y yᵀ.
    """

    form: Tensor

    @abstractmethod
    def clique(self, *parts: Any) -> Tensor:
        """The clique of two or three parts."""

    @abstractmethod
    def measure(self, *parts: Any) -> Tensor:
        """The vector y of these parts, along a new last axis."""

    def measurement(self, parts: Any) -> Measurement | None:
        """The same as formulas, with which the kernel needs no table of triplets."""
        return None

    def __call__(self, *parts: Any) -> Tensor:
        return self.value(self.measure(*parts), self.form[self.clique(*parts)])

    def value(self, y: Tensor, form: Tensor) -> Tensor:
        """yᵀ Q y, broadcast."""
        potentials = (torch.einsum("...p,...pq->...q", y, form) * y).sum(-1)
        return checked_potentials(potentials, type(self).__name__)


class Expectations(NamedTuple):
    """What the posterior over a ``NodeChain`` expects.

    Attributes:
        branch: ``(images, branches + 1)`` probabilities.
        candidates: ``(images, rows, candidates)`` features.
        correspondence: the probability that each row is matched to each of its candidates.
        moves: how often each move is made.
        cliques: each clique's Σ y yᵀ, for the ``QuadraticFactor``.
    """

    branch: Tensor
    candidates: Tensor
    correspondence: Tensor
    moves: Tensor
    cliques: Tensor


# For Collapse.


class CountTable(ABC):
    """The non-zeros of a table, sorted by x, as ``Dyads`` holds them."""

    x: Tensor
    y: Tensor
    count: Tensor

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of x and of y."""

    @property
    @abstractmethod
    def all_ones(self) -> bool:
        """Whether every count is 1."""

    @property
    @abstractmethod
    def row_totals(self) -> Tensor:
        """The number of observations of each x, n(x)."""

    @property
    @abstractmethod
    def shards(self) -> Shards:
        """The table in pieces, for sums over its pairs."""

    @property
    @abstractmethod
    def transposed(self) -> "CountTable":
        """These counts, with x and y exchanged."""


class TableSite(NamedTuple):
    """A site whose probability is ``table[row, column]``. One index is the class, untouched."""

    table: Tensor
    row: Tensor
    column: Tensor


class PathSite(NamedTuple):
    """All the counts of some rows: Π_y [Σ_d levels[x, d, leaf] items[nodes[d, leaf], y]]^n(x,y).

    Attributes:
        levels: ``(rows, depth, leaves)``, with zeros beyond the end of a path.
        items: ``(nodes, columns)``.
        nodes: ``(depth, leaves)``. A short path repeats its last node.
    """

    levels: Tensor
    items: Tensor
    nodes: Tensor
    table: CountTable
    x: Tensor
    leaf: Tensor


class RepeatSite(NamedTuple):
    """A term on the pairs that occur more than once, as Pólya's urn gives it.

    Such a pair has the concentration ``concentration * (weights @ items)[x, y]``.

    Attributes:
        table: those pairs.
        total: the site's log probability, given ``weights @ items`` at them.
    """

    weights: Tensor
    items: Tensor
    concentration: Tensor
    table: CountTable
    total: Callable[[Tensor], Tensor]


class CoupledSite(ABC):
    """A site on the classes of all the members of two plates, which mean field can bound.

    Memberships and logits are ``(members, classes)``. Logits may be off by a constant a member.

    Attributes:
        classes: the values of the two plates' enumerated sites, untouched.
    """

    classes: tuple[Tensor, Tensor]

    @abstractmethod
    def row_logits(self, own: Tensor, columns: Tensor) -> Tensor:
        """``own``, plus the log probability that is expected under the columns' memberships."""

    @abstractmethod
    def column_logits(self, own: Tensor, rows: Tensor) -> Tensor:
        """The mean-field logits of the second plate's classes, given the first's memberships."""

    @abstractmethod
    def expected_log_prob(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The expected log probability under both plates' memberships, with its gradient."""
