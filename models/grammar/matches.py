"""The correspondence variables V of section V-F, as lazy Pyro distributions.

Stock Pyro calls their ``log_prob`` on every state. The DP handler reads their ``structure``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from pyro.distributions import Categorical, constraints
from pyro.ops.provenance import detach_provenance, get_provenance, track_provenance
from torch import Tensor

from pgmm.models.grammar.chains import Chains
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Parts, Scenes
from pgmm.models.lazy import LazyDistribution
from pgmm.models.protocol import IMPOSSIBLE, START, STOP, ChainSite, NodeChain


@dataclass(frozen=True, eq=False)
class Matches(NodeChain):
    """The chains of a grammar's aspects over some scenes.

    Their branches are the aspects. With two ``views``, their mirror images follow them.
    """

    scenes: Scenes
    chains: Chains
    clearance: float
    views: int
    categories: tuple[int, ...]

    @classmethod
    def of(cls, scenes: Scenes, grammar: Grammar, move_log_probs: Tensor) -> "Matches":
        """The features of a triplet must be ``clearance`` times the sum of their radii apart."""
        chains, views, geometry = grammar.branches, grammar.views, grammar.components.geometry
        chain = chains.sizes, chains.moves, move_log_probs.repeat(views), scenes.count, scenes.width
        return cls(*chain, scenes, chains, geometry.clearance, views, grammar.categories)

    def usable(self) -> Iterator[tuple[Tensor, Tensor]]:
        if self.scenes.owner is None or not self.categories:
            yield from super().usable()
            return
        of_row = torch.tensor(self.categories * self.views)[self.chains.aspect_of]
        for owner in (owners := self.scenes.owner).unique():
            yield (owners == owner).nonzero()[:, 0], (of_row == owner).nonzero()[:, 0]

    def pooled(self, by_row: Tensor) -> Tensor:
        return torch.unflatten(by_row, 1, (self.views, -1)).sum(1)

    def parts(self, image: Tensor, row: Tensor, feature: Tensor) -> Parts:
        chains, mirrored = self.chains, None
        if self.views > 1:
            mirrored, row = row >= (rows := len(chains.node_of) // self.views), row % rows
        aspect, node = chains.aspect_of[row], chains.node_of[row]
        return Parts(self.scenes, image, feature, aspect, node, row, mirrored)

    def discs(self, parts: Parts) -> tuple[Tensor, Tensor, Tensor]:
        return parts.x, parts.y, self.clearance * parts.log_size.exp()


_joint_shape = lru_cache(maxsize=256)(lambda *shapes: torch.Size(np.broadcast_shapes(*shapes)))


class _OnStates(LazyDistribution):
    """A distribution that keeps the aspect and the latest states, and computes nothing yet."""

    def __init__(
        self, matches: Matches, aspect: Tensor, states: Sequence[Tensor], event_shape: Sequence[int]
    ) -> None:
        self.matches, self.aspect, self.states = matches, aspect, tuple(states)
        batch_shape = _joint_shape(
            matches.scenes.count.shape, aspect.shape, *[state.shape for state in states]
        )
        super().__init__(batch_shape, event_shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        if torch.Size(batch_shape) == self.batch_shape:
            return self
        raise NotImplementedError("the grammar's sites take one plate, over the images")

    def log_prob(self, value: Tensor) -> Tensor:
        # Tools such as render_model follow dependencies through tagged tensors.
        inputs = (self.aspect, *self.states, value, self.matches.move_log_probs)
        result = self._evaluate(*map(detach_provenance, inputs[:-1]))
        return track_provenance(result, get_provenance(inputs))  # type: ignore[no-any-return]

    def _evaluate(self, aspect: Tensor, *states: Tensor) -> Tensor:
        """The log probability at plain tensors; the last is the site's own value."""
        raise NotImplementedError


class NextMatch(_OnStates):
    """The next observed node, by equation 5, and a feature for it, chosen uniformly.

    The aspect after the last stands for no object.
    """

    has_enumerate_support = True

    def __new__(cls, *args: Any, logits: Tensor | None = None) -> Any:
        # TraceEnum_ELBO.compute_marginals returns ``type(distribution)(logits=...)``.
        return super().__new__(cls) if logits is None else Categorical(logits=logits)

    def __init__(self, matches: Matches, aspect: Tensor, previous: Sequence[Tensor]) -> None:
        super().__init__(matches, aspect, previous, ())

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.matches.stop)

    def structure(self, value: Tensor) -> ChainSite:
        """What the DP handler reads."""
        return ChainSite(self.matches, self.aspect, self.states)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        states = torch.arange(self.matches.stop + 1).reshape(-1, *[1] * len(self.batch_shape))
        return states.expand(-1, *self.batch_shape) if expand else states

    def sample(self, sample_shape: Any = ()) -> Tensor:
        logits = detach_provenance(self.log_prob(self.enumerate_support(expand=False)))
        return Categorical(logits=logits.movedim(0, -1)).sample(sample_shape)  # type: ignore[no-any-return]

    def _evaluate(self, aspect: Tensor, *states: Tensor) -> Tensor:
        matches, count = self.matches, self.matches.scenes.count
        *previous, (node, feature) = map(matches.split, states)
        first, second = ([torch.tensor(START)] * 2 + [node for node, _ in previous])[-2:]
        move = matches.chains.move(aspect, first, second, node)
        of_move = torch.where(move >= 0, matches.move_log_probs[move], IMPOSSIBLE)
        finished = (second == STOP) | (aspect == len(matches.chains.sizes))
        of_move = torch.where(finished & (node == STOP), 0.0, of_move)

        free, images = feature < count, torch.arange(len(count))
        new = Parts.of_features(matches.scenes, images, feature)
        for _, taken in previous:
            old = Parts.of_features(matches.scenes, images, taken)
            room = matches.clearance * (old.log_size.exp() + new.log_size.exp())
            free = free & ((old.position - new.position).abs() >= room)
        of_feature = torch.where(free, -count.clamp(min=1).double().log(), IMPOSSIBLE)
        return of_move + torch.where(node == STOP, 0.0, of_feature)


class MatchFactor(_OnStates):
    """A factor on the matches of ``states``, observed at an empty value like ``pyro.factor``'s.

    It is zero where the chain has stopped, and where the matches are impossible anyway.
    """

    support = constraints.real_vector

    def __init__(
        self,
        factor: Callable[..., Tensor],
        matches: Matches,
        aspect: Tensor,
        states: Sequence[Tensor],
    ) -> None:
        self.factor = factor
        super().__init__(matches, aspect, states, (0,))

    def structure(self, value: Tensor) -> ChainSite:
        """What the DP handler reads."""
        return ChainSite(self.matches, self.aspect, self.states, self.factor)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return torch.empty(*sample_shape, *self.batch_shape, 0)

    def _evaluate(self, aspect: Tensor, *states: Tensor) -> Tensor:
        matches, chains = self.matches, self.matches.chains
        nodes, features = zip(*map(matches.split, states[:-1]), strict=True)
        possible = chains.can_follow(aspect, nodes).expand(self.batch_shape)
        where = possible.nonzero(as_tuple=True)

        def pick(values: Tensor) -> Tensor:
            return values.expand(self.batch_shape)[where]

        first_row = chains.first_row[pick(aspect)]
        parts = [
            matches.parts(where[-1], first_row + pick(node), pick(feature))
            for node, feature in zip(nodes, features, strict=True)
        ]
        zeros = torch.zeros(self.batch_shape, dtype=torch.float64)
        return zeros.index_put(where, self.factor(*parts))
