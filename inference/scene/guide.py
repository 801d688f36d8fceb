"""The amortised guide: a small network on frozen tokens, in which each token proposes a box.

Places and boxes are in cells of the grid, whose top left corner is (0, 0).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

WINDOW = 16  # tokens along a side of what the guide sees at once
WHOLE = 400  # tokens: a grid up to this size is one window
CHANNELS, HEADS, KEY = 96, 4, 16
HALF_SIDE = 1.8  # in standard deviations of a token's attention; √3 for a filled rectangle
AT_ONCE = 16  # windows


class Proposals(NamedTuple):
    """For each token: the logit that it is at an object's middle, that box, and class logits."""

    objectness: Tensor
    boxes: Tensor
    classes: Tensor


def cell_centres(rows: int, columns: int) -> Tensor:
    """x and y of each token, row after row."""
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) + 0.5


class _Block(nn.Module):
    """A depthwise convolution and a perceptron, added to the input."""

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, groups=CHANNELS)
        self.mix = nn.Sequential(
            nn.LayerNorm(CHANNELS),
            nn.Linear(CHANNELS, CHANNELS),
            nn.GELU(),
            nn.Linear(CHANNELS, CHANNELS),
        )

    def forward(self, grid: Tensor) -> Tensor:
        return grid + self.mix(self.local(grid.movedim(3, 1)).movedim(1, 3))  # type: ignore[no-any-return]


class Guide(nn.Module):
    """Each attention head asks which tokens are on the same object as this one.

    A box is the mean and the spread of their places, with a correction. Attention starts at the
    tokens that are near and alike, so the boxes are roughly right before any training.
    """

    def __init__(self, dimensions: int, categories: int) -> None:
        super().__init__()
        self.embed = nn.Linear(dimensions, CHANNELS)
        self.blocks = nn.Sequential(_Block(), _Block(), nn.LayerNorm(CHANNELS))
        self.query, self.key = (nn.Linear(CHANNELS, HEADS * KEY) for _ in range(2))
        self.log_likeness = nn.Parameter(torch.linspace(1.5, 2.5, HEADS))
        self.log_nearness = nn.Parameter(torch.linspace(0.0, -3.0, HEADS))
        self.hidden = nn.Sequential(nn.Linear(CHANNELS + 4 * HEADS, CHANNELS), nn.GELU())
        self.last = nn.Linear(CHANNELS, 1 + HEADS + 4)
        self.classify = nn.Linear(dimensions, categories)
        for layer in self.last, self.query, self.classify:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(
        self, grids: Tensor, asked: Tensor | None = None, dropout: Tensor | float = 1.0
    ) -> Proposals:
        """From ``(windows, rows, columns, dimensions)`` unit vectors.

        In training only the ``(windows, some)`` tokens that are ``asked`` answer, to save time,
        and the inputs are multiplied by a ``dropout`` mask.
        """
        places, tokens = cell_centres(*grids.shape[1:3]), grids.flatten(1, 2)
        scaled = grids * (dropout * grids.shape[-1] ** 0.5)
        every = self.blocks(self.embed(scaled)).flatten(1, 2)
        asked = torch.arange(len(places)).expand(len(grids), -1) if asked is None else asked
        own = torch.arange(len(grids))[:, None], asked
        channels, place = every[own], places[asked]

        query, key = (
            each.unflatten(2, (HEADS, KEY)).transpose(1, 2)
            for each in (self.query(channels) / KEY**0.5, self.key(every))
        )
        likeness, nearness = (
            p.exp()[:, None, None] for p in (self.log_likeness, self.log_nearness)
        )
        logits = (query @ key.mT).addcmul(-nearness, torch.cdist(place, places[None])[:, None])
        attention = logits.addcmul(likeness, (tokens[own] @ tokens.mT)[:, None]).softmax(3)

        votes = self.classify(scaled.flatten(1, 2)) / 4
        powers = torch.cat([places, places**2], 1).expand(len(grids), -1, -1)
        attended = attention.flatten(1, 2) @ torch.cat([powers, votes], 2)
        attended = attended.unflatten(1, (HEADS, -1)).transpose(1, 2)
        mean, square = attended[..., :2], attended[..., 2:4]
        spread = ((square - mean**2).clamp(min=0) + 1 / 12).sqrt()  # a cell's own variance

        moments = torch.cat([(mean - place[:, :, None]) / spread, spread.log()], 3).flatten(2)
        outputs = self.last(self.hidden(torch.cat([channels, moments], 2)))
        objectness, blend, shift, stretch = outputs.split([1, HEADS, 2, 2], 2)
        blend = blend.softmax(2)[..., None]
        half = HALF_SIDE * (blend * spread).sum(2)
        middle, half = (blend * mean).sum(2) + shift * half, half * stretch.clamp(max=3).exp()
        boxes = torch.cat([middle - half, middle + half], 2)
        return Proposals(objectness[..., 0] - 3, boxes, (blend * attended[..., 4:]).sum(2))

    @torch.no_grad()
    def propose(self, grid: Tensor) -> Proposals:
        """For a grid of any size, at a cost linear in its area.

        Windows overlap by half, and each token answers from the one in whose middle it lies.
        """
        if grid.shape[0] * grid.shape[1] <= WHOLE:
            return Proposals(*(each[0] for each in self(grid[None])))
        rows, columns = (min(WINDOW, side) for side in grid.shape[:2])
        (tops, row_of), (lefts, column_of) = (_windows(side) for side in grid.shape[:2])
        corners = torch.cartesian_prod(tops, lefts)
        answers = [
            self(torch.stack([grid[y : y + rows, x : x + columns] for y, x in some.tolist()]))
            for some in corners.split(AT_ONCE)
        ]
        window = (row_of[:, None] * len(lefts) + column_of).flatten()
        corner = corners[window].flip(1)
        x, y = (cell_centres(*grid.shape[:2]).long() - corner).T
        objectness, boxes, classes = (
            torch.cat(a)[window, y * columns + x] for a in zip(*answers, strict=True)
        )
        return Proposals(objectness, boxes + corner.repeat(1, 2), classes)


def _windows(side: int) -> tuple[Tensor, Tensor]:
    """Along one axis: where each window starts, and the number of each token's."""
    last = max(side - WINDOW, 0)
    starts = torch.tensor([*range(0, last, WINDOW // 2), last])
    return starts, (torch.arange(side)[:, None] + 0.5 - starts - WINDOW / 2).abs().argmin(1)
