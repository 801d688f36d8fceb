"""What the report's explorer shows of a dyadic model, as JSON values."""

from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.dyads.coherence import coherence
from pgmm.dyads.fitted import FittedDyads, normalised
from pgmm.dyads.listings import typical_rows, y_memberships
from pgmm.features.tables.table import Table
from pgmm.io.escaping import visible

SHOWN, SEARCHED, HOMES = 20, 30_000, 5  # words of a class; words that are found; their classes
EXCERPT = 300  # characters
RELEVANCES = np.linspace(0, 1, 11)
BLOCKS, BLOCK_ITEMS = 4, 8  # the clusters of y that are shown for a class, and their items
MAPPED, COVERED, SMALLEST, GAP = 300, 0.3, 0.022, 0.004  # classes; the rest are of the map's side


def explorer_content(fitted: FittedDyads, given: Table | None) -> dict[str, Any]:
    """A class's words include the best under every step of the slider (Sievert and Shirley).

    Its typical rows are those of the ``given`` table, if that holds texts.
    """
    (shares, items), training = _profiles(fitted), fitted.training
    usual, totals = shares @ items, training.transposed.row_totals.numpy()
    labels, row_shares = [*map(visible, training.y_labels)], fitted.row_shares.numpy()
    parents = getattr(fitted.rows.fits[0].program, "parents", ())
    classes, npmi, every = [], coherence(fitted)[0], set[int]()
    circles, blocks = _circles(_map(items), row_shares), _blocks(fitted)
    described = zip(items, fitted.names(), _typical(fitted, given, usual), strict=True)
    for number, (own, name, typical) in enumerate(described):
        scores = np.log(own) - (1 - RELEVANCES[:, None]) * np.log(usual)
        scores = np.where(totals > 0, scores, -np.inf)
        count = min(SHOWN, int((totals > 0).sum()))
        best = torch.from_numpy(scores).topk(count).indices.unique().tolist()
        every |= {*best}
        classes.append(
            {
                "name": visible(name),
                "share": float(shares[number]),
                "rowShare": float(row_shares[number]),
                "npmi": round(npmi[number], 3),
                "circle": circles.get(number),
                "parent": parents[number] if parents else None,
                "words": [[labels[y], *_short(own[y], usual[y])] for y in best],
                "rows": typical,
                "blocks": blocks[number] if blocks else [],
            }
        )
    searched = sorted(every | {*np.argsort(-totals)[:SEARCHED].tolist()}, key=lambda y: -totals[y])
    searched = [y for y in searched if totals[y]]
    homes = items[:, searched].T * shares / usual[searched, None]
    order = np.argsort(-homes, 1)[:, :HOMES]
    own_blocks = y_memberships(fitted)[0].argmax(1).tolist() if blocks else [None] * len(labels)
    index = [
        [labels[y], [[k, round(own[k], 2)] for k in ranks if own[k] >= 0.01], own_blocks[y]]
        for y, own, ranks in zip(searched, homes.tolist(), order.tolist(), strict=True)
    ]
    return {
        "classes": classes,
        "index": index,
        "shown": SHOWN,
        "nouns": fitted.nouns,
        "blockNames": [*map(visible, fitted.names("y"))] if blocks else [],
    }


def _profiles(fitted: FittedDyads) -> tuple[Array, Array]:
    """Each class's share and items. The two-sided model knows only blocks, so its are counted."""
    shares, items = fitted.profiles()
    if "y_cluster" in fitted.rows.fits[0].memberships:
        seen = fitted.training.transposed.times(fitted.rows.memberships).T
        items = normalised(seen + 1e-12)
    return shares.numpy(), items.numpy().clip(1e-300)


def _blocks(fitted: FittedDyads) -> list[list[list[Any]]]:
    """For each class of the two-sided model, the clusters of y that it favours most."""
    if "y_cluster" not in fitted.rows.fits[0].memberships:
        return []
    within = fitted.profiles()[1] @ y_memberships(fitted)[0]
    rates = within / fitted.profiles("y")[0].clamp(min=1e-300)
    held = fitted.telling_items(BLOCK_ITEMS, "y").numpy()
    words = [[*map(visible, fitted.training.y_labels[own])] for own in held]
    best = torch.xlogy(within, rates).topk(min(BLOCKS, len(words))).indices.tolist()
    return [
        [[d, round(float(rates[c, d]), 1), words[d]] for d in own if d == own[0] or rates[c, d] > 1]
        for c, own in enumerate(best)
    ]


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
        text = visible(" ".join(texts.get(number, "").split())[:EXCERPT])
        shown = [text] if text else [*map(visible, dyads.y_labels[most])]
        return [visible(labels[number]), round(share, 2), shown]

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


def _circles(places: Array, shares: Array) -> dict[int, list[float]]:
    """x, y and radius. From the largest down, each takes the nearest place where it covers none."""
    radii = np.sqrt(COVERED * shares / shares.sum() / np.pi).clip(SMALLEST)
    turns = np.arange(8000)  # a sunflower's spiral, which fills the plane evenly
    offsets = 0.015 * np.sqrt(turns) * np.exp(2.39996j * turns)
    centres: dict[int, complex] = {}
    for number in np.argsort(-shares, kind="stable")[:MAPPED].tolist():
        free = complex(*places[number]) + offsets
        for other, centre in centres.items():
            free = free[abs(free - centre) >= radii[number] + radii[other] + GAP]
        centres[number] = free[0]
    return {k: _short(centre.real, centre.imag, radii[k]) for k, centre in centres.items()}
