"""The triplet vocabulary (equations 32 and 33), which proposes new aspects: the OR extension."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.work import map_tasks
from pgmm.inference.grammar.pursuit.alignment import estimate_template, first_guess
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.pursuit.structure import Nodes
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.models.grammar.scenes import Scenes

TRIPLET_BUDGET = 1_500_000  # triplets that are counted, over all photos
MOST_FEATURES = 60  # of a photo that form triplets
SHAPE_CELL = 0.2  # of the sides' shares of the perimeter, times three
SHAPE_CELLS = math.ceil(1.5 / SHAPE_CELL)  # no side is over half the perimeter
DIRECTIONS = 8
AT_ONCE = 8  # photos
LONGEST_SIDE = 16  # in radii: a triplet's features should belong to one object
USES_OF_A_WORD = 6  # among the proposals, to keep them varied


def propose_aspects(
    scenes: Scenes, words: Words, settings: Pursuit, rotate: bool, count: int
) -> list[Nodes]:
    """Up to ``count`` varied entries of the triplet vocabulary, the most frequent first."""
    affordable = math.ceil((6 * TRIPLET_BUDGET / len(scenes)) ** (1 / 3))
    features = max(min(MOST_FEATURES, affordable, scenes.width), 3)

    def counted(images: Tensor) -> tuple[Tensor, ...]:
        own = scenes.layouts()[images], words.of_images(images)
        image, feature = _triplets(*own, settings.spacing, features)
        at = (image := images[image])[:, None], feature
        cell = _cells(scenes.position[at], words.word[at], len(words.mean), rotate)
        firsts = torch.from_numpy(np.unique(cell * len(scenes) + image, return_index=True)[1])
        weight = words.evidence[at].clamp(-3, 6).sum(1) + 15
        return image[firsts], feature[firsts], cell[firsts], weight[firsts]

    runs = map_tasks(counted, torch.arange(len(scenes)).split(AT_ONCE))
    image, feature, cell, weight = map(torch.cat, zip(*runs, strict=True))
    proposals: list[Nodes] = []
    uses: Counter[int] = Counter()
    for members in _recurring(cell, weight, settings.triplets):
        own = words.word[image[members[0]], feature[members[0]]]
        if max(uses[w] for w in own.tolist()) >= USES_OF_A_WORD:
            continue
        uses.update(own.tolist())
        at = image[members, None], feature[members]
        centred = scenes.position[at] - scenes.position[at].mean(1, keepdim=True)
        scale = centred.abs().square().mean(1, keepdim=True).sqrt()
        turn = (centred * centred[0].conj()).sum(1, keepdim=True).angle() * rotate
        examples = (
            (centred / torch.polar(scale, turn)).T,
            (scenes.log_size[at] - scale.log()).T,
            (scenes.angle[at] - turn).T,
        )
        guess = first_guess(*(values[:, 0] for values in examples))
        template = estimate_template(examples, torch.ones_like(examples[1]), guess)
        observed = torch.full((3,), 0.7, dtype=torch.float64)
        proposals.append(Nodes(template, words.mean[own], words.precision[own], observed))
        if len(proposals) == count:
            break
    return proposals


def _triplets(scenes: Scenes, words: Words, spacing: float, count: int) -> tuple[Tensor, Tensor]:
    """Well-spaced triplets of each photo's ``count`` most distinctive features, in word order."""
    kept = words.evidence.topk(count).indices
    kept = kept.gather(1, words.word.gather(1, kept).argsort(dim=1, stable=True))
    position, radius = scenes.position.gather(1, kept), scenes.log_size.gather(1, kept).exp()
    real = scenes.real.gather(1, kept)
    reach = (position[:, :, None] - position[:, None]).abs() / (
        radius[:, :, None] + radius[:, None]
    )
    fits = (reach > spacing) & (reach < LONGEST_SIDE / 2) & real[:, :, None] & real[:, None]
    fits = fits.triu(1)
    image, *slots = (fits[:, :, :, None] & fits[:, :, None] & fits[:, None]).nonzero().T
    return image, kept[image[:, None], torch.stack(slots, 1)]


def _cells(position: Tensor, word: Tensor, words: int, rotate: bool) -> Tensor:
    """One number for a triplet's words and its quantised shape."""
    sides = position.roll(-1, 1) - position
    shares = sides.abs() / sides.abs().sum(1, keepdim=True)
    digits = [*word.T, *(3 * shares[:, :2] / SHAPE_CELL).long().T]
    digits.append(((sides[:, 0].conj() * sides[:, 1]).imag > 0).long())
    if not rotate:
        longest = sides.gather(1, shares.argmax(1, keepdim=True))[:, 0]
        digits.append((longest.angle() * (DIRECTIONS / math.tau)).round().long() % DIRECTIONS)
    cell = torch.zeros(len(word), dtype=torch.long)
    for digit, base in zip(digits, [words] * 3 + [SHAPE_CELLS] * 2 + [2, DIRECTIONS], strict=False):
        cell = cell * base + digit
    return cell


def _recurring(cell: Tensor, weight: Tensor, size: int) -> Iterator[Tensor]:
    """The ``size`` cells worth most, each as one member from every photo that has it."""
    if not len(cell):
        return
    members = cell.argsort(stable=True)
    _, group, counts = cell[members].unique_consecutive(return_inverse=True, return_counts=True)
    totals = torch.bincount(group, weight[members])
    best = totals.topk(min(size, len(totals))).indices
    starts = counts.cumsum(0) - counts
    yield from (members[starts[g] : starts[g] + counts[g]] for g in best.tolist())
