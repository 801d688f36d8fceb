"""Where tempering starts, how it is annealed, and how it depends on the length of a row."""

import math

import numpy as np
from torch import Tensor

from pgmm.models.dyadic.dyads import Dyads

STAGE_RATIO, MOST_STAGES = 1.6, 8


def excess_temperature(beta: float) -> float:
    """1/β - 1, which runs from 0 (untempered) upwards, and is the scale that searches move on."""
    return 1 / beta - 1


def noise_edge(dyads: Dyads) -> float:
    """√rows + √columns, without the empty ones.

    Over √N it is about the largest correlation of x and y that sampling noise gives. Classes form
    along a correlation σ once β (1 + σ) > 1 for aspects, or β σ² N / rows > 1 for clusters.
    """
    return sum(math.sqrt(filled_rows(side)) for side in (dyads, dyads.transposed))


def filled_rows(dyads: Dyads) -> int:
    """How many rows have an observation."""
    return int((dyads.row_totals > 0).sum())


def row_betas(beta: float, dyads: Dyads, training: Dyads) -> Tensor:
    """A temperature for each row, which is ``beta`` for a training row of the mean length.

    A row's observations are correlated, so their worth levels off: n count as n / (1 + ρ n).
    """
    mean = training.total / filled_rows(training) if training.total else 1
    return 1 / (1 + excess_temperature(beta) / mean * dyads.row_totals)


def schedule(start: float, end: float) -> list[float]:
    """Rising values of β from ``start``, and short of ``end``."""
    if start >= end:
        return []
    stages = min(math.ceil(math.log(end / start, STAGE_RATIO)), MOST_STAGES)
    return np.geomspace(start, end, stages, endpoint=False).tolist()  # type: ignore[no-any-return]
