"""The categories that a model reports: what it learnt, as named, merged, split and dropped."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.detection.records import DetectedObject
from pgmm.labels.label import plain_name

DROPPED = -1

Key = str | int | None
"""A category's name, or a number if it has none, or ``None`` for what is dropped."""


def unnamed(category: int) -> str:
    """What a category is called until it has a name."""
    return f"category {category}"


def is_unnamed(title: object) -> bool:
    """Whether it is such a title. As a label, it holds objects together and names nothing."""
    return isinstance(title, str) and bool(re.fullmatch(r"category \d+'*", title))


@dataclass(frozen=True)
class LabelMap:
    """The reported category of each group, and the categories' names.

    A *group* is the least that can be told apart: an aspect, or a quarter of a learnt kind.

    Attributes:
        of_group: each group's category, or ``DROPPED``.
        names: each category's, or ``None``.
    """

    of_group: tuple[int, ...]
    names: tuple[str | None, ...]

    def __post_init__(self) -> None:
        if {*self.of_group, DROPPED} != {*range(DROPPED, len(self.names))} or not self.names:
            raise ValueError("its names do not fit its categories")
        object.__setattr__(self, "names", tuple(n and plain_name(n) for n in self.names))

    @classmethod
    def of(cls, keys: Sequence[Key], first: Sequence[Key] = ()) -> Self:
        """Groups with one key are one category, which a text names. ``None`` drops a group.

        Categories are numbered in the order of the keys ``first``, and then as they come.
        """
        distinct = [key for key in dict.fromkeys([*first, *keys]) if key is not None]
        if not distinct:
            raise InputError("no category would be left; keep at least one")
        of_group = (DROPPED if key is None else distinct.index(key) for key in keys)
        return cls(tuple(of_group), tuple(k if isinstance(k, str) else None for k in distinct))

    @property
    def titles(self) -> list[str]:
        """What each category is called. One without a name yields to one that took its title."""
        titles = []
        for number, name in enumerate(self.names):
            title = name or unnamed(number)
            while name is None and title in self.names:
                title += "'"
            titles.append(title)
        return titles

    def key(self, group: int) -> Key:
        """The reverse of ``of``."""
        category = self.of_group[group]
        return None if category == DROPPED else self.names[category] or category

    def number(self, given: Any) -> int:
        """Of a category that is given by its number or its name."""
        if isinstance(given, str):
            if given.strip().isdecimal():
                given = int(given)
            elif plain_name(given) in self.titles:
                return self.titles.index(plain_name(given))
        if not (isinstance(given, int | np.integer) and 0 <= given < len(self.names)):
            raise InputError(
                f"there is no category {given!r}; give a name, or a number from 0 to "
                f"{len(self.names) - 1}"
            )
        return int(given)

    def edited(
        self,
        groups: "Groups",
        names: Mapping[Any, str],
        merge: Iterable[Iterable[Any]],
        split: Iterable[Any],
        drop: Iterable[Any],
    ) -> "LabelMap":
        """The numbers are those before the edit. Categories that get one name are merged."""
        given = {self.number(k): plain_name(name) for k, name in names.items()}
        merges = [sorted({*map(self.number, own)}) for own in merge]
        splits, drops = ({*map(self.number, own)} for own in (split, drop))
        merged = {number for own in merges for number in own}
        if both := (drops & (splits | merged | given.keys())) | (splits & merged):
            raise InputError(f"category {min(both)} is in two edits that conflict; make one first")
        if any(len(own) < 2 for own in merges):
            raise InputError("a merge needs two categories or more, as in 1,2")
        keys: list[Key] = [given.get(n, own or n) for n, own in enumerate(self.names)]
        for own in merges:
            if len(asked := {given[n] for n in own if n in given}) > 1:
                raise InputError(f"the merged categories are named {sorted(asked)}; give one name")
            joined = [keys[number] for number in own]
            key = next((k for k in [*asked, *joined] if isinstance(k, str)), joined[0])
            keys = [key if each in joined else each for each in keys]
        keys = [None if number in drops else key for number, key in enumerate(keys)]
        by_group = [None if c == DROPPED else keys[c] for c in self.of_group]
        for category in sorted(splits):
            keys.append(len(keys))
            for group in groups.lesser_half(np.flatnonzero(np.equal(self.of_group, category))):
                by_group[group] = keys[-1]
            if keys[-1] not in by_group:
                raise InputError(
                    f"category {category} has no halves left; label some of each, and learn again"
                )
        return LabelMap.of(by_group, first=keys)

    def shown(self, objects: Iterable[DetectedObject]) -> list[DetectedObject]:
        """With the category and name of each one's group, and without those that are dropped."""
        titles, pairs = self.titles, ((each, self.of_group[each.group or 0]) for each in objects)
        return [replace(each, category=c, name=titles[c]) for each, c in pairs if c != DROPPED]


@dataclass(frozen=True, eq=False)
class Groups:
    """What a split goes by: each group's learnt kind, its look, and its share of the objects."""

    kinds: Array
    looks: Array
    shares: Array

    def lesser_half(self, groups: Array) -> list[int]:
        """Whole kinds part first, so a split undoes a merge."""
        used = groups[self.shares[groups] > 0]
        units = self.kinds if len({*self.kinds[used]}) > 1 else np.arange(len(self.kinds))
        if len(distinct := np.unique(units[used])) < 2:
            return []
        members = units[used] == distinct[:, None]
        weights = members * self.shares[used]
        centres = weights @ self.looks[used] / weights.sum(1, keepdims=True)
        from scipy.cluster.hierarchy import cut_tree, linkage  # which is slow to import

        side = cut_tree(linkage(centres, "ward"), 2)[:, 0]
        lesser = side != np.bincount(side, weights.sum(1)).argmax()
        return groups[np.isin(units[groups], distinct[lesser])].tolist()  # type: ignore[no-any-return]
