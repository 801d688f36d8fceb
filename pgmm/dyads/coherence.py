"""How well a class's top items go together, and the number of classes that reads best."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pgmm._runtime.progress import Progress
from pgmm.dyads.fitted import FittedDyads, Rows
from pgmm.inference.dyadic.em import DyadicFit
from pgmm.inference.dyadic.finishing import under_fitting_priors
from pgmm.inference.dyadic.initialiser import Initialiser, Settings, for_prediction
from pgmm.inference.dyadic.learning import Plan
from pgmm.models.dyadic.dyads import Dyads

LISTED = 10
LADDER = 2, 3, 4, 6, 8, 12, 16, 24, 32, 48  # more classes than that are not read through
STEPS, PATIENCE = 60, 3
START_BUDGET, MOST_STARTS = 50_000_000, 8  # the first in non-zeros × classes


def coherence(fitted: FittedDyads, count: int = LISTED) -> tuple[list[float], float]:
    """Each class's mean NPMI over its pairs of top items, and the share of those that differ.

    Co-occurrence is in the training rows. A pair that never meets has -1.
    """
    places, training, scores = fitted.telling_items(count).numpy(), fitted.training, []
    present = (training.table().counts > 0).astype(float).tocsc()
    for own in places:
        joint = (present[:, own].T @ present[:, own]).toarray() / training.shape[0]
        first, second = np.triu_indices(len(own), 1)
        both, apart = joint[first, second], joint[first, first] * joint[second, second]
        with np.errstate(divide="ignore", invalid="ignore"):
            npmi = np.where(
                both == 0, -1, np.where(both == 1, 1, np.log(both / apart) / -np.log(both))
            )
        scores.append(float(npmi.mean()) if len(npmi) else 0.0)
    return scores, len(np.unique(places)) / places.size


def coherence_figures(fitted: FittedDyads, count: int = LISTED) -> dict[str, Any]:
    """The same with their mean, as JSON values."""
    scores, diversity = coherence(fitted, count)
    return {"npmi": float(np.mean(scores)), "diversity": diversity, "by_class": scores}


def _readability(
    initialiser: Initialiser, fit: DyadicFit, dyads: Dyads, settings: Settings
) -> tuple[float, float]:
    """NPMI × diversity, and the standard error of the first."""
    rows = Rows([for_prediction(fit, dyads, settings, dyads)])
    scores, diversity = coherence(FittedDyads(initialiser, dyads, settings, rows, {}))
    mean = float(np.mean(scores))
    return mean * diversity if mean > 0 else mean, float(np.std(scores)) / len(scores) ** 0.5


def from_most_coherent_start(initialiser: Initialiser, dyads: Dyads, plan: Plan) -> Plan:
    """The plan whose final run goes on from the start that reads best."""
    starts = _starts(plan, dyads, plan.sizes[0] or 1)
    return replace(plan, restarts=starts, merit=_merit(initialiser, dyads))


def _starts(plan: Plan, dyads: Dyads, classes: int) -> int:
    affordable = START_BUDGET // (len(dyads.count) * max(classes, 16))
    return plan.restarts or min(max(affordable, 1), MOST_STARTS)


def _merit(initialiser: Initialiser, dyads: Dyads) -> Callable[[DyadicFit], float]:
    whole = replace(dyads, count=dyads.count.double())
    return lambda fit: _readability(initialiser, fit, whole, {"prediction_beta": 1.0})[0]


def most_coherent(
    initialiser: Initialiser, dyads: Dyads, plan: Plan, several: bool, progress: Progress
) -> tuple[Plan, list[dict[str, float]]]:
    """The plan with its open sizes filled in, and NPMI × diversity for each that was tried.

    It takes the most classes that are within a standard error of the best. With ``several``, each
    number of aspects gets the best of a few starts, as the final run will.
    """
    random, largest = np.random.default_rng(plan.seed), initialiser.largest(dyads)
    most, tried, errors = min(*largest, plan.max_classes), dict[int, float](), dict[int, float]()
    whole = replace(dyads, count=dyads.count.double())
    dyads = whole if plan.priors else dyads

    def sizes_at(size: int) -> tuple[int, ...]:
        return tuple(given or size for given in plan.sizes)

    for size in sorted({min(rung, most) for rung in LADDER}):
        progress("Choosing the number of classes", len(tried), None)
        settings = initialiser.defaults(dyads, sizes := sizes_at(size)) | plan.given
        starts = math.ceil(_starts(plan, dyads, size) / 3) if several else 1
        merit = _merit(initialiser, dyads) if several else None
        fit = initialiser.best_start(dyads, sizes, settings, starts, random, STEPS, merit)
        if plan.priors:
            fit = under_fitting_priors(initialiser, fit, dyads, settings, plan.priors)
            fit = initialiser.advance(fit, dyads, settings, STEPS)
        tried[size], errors[size] = _readability(initialiser, fit, whole, settings)
        best = max(tried, key=tried.__getitem__)
        chosen = max(each for each, value in tried.items() if value >= tried[best] - errors[best])
        if sum(each > chosen for each in tried) >= PATIENCE:
            break
    curve = [{"classes": size, "coherence": value} for size, value in tried.items()]
    return replace(plan, sizes=sizes_at(chosen)), curve
