"""The likeliest y that a row has not had."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from pgmm.dyads.fitted import FittedDyads, Rows, normalised
from pgmm.models.dyadic.dyads import Dyads

CELLS = 2**22  # that are held at once
SHARPNESS = 2  # the power of a neighbour's likeness


class _Neighbours:
    """P(y|x) if each training row is a class of its own, which x takes by what they share."""

    def __init__(self, training: Dyads) -> None:
        self.present = (training.table().counts > 0).astype(float)
        popularity, lengths = self.present.sum(0).clip(1), self.present.sum(1).clip(1)
        self.ways = (
            sparse.diags_array(1 / lengths) @ self.present @ sparse.diags_array(1 / popularity)
        ).T
        self.usual = popularity / popularity.sum()

    def __call__(self, seen: sparse.csr_array, itself: Tensor | None) -> Tensor:
        weights = ((seen > 0) @ self.ways).toarray() ** SHARPNESS
        if itself is not None:
            weights[np.arange(len(itself)), itself.numpy()] = 0
        votes = weights @ self.present
        votes = votes / votes.sum(1, keepdims=True).clip(1e-300) + 1e-3 * self.usual
        return normalised(torch.from_numpy(np.ascontiguousarray(votes)))


def recommendations(
    fitted: FittedDyads, rows: Rows, dyads: Dyads, chosen: Tensor, count: int, neighbours: bool
) -> pd.DataFrame:
    """For the ``chosen`` rows of ``dyads``, whose classes are ``rows``.

    With ``neighbours``, P(y|x) is the normalised geometric mean of the model's and of theirs.
    """
    training, parts, seen = fitted.training, [], dyads.table().counts
    like = _Neighbours(training) if neighbours else None
    for chunk in chosen.split(
        max(CELLS // max(training.shape[1], neighbours * training.shape[0]), 1)
    ):
        probabilities, own = rows.dense(chunk), seen[chunk.numpy()]
        if like:
            theirs = like(own, chunk if dyads is training else None)
            probabilities = normalised((probabilities * theirs).sqrt())
        probabilities.numpy()[own.nonzero()] = -1
        best, y = probabilities.topk(min(count, training.shape[1]))
        row, rank = (best >= 0).nonzero().T
        parts.append((chunk[row], y[row, rank], rank + 1, best[row, rank]))
    x, items, ranks, values = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    labels = {"x": dyads.x_labels[x], "y": training.y_labels[items]}
    return pd.DataFrame(labels | {"rank": ranks, "probability": values})
