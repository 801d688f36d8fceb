"""What is known of some photos' tokens: from labels, or from what an earlier model finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Box
from pgmm.features.token_grid import TokenGrid
from pgmm.inference.ownership.kinds import NO_KIND, Pins
from pgmm.objects.blobs import Region

BODY, CORE = 1.0, 0.5  # ellipses, as shares of a box's sides: probably and surely on the object
SALIENCE = 0.9  # of the body
COVERED = 0.5  # the share of a region, in boxes, from which those take its place


class Anchor(NamedTuple):
    """A category that exists whatever the score says.

    Attributes:
        key: its category's name, or its number in the start. ``None`` is not reported.
        closed: whether it holds only what was labelled so.
        kinds: the start's, that it continues.
    """

    key: str | int | None
    closed: bool = False
    kinds: tuple[int, ...] = ()


class Mark(NamedTuple):
    """An anchor's object: its tokens, and how far each lies from a box's middle, if it has one."""

    anchor: int
    tokens: Array
    reach: Array | None = None

    @classmethod
    def of_box(cls, anchor: int, grid: TokenGrid, box: Box) -> "Mark":
        """A box between the cells' centres still has its nearest token."""
        corners = np.reshape(box, (2, 2))
        offsets = (grid.places(np.arange(len(grid))) - corners.mean(0)) / np.ptp(corners, axis=0)
        reach, inside = 2 * np.linalg.norm(offsets, axis=1), abs(offsets).max(1) <= 0.5
        inside[reach.argmin()], reach[reach.argmin()] = True, 0
        return cls(anchor, np.flatnonzero(inside), reach[inside])

    def within(self, reach: float) -> Array:
        """The tokens so near the middle."""
        return self.tokens if self.reach is None else self.tokens[self.reach <= reach]


@dataclass(frozen=True, eq=False)
class Observed:
    """The marks, and the anchors that are named without a box, by the number of the photo.

    Attributes:
        released: the start's unnamed kinds, with their keys, that labels now divide or name.
    """

    anchors: Sequence[Anchor] = ()
    marks: Mapping[int, Sequence[Mark]] = field(default_factory=dict)
    named: Mapping[int, Sequence[int]] = field(default_factory=dict)
    released: Sequence[Anchor] = ()

    def boxed(self) -> list[tuple[int, Mark]]:
        """Each labelled box of an object that is reported, with its photo."""
        every = ((photo, mark) for photo, own in self.marks.items() for mark in own)
        return [
            (photo, mark)
            for photo, mark in every
            if mark.reach is not None and self.anchors[mark.anchor].key is not None
        ]

    def standing_out(self, grids: Sequence[TokenGrid]) -> list[TokenGrid]:
        """What someone has boxed is salient, whatever the attention was."""
        grids = [*grids]
        for photo, mark in self.boxed():
            salience, body = grids[photo].salience.copy(), mark.within(BODY)
            salience[body] = salience[body].clip(SALIENCE)
            grids[photo] = replace(grids[photo], salience=salience)
        return grids

    def among(self, photo: int, grid: TokenGrid, found: Sequence[Region]) -> list[Region]:
        """A photo's regions, with the marks in the place of those that they cover."""
        marks = self.marks.get(photo, ())
        taken = np.concatenate([np.zeros(0, int), *(mark.tokens for mark in marks)])
        regions = [each for each in found if np.isin(each.tokens, taken).mean() < COVERED]
        for mark in marks:
            core = None if mark.reach is None else mark.within(CORE)
            regions.append(Region(grid, 0, mark.within(BODY), grid.salience, mark.anchor, core))
        names = [*{*self.named.get(photo, ())}]
        if len(names) == 1 and not any(each.anchor == names[0] for each in regions):
            free = [each for each in regions if each.anchor == NO_KIND]
            whole = Region(
                grid, 0, np.flatnonzero(grid.salience >= np.median(grid.salience)), grid.salience
            )
            main = max(free, key=lambda each: each.odds[each.tokens].sum(), default=whole)
            regions = [r for r in regions if r is not main] + [replace(main, anchor=names[0])]
        return regions

    def pins(self, by_photo: Sequence[Sequence[Region]]) -> Pins:
        """For the search for kinds, over all these regions in turn."""
        photos = np.repeat(np.arange(len(by_photo)), [*map(len, by_photo)])
        shown = np.zeros((len(by_photo), len(self.anchors)), bool)
        for photo, anchors in self.named.items():
            shown[photo, anchors] = True
        anchor = np.array([region.anchor for own in by_photo for region in own])
        return Pins(anchor, shown[photos], np.array([a.closed for a in self.anchors], bool))
