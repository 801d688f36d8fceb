"""What the report's explorer shows of a dyadic model, as JSON values."""

from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.dyads.coherence import coherence
from pgmm.dyads.fitted import FittedDyads
from pgmm.dyads.listings import top_items, typical_rows
from pgmm.io.escaping import visible

SHOWN, SEARCHED, HOMES = 20, 30_000, 5  # words of a class; words that are found; their classes
RELEVANCES = np.linspace(0, 1, 11)


def explorer_content(fitted: FittedDyads) -> dict[str, Any]:
    """A class's words include the best under every step of the slider (Sievert and Shirley)."""
    (weights, table), training = fitted.rows.mixtures[0], fitted.training
    shares, items = (fitted.x_share @ weights).numpy(), table.numpy().clip(1e-300)
    usual, totals = shares @ items, training.transposed.row_totals.numpy()
    titles = top_items(fitted, 3).groupby("cluster")["y"].agg(list)
    parents, counts = getattr(fitted.rows.fits[0].program, "parents", ()), training.table().counts
    classes, npmi, places, every = [], coherence(fitted)[0], _map(items), set[int]()

    def row(number: int, share: float) -> list[Any]:
        own = counts[[number]]
        most = own.indices[
            np.argsort(-own.data * np.log(1 / usual[own.indices]), kind="stable")[:12]
        ]
        text = fitted.intake.excerpts.get(number) or ", ".join(map(str, training.y_labels[most]))
        return [visible(training.x_labels[number]), round(share, 2), visible(text)]

    for number, (own, typical) in enumerate(zip(items, typical_rows(fitted), strict=True)):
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
                "rows": [row(x, float(weights[x, number])) for x in typical],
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


def _short(*values: float) -> list[float]:
    return [float(f"{value:.5g}") for value in values]


def _map(items: Array) -> Array:
    """Principal coordinates of the Hellinger distances, within the unit square."""
    centred = np.sqrt(items) - np.sqrt(items).mean(0)
    values, vectors = np.linalg.eigh(centred @ centred.T)
    places = np.pad(vectors * np.sqrt(values.clip(0)), ((0, 0), (1, 0)))[:, :-3:-1]
    spans = np.ptp(places, axis=0)
    return np.where(spans > 1e-6, (places - places.min(0)) / spans.clip(1e-6), 0.5)
