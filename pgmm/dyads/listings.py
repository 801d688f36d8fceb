"""Tables for people to read: classes' items, assignments, recommendations and drawn pairs."""

import numpy as np
import pandas as pd
import pyro
import torch
from scipy import sparse
from torch import Tensor

from pgmm._runtime.seeds import seeded
from pgmm.dyads.fitted import FittedDyads, Rows, normalised
from pgmm.features.tables.table import Table, any_text
from pgmm.inference.dyadic.own_program import OwnProgram
from pgmm.models.dyadic.distributions import numpy_generator
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.hierarchy import Hierarchy

TYPICAL = 8  # rows of a class
CELLS = 2**22  # that are held at once
SHARPNESS = 2  # the power of a neighbour's likeness


def top_items(fitted: FittedDyads, count: int) -> pd.DataFrame:
    """For each class or node, the y that add most to its divergence from P(y)."""
    (weights, items), program = fitted.rows.mixtures[0], fitted.rows.fits[0].program
    shares = fitted.x_share @ weights
    relevance = items * (items / (shares @ items)).log()
    if isinstance(program, Hierarchy) and len(items) > 1:
        # A root holds what all rows share, so it is shown by what is frequent in it.
        roots = [node for node, parent in enumerate(program.parents) if parent == -1]
        relevance[roots] = items[roots]
    used = (fitted.training.transposed.row_totals > 0).nonzero()[:, 0]
    order = used[(relevance + 1e-9 * items)[:, used].topk(min(count, len(used))).indices]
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
    return pd.DataFrame(listing)


def y_memberships(fitted: FittedDyads) -> tuple[Tensor, Tensor]:
    """Each y's classes, and the classes' shares, which serve for an unseen y."""
    fit, (weights, items) = fitted.rows.fits[0], fitted.rows.mixtures[0]
    if "y_cluster" in fit.memberships:
        prior = fit.parameters["y_cluster_probability"]
        return normalised(fit.memberships["y_cluster"]), normalised(prior)
    shares = fitted.x_share @ weights
    return normalised(items.T * shares), shares


def assignments(labels: pd.Index, memberships: Tensor) -> pd.DataFrame:
    """The likeliest class of each label."""
    probability, cluster = memberships.max(1)
    return pd.DataFrame(
        {"x": labels, "cluster": cluster.numpy(), "probability": probability.numpy()}
    )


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
