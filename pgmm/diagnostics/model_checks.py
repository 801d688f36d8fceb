"""Whether data drawn from the model is like the real data, and what to try if not."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pgmm.diagnostics.adapter import POINTWISE
from pgmm.diagnostics.advice import Advice
from pgmm.diagnostics.finding import Finding

FEWEST_DRAWS = 5
DEVIATIONS = 3.5  # from the replicates' mean; a sound model seldom goes further in a dozen checks

QUANTITIES = {
    "features": "the number of features in a photo",
    "parts_observed": "the number of parts seen in a photo",
    "triplet_shape": "the shape of a photo's first triplet",
    "triplet_misfit": "the misfit of a photo's worst triplet",
    "row_totals": "the rows' totals",
    "row_items": "the number of distinct y in a row",
    "column_totals": "the columns' totals",
    "zero_share": "the share of zeros",
}
MOMENTS = {
    "skew": ("the skew of", "Try more classes, or a skewed distribution."),
    "tails": ("the tails of", "Try more classes, or other tails, such as a Student t's."),
    "persistence": ("the correlation of neighbouring steps of", "Try more states, or more memory."),
    "jumps": ("the jumps between steps of", "Try more states, or more memory."),
}
DISCREPANCIES = {
    "association": ("the association between x and y", "the strongest pattern left over"),
    "blending": ("how rows lean towards other classes", "the residual along the classes' profiles"),
    "deviance": ("the counts", "the deviance of an observation"),
}


def _described(name: str, advice: Advice) -> tuple[str, str]:
    site, _, moment = name.rpartition(".")
    if site and moment in MOMENTS:
        return f"{MOMENTS[moment][0]} {site!r}", MOMENTS[moment][1]
    if remedy := name in QUANTITIES and advice.remedy(name):
        return QUANTITIES[name], remedy
    return repr(name), "Try more classes, wider priors or another family."


def discrepancies(groups: Mapping[str, xr.Dataset], advice: Advice) -> Iterator[Finding]:
    """Under each draw, the data should lie no further from the model than its replicate does."""
    for name, values in groups.get("discrepancy", {}).items():
        (what, measure), remedy = DISCREPANCIES[str(name)], advice.remedy(str(name))
        own, others = values.values.reshape(-1, 2).T
        if len(own) < FEWEST_DRAWS:
            yield Finding(str(name), None, f"There is too little to check {what}.")
            continue
        sound = bool(own.mean() - others.mean() < DEVIATIONS * others.std() + 1e-9)
        text = (
            f"The model {'explains' if sound else 'does not explain'} {what}: {measure} is "
            f"{own.mean():.3g} in the data, and {others.mean():.3g} (sd {others.std():.2g}) in "
            "data drawn from it."
        )
        yield Finding(str(name), sound, text if sound else f"{text} {remedy}")


def predictive(groups: Mapping[str, xr.Dataset], advice: Advice) -> Iterator[Finding]:
    """Each quantity's mean and spread over the units, against those of data drawn again."""
    for name, drawn in groups.get("posterior_predictive", {}).items():
        if name == POINTWISE:
            continue
        seen, (what, remedy) = groups["observed_data"][name], _described(str(name), advice)
        if bool((drawn == seen).all()):
            yield Finding(str(name), None, f"The model takes {what} as given.")
            continue
        if drawn.sizes["chain"] * drawn.sizes["draw"] < FEWEST_DRAWS or seen.isnull().all():
            yield Finding(str(name), None, f"There is too little to check {what}.")
            continue
        compared: list[tuple[Any, ...]] = []
        statistics: dict[str, Any] = (
            {"mean": np.nanmean, "spread": np.nanstd} if seen.dims else {"value": np.mean}
        )
        for label, statistic in statistics.items():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # no photo may have a triplet
                own = np.atleast_1d(statistic(np.atleast_1d(seen), 0))
                others = statistic(drawn.values.reshape(-1, *seen.shape or (1,)), 1)
                others = others.reshape(len(others), -1)
                middle, spread = np.nanmean(others, 0), np.nanstd(others, 0)
            distances = np.nan_to_num(abs(own - middle) / (spread + 1e-9))
            compared += zip(distances, [label] * len(own), own, middle, spread, strict=True)
        distance, label, value, usual, deviation = max(compared)
        sound = bool(distance < DEVIATIONS)
        text = (
            f"The model {'reproduces' if sound else 'does not reproduce'} {what}: the {label} is "
            f"{value:.4g} in the data, and {usual:.4g} (sd {deviation:.2g}) in data drawn from it."
        )
        yield Finding(str(name), sound, text if sound else f"{text} {remedy}")
