"""Which nodes can follow which: the observability model P(u | y) of section V-B, as moves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.models.protocol import IMPOSSIBLE, START, STOP, clique_moves


@dataclass(frozen=True)
class Observability:
    """Each node is observed with its own probability λ, unless a limit forces it to be.

    Forcing keeps the model normalised and λ's M-step exact. At least two nodes are observed.

    Attributes:
        max_skip: the most nodes that can be missing in a row.
        two_per_triplet: the paper's rule that no three nodes in a row have two missing.
    """

    max_skip: int = 2
    two_per_triplet: bool = False

    def __post_init__(self) -> None:
        if self.max_skip < 0:
            raise InputError(f"max_skip must be 0 or more, not {self.max_skip}")

    def may_miss(self, size: int, first: int, second: int, node: int) -> bool:
        """Whether ``node`` can be missing, when ``first`` and ``second`` were observed last."""
        still_needed = (first == START) + (second == START)
        if size - node <= still_needed or node - second > self.max_skip:
            return False
        just_missed = node - second > 1 or second - first > 1
        return not (self.two_per_triplet and just_missed)


@cache
def _moves(size: int, rule: Observability) -> tuple[Tensor, Tensor]:
    """One aspect's moves (a, b, c), and the free choices (observed, missing) that each makes."""
    moves, choices = [], []

    def options(first: int, second: int) -> Iterator[int]:
        for node in range(second + 1, size):
            yield node
            if not rule.may_miss(size, first, second, node):
                return
        yield STOP

    pairs = [(START, START)]
    for first, second in pairs:
        for third in options(first, second):
            choice = torch.zeros(size, 2, dtype=torch.float64)
            choice[second + 1 : size if third == STOP else third, 1] = 1
            if third != STOP:
                choice[third, 0] = rule.may_miss(size, first, second, third)
                if (second, third) not in pairs:
                    pairs.append((second, third))
            moves.append((first, second, third))
            choices.append(choice.ravel())
    return torch.tensor(moves), torch.stack(choices)


class Chains:
    """The chains over observed nodes of every aspect. Nodes are numbered across aspects ("rows").

    A move (a, b, c) says that c is the next observed node after a and b. A clique is a move that
    has a geometry: b and c are nodes. It is an opening if a is ``START``, and else a triplet.

    Attributes:
        sizes: the number of nodes in each aspect.
        first_row: where each aspect's nodes begin, followed by the total.
        aspect_of, node_of: each row's aspect, and its number within it.
        moves: ``(moves, 3)`` rows, ``START`` or ``STOP``.
        move_aspect: the aspect of each move.
        clique_moves: the moves that are cliques, ordered by c, then b, then a.
        cliques: ``(cliques, 3)``.
    """

    def __init__(self, sizes: Sequence[int], rule: Observability) -> None:
        if not sizes or min(sizes) < 3:
            raise InputError(f"a grammar needs aspects of 3 nodes or more, not {list(sizes)}")
        self.sizes = tuple(sizes)
        self.first_row = torch.tensor([0, *sizes]).cumsum(0)
        self.aspect_of = torch.repeat_interleave(torch.tensor(sizes))
        self.node_of = torch.cat([torch.arange(size) for size in sizes])

        moves, choices = zip(*(_moves(size, rule) for size in sizes), strict=True)
        self.move_aspect = torch.repeat_interleave(torch.tensor([len(part) for part in moves]))
        local = torch.cat(moves)
        firsts = torch.tensor([0, *map(len, moves)]).cumsum(0), 2 * self.first_row
        pairs = zip(choices, torch.stack(firsts, 1), strict=False)
        self._chooser, self._chosen = torch.cat([own.nonzero() + first for own, first in pairs]).T
        self.moves = torch.where(local < 0, local, local + self.first_row[self.move_aspect, None])
        self._move_table = torch.full((len(sizes) + 1, *[max(sizes) + 2] * 3), -1)
        self._move_table[self.move_aspect, *local.T] = torch.arange(len(local))

        self.clique_moves = clique_moves(self.moves)
        self.cliques = self.moves[self.clique_moves]
        self._clique_of_move = torch.full((len(local),), -1)
        self._clique_of_move[self.clique_moves] = torch.arange(len(self.cliques))

    def move(self, aspect: Tensor, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
        """The move among an aspect's own node numbers, or -1 if there is none such."""
        return self._move_table[aspect, first, second, third]

    def clique(self, aspect: Tensor, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
        """The clique among an aspect's own node numbers."""
        return self._clique_of_move[self.move(aspect, first, second, third)]

    def can_follow(self, aspect: Tensor, nodes: Sequence[Tensor]) -> Tensor:
        """Whether one, two or three of an aspect's own nodes can be observed in a row."""
        table = self._move_table >= 0
        for _ in range(3 - len(nodes)):
            table = table.any(1)
        return table[aspect, *nodes] & (nodes[-1] != STOP)

    def move_log_probs(self, observed: Tensor) -> Tensor:
        """Each move's log probability (equation 5), from ``(nodes, 2)`` values of (λ, 1 - λ)."""
        terms = observed.log().ravel()[self._chosen]
        return torch.zeros(len(self.moves), dtype=terms.dtype).index_add(0, self._chooser, terms)

    @cached_property
    def skipped(self) -> Tensor:
        """How many missing nodes each move passes over."""
        _, second, third = self.moves.T
        before = torch.where(second == START, self.first_row[self.move_aspect] - 1, second)
        return torch.where(third == STOP, self.first_row[self.move_aspect + 1], third) - before - 1

    def reweighted(self, log_probs: Tensor, log_weights: Tensor) -> Tensor:
        """The moves' log probabilities with these added, normalised after each two nodes."""
        if not isinstance(log_weights, Tensor) or log_weights.shape != log_probs.shape:
            raise InputError(
                f"move_weights must be a tensor with a number for each of the {len(log_probs)} "
                "moves; compute it from grammar.chains.moves or grammar.chains.skipped"
            )
        logits = (log_probs + log_weights).clamp(min=IMPOSSIBLE)
        context, rivals = self._rivals
        return logits - torch.where(rivals >= 0, logits[rivals], -torch.inf).logsumexp(1)[context]

    @cached_property
    def _rivals(self) -> tuple[Tensor, Tensor]:
        """Each move's row in a table of the moves that begin alike, which is padded with -1."""
        table = self._move_table.flatten(0, 2)
        table = table[(table >= 0).any(1)]
        return (table >= 0).nonzero()[table[table >= 0].argsort(), 0], table

    def move_shares(self, aspects: Tensor, observed: Tensor) -> Tensor:
        """The share of scenes that make each move, from those of the aspects and from λ."""
        chances, (first, second, third) = self.move_log_probs(observed).exp(), self.moves.T
        opening: Tensor = chances * aspects[self.move_aspect] * (second == START)
        shares = opening
        for _ in range(max(self.sizes)):
            reached = chances.new_zeros(2 * [len(self.node_of) + 2])  # with START and STOP
            reached.index_put_((second, third), shares, accumulate=True)
            shares = opening + chances * reached[first, second]
        return shares

    def choice_counts(self, move_counts: Tensor) -> Tensor:
        """How often each node was freely observed and missing, ``(nodes, 2)``."""
        counts = move_counts.new_zeros(2 * len(self.node_of))
        return counts.index_add(0, self._chosen, move_counts[self._chooser]).reshape(-1, 2)
