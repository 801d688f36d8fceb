"""What the report's explorer shows of a dyadic model, as JSON values."""

from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.dyads.coherence import coherence
from pgmm.dyads.fitted import FittedDyads
from pgmm.dyads.listings import top_items, typical_rows
from pgmm.features.tables.table import Table
from pgmm.io.escaping import visible

SHOWN, SEARCHED, HOMES = 20, 30_000, 5  # words of a class; words that are found; their classes
EXCERPT = 300  # characters
RELEVANCES = np.linspace(0, 1, 11)


def explorer_content(fitted: FittedDyads, given: Table | None) -> dict[str, Any]:
    """A class's words include the best under every step of the slider (Sievert and Shirley).

    Its typical rows are those of the ``given`` table, if that holds texts.
    """
    (weights, table), training = fitted.rows.mixtures[0], fitted.training
    shares, items = (fitted.x_share @ weights).numpy(), table.numpy().clip(1e-300)
    usual, totals = shares @ items, training.transposed.row_totals.numpy()
    titles = top_items(fitted, 3).groupby("cluster")["y"].agg(list)
    parents = getattr(fitted.rows.fits[0].program, "parents", ())
    classes, npmi, places, every = [], coherence(fitted)[0], _map(items), set[int]()

    for number, (own, typical) in enumerate(
        zip(items, _typical(fitted, given, usual), strict=True)
    ):
        scores = np.where(
            totals > 0, np.log(own) - (1 - RELEVANCES[:, None]) * np.log(usual), -np.inf
        )
        best = (
            torch.from_numpy(scores)
            .topk(min(SHOWN, int((totals > 0).sum())))
            .indices.unique()
            .tolist()
        )
        every |= {*best}
        classes.append(
            {
                "title": visible(", ".join(map(str, titles[number]))),
                "share": float(shares[number]),
                "npmi": round(npmi[number], 3),
                "place": places[number].round(4).tolist(),
                "parent": parents[number] if parents else None,
                "words": [[visible(training.y_labels[y]), *_short(own[y], usual[y])] for y in best],
                "rows": typical,
            }
        )
    searched = sorted(every | {*np.argsort(-totals)[:SEARCHED].tolist()}, key=lambda y: -totals[y])
    homes = items[:, searched].T * shares / usual[searched, None]
    order = np.argsort(-homes, 1)[:, :HOMES]
    index = [
        [visible(training.y_labels[y]), [[k, round(own[k], 2)] for k in ranks if own[k] >= 0.01]]
        for y, own, ranks in zip(searched, homes.tolist(), order.tolist(), strict=True)
    ]
    return {"classes": classes, "index": index, "shown": SHOWN}


def _typical(fitted: FittedDyads, given: Table | None, usual: Array) -> list[list[list[Any]]]:
    """For each class, some rows' labels and shares, with the start of a text or telling items."""
    dyads, rows, labels = fitted.training, fitted.rows, fitted.training.x_labels
    texts = fitted.preprocessor.excerpts
    if given and len(given.texts):
        rows, labels = fitted.fold_in(dyads := fitted.align(given)), given.x_labels
        texts = dict(enumerate(given.texts))
    counts, weights = dyads.table().counts, rows.mixtures[0].weights

    def row(number: int, share: float) -> list[Any]:
        own = counts[[number]]
        most = own.indices[np.argsort(own.data * np.log(usual[own.indices]), kind="stable")[:12]]
        text = " ".join(texts.get(number, "").split())[:EXCERPT]
        text = text or ", ".join(map(str, dyads.y_labels[most]))
        return [visible(labels[number]), round(share, 2), visible(text)]

    typical = typical_rows(weights, dyads.row_totals)
    return [[row(x, float(weights[x, k])) for x in own] for k, own in enumerate(typical)]


def _short(*values: float) -> list[float]:
    return [float(f"{value:.5g}") for value in values]


def _map(items: Array) -> Array:
    """Principal coordinates of the Hellinger distances, within the unit square."""
    centred = np.sqrt(items) - np.sqrt(items).mean(0)
    values, vectors = np.linalg.eigh(centred @ centred.T)
    places = np.pad(vectors * np.sqrt(values.clip(0)), ((0, 0), (1, 0)))[:, :-3:-1]
    spans = np.ptp(places, axis=0)
    return np.where(spans > 1e-6, (places - places.min(0)) / spans.clip(1e-6), 0.5)
