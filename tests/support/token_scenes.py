"""Photos as grids of tokens, in which objects are planted. An object is six blocks, one a part."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from unittest.mock import patch

import numpy as np

import pgmm
from pgmm.features import Features
from pgmm.grammar import teaching
from pgmm.inference import ChainDP, Pursuit

CELLS, CELL, LENGTH = 16, 10, 48
LAYOUT = np.kron([[0, 1, 2], [3, 4, 5]], np.ones((2, 2), int))  # 4 rows and 6 columns
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(LENGTH, LENGTH)))[0]
KINDS, PARTS, GROUNDS = BASIS[:6], BASIS[6:12], BASIS[12:]


@dataclass(frozen=True)
class Grid:
    """An extractor in name only: the tests give features."""

    settings: dict = field(default_factory=dict)
    oriented, sized, gridded = False, False, True

    def __call__(self, photo):
        raise AssertionError("no pixels are given")


def scene(random, *objects, hidden_column=None):
    """Each object is its kind, top row, left column, and whether it is mirrored."""
    looks = GROUNDS[random.choice(random.integers(len(GROUNDS), size=4), (CELLS, CELLS))]
    ground, salience = looks.copy(), np.zeros((CELLS, CELLS))
    for kind, row, column, mirrored in objects:
        cells = np.s_[row : row + 4, column : column + 6]
        own = KINDS[kind] + 0.05 * random.normal(size=LENGTH)
        looks[cells], salience[cells] = own + 0.8 * PARTS[LAYOUT[:, :: -1 if mirrored else 1]], 1
    if hidden_column is not None:
        looks[:, hidden_column], salience[:, hidden_column] = ground[:, hidden_column], 0
    looks = (looks + 0.04 * random.normal(size=looks.shape)).reshape(-1, LENGTH)
    position = CELL * (np.argwhere(np.ones((CELLS, CELLS)))[:, ::-1] + 0.5)
    radius, side = np.full(len(looks), float(CELL)), CELL * CELLS
    frame = (0, 0, side, side), (side, side)
    return Features(position, radius, 0 * radius, looks, *frame, salience=salience.ravel())


def box(row, column):
    return tuple(CELL * np.array([column, row, column + 6, row + 4]))


def folder(counts, seed=0):
    """So many photos of each kind, each with one object anywhere. A third are mirrored."""
    random = np.random.default_rng(seed)
    return [
        scene(random, (kind, random.integers(13), random.integers(11), number % 3 == 0))
        for kind, count in enumerate(counts)
        for number in range(count)
    ]


def briefly():
    """Planted objects that lie apart need only a part of the guide's training."""
    few = {"STEPS": (0, 80, 80), "SCENES": (0, 60, 60), "HELD_SCENES": (0, 16, 16)}
    return patch.multiple(teaching, **few)


def fit(photos, training=briefly, **arguments):
    pursuit = Pursuit.for_tokens(max_nodes=6, aspect_photos=40, dp=ChainDP(candidates=3))
    with warnings.catch_warnings(), training():
        warnings.filterwarnings("ignore", "these features are unlike")
        return pgmm.GrammarModel(features=Grid(), pursuit=pursuit, **arguments).fit(photos)


@cache
def learnt():
    """From two common kinds and a rare one."""
    return fit(folder([30, 20, 5]), nullcontext)
