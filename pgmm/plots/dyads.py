"""What a dyadic model found, and how it got there."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, whole_number
from pgmm._runtime.locks import exclusive
from pgmm.dyads.base import DyadicModel, Side
from pgmm.dyads.estimators import HierarchicalClustering
from pgmm.plots.style import BLUE, GREY, RED, canvas, lettering, require, short

MOST_CLASSES, MOST_NODES = 40, 300  # that are drawn
BINS = 160  # along a side of the matrix
MOST_LABELS = 24  # along a side


def titles(model: DyadicModel, side: str = "x") -> list[str]:
    """Each cluster's number and name."""
    names = (name.split(", ") for name in model._fitted.names(side))
    return [
        f"{number}: " + ", ".join(short(part, 30 // len(parts) + 2) for part in parts)
        for number, parts in enumerate(names)
    ]


def _listed(model: DyadicModel, n: int) -> pd.DataFrame:
    """Each cluster's shares, and its given name or else its ``n`` top items."""
    top = model.top(whole_number("n", n, 1)).groupby("cluster")
    items = top["y"].agg(lambda labels: ", ".join(short(y, 16) for y in labels))
    for number, name in model._fitted.given_names.get("x", {}).items():
        items[number] = short(name, 48)
    return top[["share", "row_share"]].first().assign(items=items)


@exclusive()
def classes(model: DyadicModel, n: int = 3) -> Figure:
    """The largest clusters' shares of the rows and of the observations."""
    listed = _listed(require(model, DyadicModel), n).nlargest(MOST_CLASSES, "row_share")
    names = [f"{number}: {items}" for number, items in listed["items"].items()]
    figure, axes = canvas(max(2.6 + 0.07 * max(map(len, names)), 4.6), 1.1 + 0.24 * len(listed))
    bars = zip((-0.2, 0.2), ("row_share", "share"), (BLUE, GREY), model._fitted.nouns, strict=True)
    for shift, column, shade, noun in bars:
        places = np.arange(len(listed)) + shift
        axes.barh(places, 100 * listed[column], 0.4, color=shade, label=f"of the {noun}")
    axes.set_yticks(range(len(listed)), names, fontsize=8, **lettering(*names))
    axes.set(xlabel="Share, %", ylabel="Cluster", ylim=(len(listed) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=2, fontsize=8, frameon=False)
    return figure


@exclusive()
def matrix(model: DyadicModel) -> Figure:
    """The training table, with a band of one width for each cluster of rows and of columns.

    A cell's shade is its count over what its row's and column's totals alone would give.
    """
    dyads, (rows, items) = require(model, DyadicModel).dyads_, model._fitted.nouns
    figure, axes = canvas(7, 6)
    down, shown_rows = _bands(model, "x", axes.yaxis, dyads.row_totals.numpy())
    across, shown_columns = _bands(model, "y", axes.xaxis, dyads.transposed.row_totals.numpy())
    shape = down.max() + 1, across.max() + 1
    cells = np.ravel_multi_index((down[dyads.x.numpy()], across[dyads.y.numpy()]), shape)
    counts = np.bincount(cells, dyads.count.numpy(), shape[0] * shape[1]).reshape(shape)
    ratio = counts * counts.sum() / np.outer(counts.sum(1), counts.sum(0))
    norm = PowerNorm(0.8, 0, np.quantile(ratio[ratio > 0], 0.97))
    ratio = ratio[shown_rows][:, shown_columns]
    shown = axes.imshow(ratio, "Blues", norm, aspect="auto", interpolation="none")
    figure.colorbar(shown, shrink=0.6, extend="max", label="Count over expected")
    axes.set(
        xlabel=f"{dyads.shape[1]:,} {items}, by cluster",
        ylabel=f"{dyads.shape[0]:,} {rows}, by cluster",
    )
    return figure


def _bands(model: DyadicModel, side: Side, axis: Axis, totals: Array) -> tuple[Array, Array]:
    """Each label's bin, and the bin that each line of the picture shows. It also marks the axis."""
    assigned, order = model.assign(side=side)[totals > 0], _depth_first(model)
    assigned = assigned.sort_values("probability", ascending=False, kind="stable")
    numbers = sorted({*assigned["cluster"]}, key=lambda number: order.get(number, number))
    groups = [(number, assigned[assigned["cluster"] == number]) for number in numbers]
    few, names = len(assigned) <= MOST_LABELS, titles(model, side)
    width = min(max(BINS // len(groups), 1), max(len(members) for _, members in groups))
    bins, lines, edges, labels = np.zeros(len(totals), int), list[int](), [0], list[str]()
    for number, members in groups:
        size = len(members) if few else width
        first, count = lines[-1] + 1 if lines else 0, min(size, len(members))
        bins[members.index] = first + np.arange(len(members)) * count // len(members)
        lines += [*(first + np.arange(size) * count // size)]
        edges.append(len(lines))
        labels += [short(label, 14) for label in members["x"]] if few else [names[number]]
    assert axis.axes is not None
    across, every = axis is axis.axes.xaxis, math.ceil(len(labels) / MOST_CLASSES)
    for edge in edges[1:-1] if len(groups) <= MOST_CLASSES else ():
        (axis.axes.axvline if across else axis.axes.axhline)(edge - 0.5, color=GREY, linewidth=0.4)
    places = np.arange(len(lines)) if few else np.array(edges[:-1]) + (width - 1) / 2
    options = {"fontsize": 7, "rotation": 90 * across, **lettering(*labels)}
    axis.set_ticks(places[::every], labels[::every], **options)
    return bins, np.array(lines)


def _parents(model: DyadicModel) -> tuple[int, ...]:
    return getattr(model.program_, "parents", ())


def _depth_first(model: DyadicModel) -> dict[int, int]:
    """Each node's place in a hierarchy's listing. Other models have none."""
    return {node: place for place, (node, _) in enumerate(_below(_parents(model), -1, 0))}


def _below(parents: tuple[int, ...], above: int, depth: int) -> Iterator[tuple[int, int]]:
    for node in (node for node, parent in enumerate(parents) if parent == above):
        yield node, depth
        yield from _below(parents, node, depth + 1)


@exclusive()
def tree(model: HierarchicalClustering, n: int = 4) -> Figure:
    """A hierarchy's nodes, each with its share and its ``n`` top items. A large one is cut off."""
    parents = _parents(require(model, HierarchicalClustering))
    listed, nodes = _listed(model, n), [*_below(parents, -1, 0)]
    while len(nodes) > MOST_NODES:
        deepest = max(depth for _, depth in nodes)
        nodes = [(node, depth) for node, depth in nodes if depth < deepest]
    texts = [f"{node} ({listed['share'][node]:.1%}): {listed['items'][node]}" for node, _ in nodes]
    width = max(
        0.5 + 0.22 * depth + 0.066 * len(text)
        for (_, depth), text in zip(nodes, texts, strict=True)
    )
    figure, axes = canvas(max(width, 3), 0.3 + 0.21 * len(nodes), bare=True)
    rows = {node: row for row, (node, _) in enumerate(nodes)}
    for (node, depth), text in zip(nodes, texts, strict=True):
        x, row = 0.22 * depth, rows[node]
        if parents[node] >= 0:
            axes.plot(
                [x - 0.22, x - 0.22, x],
                [rows[parents[node]], row, row],
                color=GREY,
                lw=0.8,
                zorder=1,
            )
        axes.plot(x, row, "o", color=GREY if node in parents else BLUE, ms=5)
        axes.text(x + 0.1, row, text, va="center", fontsize=8, in_layout=False, **lettering(text))
    axes.set(xlim=(-0.1, max(width, 3) - 0.1), ylim=(len(nodes) - 0.4, -0.6))
    return figure


@exclusive()
def convergence(model: DyadicModel) -> Figure:
    """The objective of the final run, at each step."""
    trace = require(model, DyadicModel).trace_
    figure, axes = canvas()
    axes.plot(trace / model.dyads_.total, color=BLUE, marker="." if len(trace) < 40 else "")
    axes.set(xlabel="Step", ylabel="Objective, nats an observation")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(useOffset=False)
    return figure


@exclusive()
def choice_of_k(model: DyadicModel) -> Figure:
    """What each number of clusters was judged by. A ring marks the choice, and a star the best."""
    curve, chosen = require(model, DyadicModel).curve_, model.summary()["sizes"]
    if curve.empty:
        raise InputError('the number of classes was not chosen; fit with n_components="auto"')
    sizes, (figure, axes) = curve.iloc[:, :-1].to_numpy(), canvas()
    chosen, values = chosen[: sizes.shape[1]], curve.iloc[:, -1]
    places = sizes[:, 0] if len(chosen) == 1 else np.arange(len(sizes))
    axes.plot(places, values, "o-", color=BLUE, ms=4)
    own = (sizes == chosen).all(1)
    axes.plot(places[own], values[own], "o", ms=12, mfc="none", color=RED, label="Chosen")
    best = values.argmax() if "coherence" in curve else values.argmin()
    axes.plot(places[best], values.iloc[best], "*", ms=9, color=RED, label="Best")
    axes.legend(fontsize=8, frameon=False)
    if len(chosen) == 1:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(
        places, [" × ".join(map(str, each)) for each in sizes], rotation=90 * (len(chosen) > 1)
    )
    axes.set(
        xlabel="Clusters",
        ylabel="NPMI × diversity" if "coherence" in curve else f"Held-out {values.name}",
    )
    return figure
