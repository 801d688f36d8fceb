"""How well a fitted model predicts a table."""

import math
import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.dyads.fitted import FittedDyads
from pgmm.features.tables.table import Table
from pgmm.inference.dyadic.tuning import split
from pgmm.models.dyadic.dyads import Dyads


def evaluate_table(fitted: FittedDyads, table: Table) -> dict[str, float]:
    """The perplexity, with counts of the observations that were scored and that were unseen."""
    dyads, rows = fitted.align(table), torch.from_numpy(fitted.find_rows(table))
    if not dyads.total:
        raise InputError(
            "nothing can be scored: no observation has a y that the model knows; "
            "check that x and y are not exchanged"
        )
    new = rows[dyads.x] < 0
    log_probs = fitted.rows.at(rows.clamp(min=0)[dyads.x], dyads.y).log()
    if new.any():
        log_probs[new] = _by_halves(fitted, dyads.with_counts(dyads.count * new))
    elif not table.named[0] and (folded := _if_other_rows(fitted, dyads, log_probs)) is not None:
        log_probs, new = folded, ~new
    of_new_x, of_unseen_y = (
        float(dyads.count[new].sum()),
        fitted.unseen_total(table) + table.unknown,
    )
    counts = {
        "observations": dyads.total,
        "unseen": of_new_x + of_unseen_y,
        "unseen_x": of_new_x,
        "unseen_y": of_unseen_y,
    }
    perplexity = math.exp(-float(dyads.count @ log_probs) / dyads.total)
    return {"perplexity": perplexity} | {k: plain_number(v) for k, v in counts.items()}


def plain_number(value: float) -> float:
    """An int where the value is whole."""
    return int(value) if float(value).is_integer() else value


def _by_halves(fitted: FittedDyads, dyads: Dyads) -> Tensor:
    """Each half of a new row's observations is predicted from the other, never from itself."""
    used, x = dyads.x.unique(return_inverse=True)
    dyads = replace(dyads, x=x, x_labels=dyads.x_labels[used.numpy()])
    first, second = split(dyads, 0.5, np.random.default_rng(0))
    of_second, of_first = (
        fitted.fold_in(dyads.with_counts(half)).at(x, dyads.y).log() for half in (first, second)
    )
    return (first * of_first + second * of_second) / dyads.count


def _if_other_rows(fitted: FittedDyads, dyads: Dyads, log_probs: Tensor) -> Tensor | None:
    """Folded-in scores, if unlabelled rows only happen to be as many as the training rows.

    Two-fold cross-validation gives such rows. The training rows then predict them no better than
    shuffled ones do, and clearly worse than their own observations do.
    """
    shuffle = torch.from_numpy(np.random.default_rng(0).permutation(dyads.shape[0]))
    training, share = fitted.training, dyads.count / dyads.total
    own = float(training.count @ fitted.rows.at(training.x, training.y).log()) / training.total
    known = float(share @ log_probs)
    shuffled = float(share @ fitted.rows.at(shuffle[dyads.x], dyads.y).log())
    if known - shuffled > (own - shuffled) / 2:
        return None
    folded = _by_halves(fitted, dyads)
    gain = float(share @ (folded - log_probs))
    error = math.sqrt(float(share @ (folded - log_probs - gain) ** 2) / dyads.total)
    if gain <= max(known - shuffled, 4 * error):
        return None
    message = "these rows are as many as the training rows but unlike them, so they count as new"
    warnings.warn(f"{message}; label the rows to settle it", PgmmWarning, stacklevel=2)
    return folded
