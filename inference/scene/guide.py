"""The amortised guide: a small network on frozen tokens, in which each token proposes an object.

Places and boxes are in cells of the grid, whose top left corner is (0, 0).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

WINDOW = 16  # tokens along a side of what the guide sees at once
WHOLE = 800  # tokens: a grid up to this size is one window
CHANNELS, HEADS, KEY, MASK_KEY = 96, 4, 16, 32
HALF_SIDE = 1.8  # in standard deviations of a token's attention; √3 for a filled rectangle


class Proposals(NamedTuple):
    """For each token: the logit that it is at an object's middle, that box, and class logits.

    Attributes:
        masks: ``(rows, columns)`` logits that each token of its window is on that object.
        rough: the box from the attention's moments, within which the mask was sought.
    """

    objectness: Tensor
    boxes: Tensor
    classes: Tensor
    masks: Tensor
    rough: Tensor


def cell_centres(rows: int, columns: int, *, device: torch.device | None = None) -> Tensor:
    """x and y of each token, row after row."""
    sides = (torch.arange(side, device=device) for side in (rows, columns))
    return torch.cartesian_prod(*sides).flip(1) + 0.5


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

    A rough box is the mean and the spread of their places, with a correction. The mask is sought
    there, and the box is the mask's extent. Attention starts at the tokens that are near and
    alike, so the boxes are roughly right before any training.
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
        self.mask_query = nn.Linear(CHANNELS, MASK_KEY + 3)
        self.mask_key = nn.Linear(CHANNELS, MASK_KEY)
        for layer in self.last, self.query, self.classify, self.mask_query:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(
        self, grids: Tensor, asked: Tensor | None = None, dropout: Tensor | float = 1.0
    ) -> Proposals:
        """From ``(windows, rows, columns, dimensions)`` unit vectors.

        In training only the ``(windows, some)`` tokens that are ``asked`` answer, to save time,
        and the inputs are multiplied by a ``dropout`` mask.
        """
        (windows, rows, columns, _), device = grids.shape, grids.device
        places, tokens = cell_centres(rows, columns, device=device), grids.flatten(1, 2)
        scaled = grids * (dropout * grids.shape[-1] ** 0.5)
        every = self.blocks(self.embed(scaled)).flatten(1, 2)
        if asked is None:
            asked = torch.arange(len(places), device=device).expand(windows, -1)
        own = torch.arange(windows, device=device)[:, None], asked
        channels, place = every[own], places[asked]

        query, key = (
            each.unflatten(2, (HEADS, KEY)).transpose(1, 2)
            for each in (self.query(channels) / KEY**0.5, self.key(every))
        )
        likeness, nearness = (
            p.exp()[:, None, None] for p in (self.log_likeness, self.log_nearness)
        )
        logits = (query @ key.mT).addcmul(-nearness, torch.cdist(place, places[None])[:, None])
        cosines = tokens @ tokens.mT
        attention = logits.addcmul(likeness, cosines[own][:, None]).softmax(3)

        votes = self.classify(scaled.flatten(1, 2)) / 4
        powers = torch.cat([places, places**2], 1).expand(windows, -1, -1)
        attended = attention.flatten(1, 2) @ torch.cat([powers, votes], 2)
        attended = attended.unflatten(1, (HEADS, -1)).transpose(1, 2)
        mean, square = attended[..., :2], attended[..., 2:4]
        spread = ((square - mean**2).clamp(min=0) + 1 / 12).sqrt()  # a cell's own variance

        moments = torch.cat([(mean - place[:, :, None]) / spread, spread.log()], 3).flatten(2)
        hidden = self.hidden(torch.cat([channels, moments], 2))
        objectness, blend, shift, stretch = self.last(hidden).split([1, HEADS, 2, 2], 2)
        blend = blend.softmax(2)[..., None]
        half = HALF_SIDE * (blend * spread).sum(2)
        middle, half = (blend * mean).sum(2) + shift * half, half * stretch.clamp(max=3).exp()
        rough = torch.cat([middle - half, middle + half], 2)

        with torch.no_grad():
            reach = reach_of(middle, half, grids.shape[1:3])
            attention = (attention * blend.transpose(1, 2)).sum(1)
            contrast = _contrast(attention * (1.05 - reach**2).clamp(min=1e-3), reach, cosines)
        query, bias, alike, far = self.mask_query(hidden).split([MASK_KEY, 1, 1, 1], 2)
        masks = torch.baddbmm(bias - 3, query / MASK_KEY**0.5, self.mask_key(every).mT)
        masks = masks.addcmul(6 + alike, contrast).addcmul(-6 - far, (reach - 0.8).clamp(0, 2))
        masks = masks.unflatten(2, grids.shape[1:3])
        # A mask ends with its window, and only the rough box can tell what lies beyond.
        beyond = rough - rough.clamp(min=0).minimum((places[-1] + 0.5).repeat(2))
        classes = (blend * attended[..., 4:]).sum(2)
        return Proposals(objectness[..., 0] - 3, extents(masks) + beyond, classes, masks, rough)

    @torch.no_grad()
    def propose(self, grid: Tensor) -> tuple[Proposals, Tensor]:
        """For a grid of any size, at a cost linear in its area, with each token's window's corner.

        Windows overlap by half, and each token answers from the one in whose middle it lies.
        """
        places = cell_centres(*grid.shape[:2]).long()
        if len(places) <= WHOLE:
            return Proposals(*(each[0] for each in self(grid[None]))), 0 * places
        rows, columns = (min(WINDOW, side) for side in grid.shape[:2])
        (tops, row_of), (lefts, column_of) = (_windows(side) for side in grid.shape[:2])
        corners = torch.cartesian_prod(lefts, tops)
        window = (row_of[:, None] + column_of * len(tops)).flatten()
        answers, askers = [], []
        for number, (x, y) in enumerate(corners.tolist()):
            askers.append(own := (window == number).nonzero()[:, 0])
            asked = (places[own, 1] - y) * columns + places[own, 0] - x
            answers.append(self(grid[None, y : y + rows, x : x + columns], asked[None]))
        order, corner = torch.cat(askers).argsort(), corners[window]
        found = Proposals(*(torch.cat(each, 1)[0, order] for each in zip(*answers, strict=True)))
        shift = corner.repeat(1, 2)
        return found._replace(boxes=found.boxes + shift, rough=found.rough + shift), corner


def extents(masks: Tensor) -> Tensor:
    """The boxes of ``(..., rows, columns)`` logits.

    A column lies within a side as far as the surest token in it, or beyond it, is on the object.
    """
    starts, ends = [], []
    for across in -2, -1:
        profile = masks.max(across).values.sigmoid()
        profile = profile / profile.amax(-1, keepdim=True).clamp(min=1e-6)
        starts.append((1 - profile.cummax(-1).values).sum(-1))
        ends.append(profile.flip(-1).cummax(-1).values.sum(-1))
    return torch.stack(starts + ends, -1)


def reach_of(middle: Tensor, half: Tensor, shape: torch.Size) -> Tensor:
    """How far each token lies from the middle of each box, in that box's half sides."""
    x, y = (
        (torch.arange(side, device=half.device) + 0.5 - middle[..., axis, None]).abs()
        / half[..., axis, None].clamp(min=0.7)
        for axis, side in enumerate(reversed(shape))
    )
    return x[..., None, :].maximum(y[..., None]).flatten(-2)


def _contrast(inner: Tensor, reach: Tensor, cosines: Tensor) -> Tensor:
    """How much each token is like the ``inner`` ones (1), rather than those outside the box (0)."""
    inner, outer = (normalize(each, p=1, dim=2) for each in (inner, (reach > 1.1) + 1e-3))
    contrast = (inner - outer) @ cosines
    contrast -= (contrast * outer).sum(2, keepdim=True)
    return (contrast / (contrast * inner).sum(2, keepdim=True).clamp(min=0.02)).clamp(max=1.2)


def _windows(side: int) -> tuple[Tensor, Tensor]:
    """Along one axis: where each window starts, and the number of each token's."""
    last = max(side - WINDOW, 0)
    starts = torch.tensor([*range(0, last, WINDOW // 2), last])
    return starts, (torch.arange(side)[:, None] + 0.5 - starts - WINDOW / 2).abs().argmin(1)
