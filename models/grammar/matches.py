"""The correspondence variables V of section V-F, as lazy Pyro distributions.

Stock Pyro calls their ``log_prob`` on every state. The DP handler reads their ingredients instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import Categorical, TorchDistribution, constraints
from pyro.ops.provenance import detach_provenance, get_provenance, track_provenance
from torch import Tensor

from pgmm._runtime.work import map_tasks
from pgmm.models.grammar.chains import START, STOP, Chains
from pgmm.models.grammar.factors import IMPOSSIBLE, Factor, NodeFactor
from pgmm.models.grammar.scenes import Parts, Scenes

RANKING_BUDGET = 200_000  # (node, feature) pairs scored at once, so that they stay in cache


@dataclass(frozen=True, eq=False)
class Matches:
    """The states of one step: ``node * scenes.width + feature``, or :attr:`stop`."""

    scenes: Scenes
    chains: Chains
    move_log_probs: Tensor
    clearance: float

    @property
    def steps(self) -> int:
        """The number of nodes in the longest aspect."""
        return max(self.chains.sizes)

    @property
    def stop(self) -> int:
        """The state of every step after the last observed node."""
        return self.steps * self.scenes.width

    def split(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """A state's node (or ``STOP``) and feature."""
        width = self.scenes.width
        return torch.where(state == self.stop, STOP, state // width), state % width

    def parts(self, image: Tensor, row: Tensor, feature: Tensor) -> Parts:
        """Features matched to the nodes in ``row``."""
        chains = self.chains
        return Parts(self.scenes, image, feature, chains.aspect_of[row], chains.node_of[row], row)

    def shortlist(self, factors: Sequence[Factor], count: int) -> Tensor:
        """Each node's best features under the node factors, ``(images, nodes, count)``."""
        rows, features = torch.arange(len(self.chains.node_of)), torch.arange(self.scenes.width)
        batch = max(RANKING_BUDGET // (len(rows) * len(features)), 1)
        padding = torch.where(self.scenes.real, 0, -torch.inf)
        own = [factor for factor in factors if isinstance(factor, NodeFactor)]

        @torch.no_grad()
        def best(images: Tensor) -> Tensor:
            parts = self.parts(images[:, None, None], rows[:, None], features)
            scores = padding[images, None].expand(-1, len(rows), -1)
            for factor in own:
                scores = scores + (factor.estimate or factor)(parts)
            return scores.topk(min(count, len(features))).indices

        batches = torch.arange(len(self.scenes)).split(batch)
        if all(factor.estimate for factor in own):  # a user's function may call Pyro
            return torch.cat([*map_tasks(best, batches)])
        return torch.cat([*map(best, batches)])

    def states(self, aspect: Tensor, candidates: Tensor) -> Tensor:
        """The states that keep to the candidates, ``(states, *aspect's dimensions, images)``."""
        nodes, chains = torch.arange(self.steps), self.chains
        rows = (chains.first_row[aspect, None] + nodes).clamp(max=len(chains.node_of) - 1)
        features = candidates[torch.arange(len(candidates))[:, None], rows]
        states = (nodes[:, None] * self.scenes.width + features).flatten(-2)
        return torch.nn.functional.pad(states, (0, 1), value=self.stop).movedim(-1, 0)


_joint_shape = lru_cache(maxsize=256)(lambda *shapes: torch.Size(np.broadcast_shapes(*shapes)))


class Lazy(TorchDistribution):
    """A distribution that keeps the aspect and the latest states, and computes nothing yet."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, matches: Matches, aspect: Tensor, states: Sequence[Tensor], event_shape: Sequence[int]
    ) -> None:
        self.matches, self.aspect, self.states = matches, aspect, tuple(states)
        batch_shape = _joint_shape(
            *(detach_provenance(value).shape for value in (matches.scenes.count, aspect, *states))
        )
        super().__init__(batch_shape, torch.Size(event_shape), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        if torch.Size(batch_shape) == self.batch_shape:
            return self
        raise NotImplementedError("the grammar's sites take one plate, over the images")

    def log_prob(self, value: Tensor) -> Tensor:
        # Tools such as render_model follow dependencies through tagged tensors.
        inputs = (self.aspect, *self.states, value, self.matches.move_log_probs)
        result = self.evaluate(*map(detach_provenance, inputs[:-1]))
        return track_provenance(result, get_provenance(inputs))  # type: ignore[no-any-return]

    def evaluate(self, aspect: Tensor, *states: Tensor) -> Tensor:
        """The log probability at plain tensors; the last is the site's own value."""
        raise NotImplementedError


class NextMatch(Lazy):
    """The next observed node, by equation 5, and a feature for it, chosen uniformly.

    The features of a triplet must be ``clearance`` times the sum of their radii apart. The aspect
    after the last stands for no object.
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

    def enumerate_support(self, expand: bool = True) -> Tensor:
        states = torch.arange(self.matches.stop + 1).reshape(-1, *[1] * len(self.batch_shape))
        return states.expand(-1, *self.batch_shape) if expand else states

    def sample(self, sample_shape: Any = ()) -> Tensor:
        logits = detach_provenance(self.log_prob(self.enumerate_support(expand=False)))
        return Categorical(logits=logits.movedim(0, -1)).sample(sample_shape)  # type: ignore[no-any-return]

    def evaluate(self, aspect: Tensor, *states: Tensor) -> Tensor:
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


class Potential(Lazy):
    """A factor on the latest matches, observed at an empty value like ``pyro.factor``'s.

    It is zero where the chain has stopped, and where the matches are impossible anyway.
    """

    support = constraints.real_vector

    def __init__(
        self, factor: Factor, matches: Matches, aspect: Tensor, states: Sequence[Tensor]
    ) -> None:
        self.factor = factor
        super().__init__(matches, aspect, states[-factor.arity :], (0,))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return torch.empty(*sample_shape, *self.batch_shape, 0)

    def evaluate(self, aspect: Tensor, *states: Tensor) -> Tensor:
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
