"""Tables for people to read: classes' items, assignments, recommendations and drawn pairs."""

from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.seeds import seeded
from pgmm.dyads.coherence import coherence_figures
from pgmm.dyads.fitted import FittedDyads, Rows, normalised
from pgmm.features.tables.table import Table, any_text
from pgmm.inference.dyadic.own_program import OwnProgram
from pgmm.inference.dyadic.shares import drawn_share
from pgmm.models.dyadic.distributions import numpy_generator
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.hierarchy import Hierarchy

SHARE_DRAWS = 400
TYPICAL = 8  # rows of a class
CELLS = 2**22  # that are held at once


@any_text()
def top_items(
    fitted: FittedDyads, count: int, side: str = "x", intervals: bool = False
) -> pd.DataFrame:
    """For each class or node, its share, its name, and the y that set it apart."""
    (shares, items), program = fitted.profiles(side), fitted.rows.fits[0].program
    order = fitted.telling_items(count, side)
    classes, ranks = np.divmod(np.arange(order.numel()), order.shape[1])
    listing = {
        "cluster": classes,
        "share": shares.numpy()[classes],
        "rank": ranks + 1,
        "y": fitted.training.y_labels[order.flatten().numpy()],
        "probability": items.gather(1, order).flatten().numpy(),
    }
    if isinstance(program, Hierarchy):
        listing["parent"] = np.array(program.parents)[classes]
    listing["name"] = np.array(fitted.names(side), object)[classes]
    if side == "x":
        listing["row_share"] = fitted.row_shares.numpy()[classes]
    if intervals:
        low, high = interval_of(share_draws(fitted, side).numpy())
        listing |= {"low": low[classes], "high": high[classes]}
    return pd.DataFrame(listing)


def listing_of(
    fitted: FittedDyads, count: int, side: str = "x", intervals: bool = False
) -> dict[str, Any]:
    """What ``pgmm dyads top`` prints, as JSON values."""
    top = top_items(fitted, count, side, intervals)
    each = top[top["rank"] == 1].drop(columns=["rank", "y", "probability"]).to_dict("records")
    items = top["y"].to_numpy(object).reshape(len(each), -1)
    clusters = [
        own | {"items": [*map(str, labels)]} for own, labels in zip(each, items, strict=True)
    ]
    return {"clusters": clusters, "nouns": [*fitted.nouns], "coherence": coherence_figures(fitted)}


def interval_of(draws: Array) -> Array:
    """The ends that a further draw lies between with a chance of 90%, however few these are."""
    return np.asarray(np.quantile(draws, (0.05, 0.95), axis=0, method="weibull"))


def share_draws(fitted: FittedDyads, side: str = "x") -> Tensor:
    """``(draws, classes)``. A tempered fit has kept none, so its parameters are held."""
    fit, training, weights = fitted.rows.fits[0], fitted.training, fitted.rows.mixtures[0].weights
    if fit.draws:
        return fit.draws["share"]
    flat = side == "x" and "cluster" in fit.memberships and not isinstance(fit.program, Hierarchy)
    if side == "y":
        weights = normalised(training.times(y_memberships(fitted)[0]) + 1e-300)

    def drawn() -> Tensor:
        own = torch.zeros_like(weights).scatter_(1, weights.multinomial(1), 1) if flat else weights
        return drawn_share(own, training)

    with seeded(0):
        return torch.stack([drawn() for _ in range(SHARE_DRAWS)])


def y_memberships(fitted: FittedDyads) -> tuple[Tensor, Tensor]:
    """Each y's classes, and the classes' shares, which serve for an unseen y."""
    fit, (weights, items) = fitted.rows.fits[0], fitted.rows.mixtures[0]
    if "y_cluster" in fit.memberships:
        prior = fit.parameters["y_cluster_probability"]
        return normalised(fit.memberships["y_cluster"]), normalised(prior)
    shares = fitted.x_share @ weights
    return normalised(items.T * shares), shares


@any_text()
def assignments(labels: pd.Index, memberships: Tensor, names: list[str]) -> pd.DataFrame:
    """The likeliest class of each label."""
    probability, cluster = memberships.max(1)
    listing = {"x": labels, "cluster": cluster.numpy(), "probability": probability.numpy()}
    return pd.DataFrame(listing | {"name": np.array(names, object)[cluster.numpy()]})


@any_text()
def own_pairs(fitted: FittedDyads, table: Table, rows: Rows) -> pd.DataFrame:
    """P(y|x) for each non-zero, under the table's own ``rows``. An empty row has one blank line."""
    x, y = table.counts.nonzero()
    columns = fitted.find_columns(table)[y]
    values = rows.at(*(torch.from_numpy(each.clip(0)).long() for each in (x, columns))).numpy()
    filled = pd.DataFrame({"y": table.y_labels[y], "probability": values * (columns >= 0)}, x)
    return pd.DataFrame({"x": table.x_labels}).join(filled).fillna({"y": ""}).reset_index(drop=True)


def typical_rows(weights: Tensor, totals: Tensor) -> list[list[int]]:
    """For each class, the rows that are most surely of it. A short row is not sure of anything."""
    sure = weights.T * totals / (totals + totals[totals > 0].median() / 2)
    best, rows = sure.topk(min(TYPICAL, len(totals)))
    return [own[weight > 0].tolist() for weight, own in zip(best, rows, strict=True)]


@any_text()
def drawn_pairs(fitted: FittedDyads, count: int, seed: int) -> pd.DataFrame:
    """Run the drawing program for the training rows, with their clusters from the posterior."""
    training, fits = fitted.training, fitted.rows.fits
    with seeded(seed), pyro.poutine.block():
        chances = fitted.x_share.expand(len(fits), -1).flatten().numpy() / len(fits)
        totals = torch.from_numpy(numpy_generator().multinomial(count, chances)).chunk(len(fits))
        tables = []
        for fit, own in zip(fits, totals, strict=True):
            if isinstance(fit.program, OwnProgram) and fit.program.function is None:
                tables.append(fit.program.draw_saved(fit.memberships, own).table().counts)
                continue
            given = {s: fit.memberships[s].multinomial(1)[:, 0] for s in fit.program.cluster_sites}
            given = given or {"aspect_given_x": fit.memberships["aspect"]}
            program = pyro.poutine.condition(fit.program.draw, fit.parameters | given)
            tables.append(program(own, training.shape[1]).table().counts)
    x, y, counts, _ = Table(sum(tables), training.x_labels, training.y_labels).pairs()
    return pd.DataFrame({"x": x, "y": y, "count": counts.astype(np.int64)})


def recommendations(
    fitted: FittedDyads, rows: Rows, dyads: Dyads, chosen: Tensor, count: int
) -> pd.DataFrame:
    """For the ``chosen`` rows of ``dyads``, whose classes are ``rows``."""
    training, parts, seen = fitted.training, [], dyads.table().counts
    for chunk in chosen.split(max(CELLS // training.shape[1], 1)):
        probabilities, own = rows.dense(chunk), seen[chunk.numpy()]
        probabilities.numpy()[own.nonzero()] = -1
        best, y = probabilities.topk(min(count, training.shape[1]))
        row, rank = (best >= 0).nonzero().T
        parts.append((chunk[row], y[row, rank], rank + 1, best[row, rank]))
    x, items, ranks, values = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    labels = {"x": dyads.x_labels[x], "y": training.y_labels[items]}
    return pd.DataFrame(labels | {"rank": ranks, "probability": values})
