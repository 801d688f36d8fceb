"""Which kinds of object a folder holds, by one score: the held-out likelihood of their looks.

A region's mean look is von Mises-Fisher around its kind's, or it is of no kind. Each is scored with
its own photo left out, so a kind gains nothing from what it has learnt by heart. Kinds are added,
deleted, split and merged for as long as that raises the score. A label is an observed kind:
such a region stays in a kind of its name, and no move may join two names.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.features.token_grid import unit
from pgmm.models.ownership.programs import CONCENTRATION

CHANCE = 0.3  # the cosine to a kind's look at which a region is as likely to be of no kind
LONE = 0.6  # the usual cosine of a kind that one photo shows, as of those that many do
NO_KIND = -1
MOST_ROUNDS = 8
SHOWN = 3.0  # nats for a kind that the region's photo is said to show
NEIGHBOURS = 4  # the regions that a new kind begins with, and the kinds that one may merge with


class Kinds(NamedTuple):
    """The commonest first.

    Attributes:
        labels: each region's kind, or ``NO_KIND``.
        looks: each kind's mean direction.
        usual: the mean cosine of its regions to that, each with its own photo left out.
        anchors: the anchor that each kind is, or ``NO_KIND``.
        scores: the score after each round of moves, and last that of these kinds.
    """

    labels: Array
    looks: Array
    usual: Array
    anchors: Array
    scores: list[tuple[int, float]]


class Pins(NamedTuple):
    """What labels say. An *anchor* is a name, which one kind has or several.

    Attributes:
        anchor: each region's, or ``NO_KIND``.
        shown: ``(regions, anchors)``: which the region's photo shows somewhere.
        closed: which anchors take no other regions.
    """

    anchor: Array
    shown: Array
    closed: Array


class _Move(NamedTuple):
    gain: float
    old: tuple[int, ...]
    new: list[Array]


@dataclass(eq=False)
class KindSearch:
    """A kind is an array of region numbers.

    Attributes:
        looks: each region's mean direction.
        weights: how much of an observation each is, at most 1.
        photos: each one's photo, in rising order.
    """

    looks: Array
    weights: Array
    photos: Array
    random: np.random.Generator
    concentration: float = CONCENTRATION
    pins: Pins | None = None
    _known: dict[bytes, float] = field(default_factory=dict)

    def run(self, wanted: int | None = None, most: int | None = None) -> Kinds:
        """The best kinds, or the best ``wanted`` that can be had. There is at least one."""
        kinds, scores = self._anchored(), list[tuple[int, float]]()
        for _ in range(MOST_ROUNDS):
            trial = self._improved(self._reassigned(kinds + self._additions(kinds)))
            if scores and self.score(trial) <= scores[-1][1]:
                break
            kinds = trial
            scores.append((len(kinds), self.score(kinds)))
        kinds = kinds or [np.arange(len(self.looks))]
        least = len({*map(self._anchor, kinds)} - {NO_KIND})
        count = max(min(wanted or len(kinds), most or np.inf), least)
        while len(kinds) > count:
            kinds = _applied(kinds, max(self._fewer(kinds), key=lambda move: move.gain))
        while len(kinds) < count and (
            moves := [m for m in self._splits(kinds) if m.gain > -np.inf]
        ):
            kinds = _applied(kinds, max(moves, key=lambda move: move.gain))
        if len(settled := self._reassigned(kinds)) == len(kinds):
            kinds = max(kinds, settled, key=self.score)
        labels = self._labels(kinds)
        usual = np.array([np.average(self._held_out(k)[0], weights=self.weights[k]) for k in kinds])
        anchors = np.array([*map(self._anchor, kinds)])
        usual[(anchors != NO_KIND) & (usual == 0)] = LONE
        scores.append((len(kinds), self.score(kinds)))
        return Kinds(labels, self._centres(kinds), usual.clip(CHANCE, 1), anchors, scores)

    def _anchor(self, kind: Array) -> int:
        return NO_KIND if self.pins is None else int(self.pins.anchor[kind].max())

    def _anchored(self) -> list[Array]:
        """Each anchor with the regions that are most like it. How common each is is yet unknown."""
        if (pins := self.pins) is None:
            return []
        seeds = [np.flatnonzero(pins.anchor == number) for number in range(len(pins.closed))]
        kinds = [seed for seed in seeds if len(seed)]
        for _ in range(3 if kinds else 0):
            ratios = self.concentration * (self.looks @ self._centres(kinds).T - CHANCE)
            labels = self._constrained(np.pad(ratios, ((0, 0), (0, 1))), kinds).argmax(1)
            kinds = [np.flatnonzero(labels == number) for number in range(len(kinds))]
        return self._improved(kinds)

    def _constrained(self, ratios: Array, kinds: list[Array]) -> Array:
        if (pins := self.pins) is None:
            return ratios
        anchors, pinned = np.array([*map(self._anchor, kinds), NO_KIND]), pins.anchor != NO_KIND
        named, free = anchors != NO_KIND, ratios.copy()
        ratios[:, named] += np.where(pins.closed, -np.inf, SHOWN * pins.shown)[:, anchors[named]]
        ratios[pinned] = np.where(pins.anchor[pinned, None] == anchors, free[pinned], -np.inf)
        return ratios

    def _obedience(self, kinds: list[Array]) -> tuple[int, int]:
        """How many regions are pinned to their kind's anchor, and are intruders in a closed one."""
        if (pins := self.pins) is None:
            return 0, 0
        own = [(pins.anchor[k] == a, a) for k in kinds if (a := self._anchor(k)) != NO_KIND]
        return sum(kept.sum() for kept, _ in own), sum(
            (~kept).sum() for kept, a in own if pins.closed[a]
        )

    def merged(self, labels: Array, most: int | None = None) -> Array:
        """New labels, the commonest first, after the merges that gain or that ``most`` needs."""
        kinds = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        while len(kinds) > 1:
            pairs = combinations(range(len(kinds)), 2)
            best = max((self._merge(kinds, *pair) for pair in pairs), key=lambda move: move.gain)
            if best.gain < 0 and len(kinds) <= (most or len(kinds)):
                break
            kinds = _applied(kinds, best)
        return self._labels(kinds)

    def _labels(self, kinds: list[Array]) -> Array:
        """It sorts the kinds by their weight."""
        kinds.sort(key=lambda kind: -self.weights[kind].sum())
        labels = np.full(len(self.looks), NO_KIND)
        for number, kind in enumerate(kinds):
            labels[kind] = number
        return labels

    def score(self, kinds: list[Array]) -> float:
        """The held-out log likelihood, over that of no kind at all."""
        return sum(map(self._worth, kinds))

    def _held_out(self, kind: Array) -> tuple[Array, Array]:
        """Each member's cosine to the kind's look, and the kind's weight, without its photo."""
        looks, weights = self.looks[kind], self.weights[kind]
        _, firsts, photo = np.unique(self.photos[kind], return_index=True, return_inverse=True)
        sums, totals = (np.add.reduceat(v, firsts) for v in (weights[:, None] * looks, weights))
        others = unit(sums.sum(0) - sums)[photo]
        return np.einsum("rd,rd->r", looks, others), (totals.sum() - totals)[photo]

    def _log_ratio(self, cosines: Array, weight: Array) -> Array:
        share = weight.clip(1e-9) / self.weights.sum()
        return np.asarray(self.concentration * (cosines - CHANCE) + np.log(share))

    def _worth(self, kind: Array) -> float:
        if (key := kind.tobytes()) not in self._known:
            ratios = self._log_ratio(*self._held_out(kind))
            if self.pins and (anchor := self._anchor(kind)) != NO_KIND:
                ratios += SHOWN * self.pins.shown[kind, anchor]
            self._known[key] = float(self.weights[kind] @ ratios.clip(0))
        return self._known[key]

    def _centres(self, kinds: list[Array]) -> Array:
        return unit(np.stack([self.weights[kind] @ self.looks[kind] for kind in kinds]))

    def _ratios(self, kinds: list[Array]) -> Array:
        """``(regions, kinds + 1)`` held-out log ratios. The last, for no kind, is zero."""
        ratios = np.zeros((len(self.looks), len(kinds) + 1))
        if kinds:
            weights = np.array([self.weights[kind].sum() for kind in kinds])
            ratios[:, :-1] = self._log_ratio(self.looks @ self._centres(kinds).T, weights)
        for number, kind in enumerate(kinds):
            ratios[kind, number] = self._log_ratio(*self._held_out(kind))
        return self._constrained(ratios, kinds)

    def _reassigned(self, kinds: list[Array]) -> list[Array]:
        """Hard EM. A kind that no region prefers is gone."""
        for _ in range(3):
            labels = self._ratios(kinds).argmax(1)
            kinds = [np.flatnonzero(labels == n) for n in np.unique(labels) if n < len(kinds)]
        return kinds

    def _additions(self, kinds: list[Array]) -> list[Array]:
        """Small groups of like regions, each of which explains its first better than is done."""
        explained, taken, added = self._ratios(kinds).max(1), np.zeros(len(self.looks), bool), []
        pinned = taken.copy() if self.pins is None else self.pins.anchor != NO_KIND
        for seed in np.argsort(self.random.exponential(size=len(taken)) / self.weights):
            if not (taken[seed] or pinned[seed]):
                near = np.argsort(-(self.looks @ self.looks[seed]))[: 2 * NEIGHBOURS]
                near = near[~pinned[near]]
                for kind in np.sort(near), np.sort(near[:NEIGHBOURS]):
                    if self._worth(kind) > self.weights[kind] @ explained[kind]:
                        added.append(kind)
                        taken[near] = True
                        break
                taken[near[:NEIGHBOURS]] = True
        return added

    def _improved(self, kinds: list[Array]) -> list[Array]:
        """Take the moves that gain, the best first, and as many at once as touch other kinds."""
        for propose in self._fewer, self._splits, self._fewer:
            while moves := sorted((m for m in propose(kinds) if m.gain > 0), key=lambda m: -m.gain):
                gone, new = set[int](), list[Array]()
                for move in moves:
                    if gone.isdisjoint(move.old):
                        gone, new = gone | {*move.old}, new + move.new
                kinds = _applied(kinds, _Move(0, (*gone,), new))
            kinds = self._reassigned(kinds)
        return kinds

    def _move(self, kinds: list[Array], old: tuple[int, ...], new: list[Array]) -> _Move:
        before = [kinds[number] for number in old]
        if self._obedience(new) != self._obedience(before):
            return _Move(-np.inf, old, new)
        return _Move(self.score(new) - self.score(before), old, new)

    def _merge(self, kinds: list[Array], first: int, second: int) -> _Move:
        return self._move(kinds, (first, second), [np.union1d(kinds[first], kinds[second])])

    def _fewer(self, kinds: list[Array]) -> Iterator[_Move]:
        """Merging two kinds that look alike, or deleting one and sharing out its regions."""
        if len(kinds) < 2:
            return
        centres, ratios = self._centres(kinds), self._ratios(kinds)
        for first, near in enumerate(np.argsort(-centres @ centres.T)[:, : NEIGHBOURS + 1]):
            for second in near[near != first].tolist():
                yield self._merge(kinds, first, second)
            own, rest = kinds[first], np.delete(np.arange(len(kinds) + 1), first)
            heir = rest[ratios[own][:, rest].argmax(1)]
            heirs = np.unique(heir[heir < len(kinds)]).tolist()
            grown = [np.union1d(kinds[number], own[heir == number]) for number in heirs]
            yield self._move(kinds, (first, *heirs), grown)

    def _splits(self, kinds: list[Array]) -> Iterator[_Move]:
        """Two-means, from the direction in which a kind varies most."""
        for number, kind in enumerate(kinds):
            looks, weights = self.looks[kind], self.weights[kind]
            spread = looks - np.average(looks, 0, weights)
            axis = spread[np.linalg.norm(spread * weights[:, None], axis=1).argmax()]
            for _ in range(8):
                axis = unit(weights * (spread @ axis) @ spread)
            side = spread @ axis > 0
            for _ in range(4):
                if side.any() and not side.all():
                    side = (looks @ self._centres([kind[~side], kind[side]]).T).argmax(1) == 1
            if min(len(np.unique(self.photos[kind[half]])) for half in (side, ~side)) > 1:
                yield self._move(kinds, (number,), [kind[side], kind[~side]])


def _applied(kinds: list[Array], move: _Move) -> list[Array]:
    return [kind for number, kind in enumerate(kinds) if number not in move.old] + move.new
