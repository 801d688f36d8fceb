"""Salience that covers whole objects. Attention alone favours faces, and passes over bodies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge

from pgmm._runtime.arrays import Array
from pgmm.features.token_grid import TokenGrid
from pgmm.objects.blobs import Region

SALIENT, CLEARLY_SALIENT = 0.5, 0.6
FEWEST_TOKENS = 3  # of a region
MOST_TOKENS, SHRINKAGE = 60_000, 3e-4  # for the regression
BOXED_WEIGHT = 0.2  # of all the labelled objects together, against all the tokens
STEEPNESS, MIDDLE = 8.0, 0.45  # of the curve from its prediction to a salience
REACH = 0.7  # how far an object may extend beyond its salient region, in that region's sides
SHARPNESS = 14.0  # of a walk's preference for like tokens, by their cosine
STOPS, STOPS_UNDECIDED = 0.5, 0.005  # the chance that a walk ends at a token


def learn_salience(grids: Sequence[TokenGrid], boxed: Sequence[Array] = ()) -> Array:
    """What is usually salient in this folder: weights on a token's direction, then a constant.

    ``boxed`` holds the tokens of each labelled object. A second row then counts those as salient.
    """
    some = slice(None, None, sum(map(len, grids)) // MOST_TOKENS + 1)
    looks = np.concatenate([grid.looks(some) for grid in grids])
    salient = np.concatenate([grid.salience[some] for grid in grids]) > SALIENT
    usual = _regression(looks, salient, np.ones(len(looks)))
    if not boxed:
        return usual
    each = BOXED_WEIGHT * len(looks) / len(boxed)
    weights = np.concatenate(
        [np.ones(len(looks)), *(np.full(len(b), each / len(b)) for b in boxed)]
    )
    looks = np.concatenate([looks, *boxed])
    salient = np.append(salient, np.ones(len(looks) - len(salient), bool))
    return np.stack([usual, _regression(looks, salient, weights)])


def _regression(looks: Array, salient: Array, weights: Array) -> Array:
    model = Ridge(SHRINKAGE * len(looks)).fit(
        looks, salient.astype(looks.dtype), weights.astype(looks.dtype)
    )
    return np.append(model.coef_, model.intercept_)


def salient_regions(grid: TokenGrid) -> list[Region]:
    """Where salience alone favours an object. Their category means nothing."""
    pieces = grid.pieces(grid.salience > SALIENT)
    return [Region(grid, 0, own, grid.salience) for own in pieces if len(own) >= FEWEST_TOKENS]


def completed(grid: TokenGrid, usual: Array) -> TokenGrid:
    """Average a photo's salience with the folder's, and settle the tokens beside its regions.

    Such a token takes the value at which a random walk over like tokens ends: one on a region, and
    zero far from all. So hair joins its face, while the wall beside it joins the rest of the wall.
    """
    looks = grid.looks()
    rows = np.atleast_2d(usual)
    expected = expit(STEEPNESS * (looks @ rows[:, :-1].T + rows[:, -1] - MIDDLE)).T * looks.any(1)
    taught = (expected[-1] - expected[0]).clip(0)  # attention's silence says nothing of this
    mean = (grid.salience + expected[0]) / 2 + taught
    grid = replace(grid, salience=mean.clip(max=1).astype(np.float32))
    if not (regions := [each.tokens for each in salient_regions(grid)]) or len(grid) < 2:
        return grid
    cells = np.argwhere(np.ones(grid.shape))
    far = np.min([cdist(cells, cells[own]).min(1) / len(own) ** 0.5 for own in regions], 0) > REACH
    clear, likeness = grid.salience > CLEARLY_SALIENT, SHARPNESS * looks @ looks.T
    np.fill_diagonal(likeness, -np.inf)
    stops, value = np.where(far | clear, STOPS, STOPS_UNDECIDED), np.where(clear, 1, grid.salience)
    goes_on = (1 - stops)[:, None] * softmax(likeness, 1)
    ends = np.linalg.solve(np.eye(len(grid)) - goes_on, stops * value * ~far)
    return replace(grid, salience=ends.astype(np.float32))
