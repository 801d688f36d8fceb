"""Tables for people to read: classes' items, assignments, recommendations and drawn pairs."""

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from pgmm.dyads.fitted import FittedDyads, normalised
from pgmm.features.tables.table import Table, any_text
from pgmm.inference.dyadic.own_program import OwnProgram
from pgmm.models.dyadic.distributions import numpy_generator
from pgmm.models.dyadic.hierarchy import Hierarchy

CELLS = 2**22  # of P(y|x) that are held at once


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


def recommendations(fitted: FittedDyads, count: int, rows: Tensor) -> pd.DataFrame:
    """For each row, the likeliest y that it did not occur with in training."""
    training, parts = fitted.training, []
    seen = training.table().counts
    for chunk in rows.split(max(CELLS // training.shape[1], 1)):
        probabilities = fitted.rows.dense(chunk)
        probabilities.numpy()[seen[chunk.numpy()].nonzero()] = -1
        best, y = probabilities.topk(min(count, training.shape[1]))
        row, rank = (best >= 0).nonzero().T
        parts.append((chunk[row], y[row, rank], rank + 1, best[row, rank]))
    x, items, ranks, values = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    labels = {"x": training.x_labels[x], "y": training.y_labels[items]}
    return pd.DataFrame(labels | {"rank": ranks, "probability": values})


@any_text()
def drawn_pairs(fitted: FittedDyads, count: int, seed: int) -> pd.DataFrame:
    """Run the drawing program for the training rows, with their clusters from the posterior."""
    training, fits = fitted.training, fitted.rows.fits
    with torch.random.fork_rng(devices=[]), pyro.poutine.block():
        torch.default_generator.manual_seed(seed)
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
