"""What a dyadic model found, and how it got there."""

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
from pgmm.dyads.base import DyadicModel
from pgmm.dyads.estimators import HierarchicalClustering
from pgmm.plots.style import BLUE, GREY, RED, canvas, require, short

MOST_CLASSES, MOST_NODES = 40, 300  # that are drawn
BINS = 160  # along a side of the matrix
MOST_LABELS = 24  # along a side


def _listed(top: pd.DataFrame) -> pd.DataFrame:
    """Each class's share and items."""
    items = top.groupby("cluster")["y"].agg(lambda labels: ", ".join(short(y, 16) for y in labels))
    return top.groupby("cluster")[["share"]].first().assign(items=items)


@exclusive()
def classes(model: DyadicModel, n: int = 3) -> Figure:
    """The largest classes' shares of the observations, with their ``n`` top items."""
    listed = _listed(require(model, DyadicModel).top(whole_number("n", n, 1)))
    listed = listed.nlargest(MOST_CLASSES, "share")
    names = [f"{number}: {items}" for number, items in listed["items"].items()]
    figure, axes = canvas(max(2 + 0.07 * max(map(len, names)), 4.6), 0.8 + 0.2 * len(listed))
    axes.barh(range(len(listed)), 100 * listed["share"], color=BLUE)
    axes.set_yticks(range(len(listed)), names, fontsize=8, parse_math=False)
    axes.set(xlabel="% of the observations", ylim=(len(listed) - 0.4, -0.6))
    return figure


@exclusive()
def matrix(model: DyadicModel) -> Figure:
    """The training table, with rows and columns in order of class.

    A cell's shade is its count over what its row's and column's totals alone would give.
    """
    dyads, order = require(model, DyadicModel).dyads_, _depth_first(model)
    figure, axes = canvas(5, 4.4)
    bins = []
    for side, axis, totals in (
        ("x", axes.yaxis, dyads.row_totals),
        ("y", axes.xaxis, dyads.transposed.row_totals),
    ):
        assigned = model.assign(side=side)  # type: ignore[arg-type]
        rank = (
            assigned["cluster"].map(order).to_numpy() if order else assigned["cluster"].to_numpy()
        )
        members = np.lexsort((-assigned["probability"].to_numpy(), rank))
        members = members[totals.numpy()[members] > 0]
        place = np.zeros(len(assigned), int)
        place[members] = np.arange(len(members)) * min(BINS, len(members)) // len(members)
        bins.append(place)
        _mark(axis, assigned.iloc[members], min(BINS, len(members)))
    shape = bins[0].max() + 1, bins[1].max() + 1
    cells = np.ravel_multi_index((bins[0][dyads.x.numpy()], bins[1][dyads.y.numpy()]), shape)
    counts = np.bincount(cells, dyads.count.numpy(), shape[0] * shape[1]).reshape(shape)
    ratio = counts * counts.sum() / np.outer(counts.sum(1), counts.sum(0))
    norm = PowerNorm(0.8, 0, np.quantile(ratio[ratio > 0], 0.97))
    shown = axes.imshow(ratio, "Blues", norm, aspect="auto", interpolation="none")
    figure.colorbar(shown, shrink=0.6, extend="max", label="Count over expected")
    axes.set(xlabel=f"{dyads.shape[1]:,} y", ylabel=f"{dyads.shape[0]:,} x")
    return figure


def _mark(axis: Axis, members: pd.DataFrame, bins: int) -> None:
    """The labels themselves if they are few, and else the larger classes' numbers."""
    assert axis.axes is not None
    across, kinds = axis is axis.axes.xaxis, members["cluster"].to_numpy()
    firsts = np.flatnonzero(np.diff(kinds, prepend=-1, append=-1))
    edges: Array = firsts * bins / len(members) - 0.5
    for edge in edges[1:-1] if len(edges) <= MOST_CLASSES else ():
        (axis.axes.axvline if across else axis.axes.axhline)(edge, color=GREY, linewidth=0.4)
    if len(members) <= MOST_LABELS:
        labels = [short(label, 14) for label in members["x"]]
        axis.set_ticks(range(bins), labels, fontsize=7, rotation=90 * across, parse_math=False)
    else:
        wide = np.diff(edges) >= bins / MOST_LABELS
        axis.set_ticks(
            (edges[:-1] + edges[1:])[wide] / 2, [*map(str, kinds[firsts[:-1]][wide])], fontsize=7
        )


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
    listed, nodes = _listed(model.top(whole_number("n", n, 1))), [*_below(parents, -1, 0)]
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
        axes.text(x + 0.1, row, text, va="center", fontsize=8, parse_math=False, in_layout=False)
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
    """The held-out perplexity or coherence of each number of classes. A ring marks the choice."""
    curve, chosen = require(model, DyadicModel).curve_, model.summary()["sizes"]
    if curve.empty:
        raise InputError('the number of classes was not chosen; fit with n_components="auto"')
    sizes, (figure, axes) = curve.iloc[:, :-1].to_numpy(), canvas()
    chosen, values = chosen[: sizes.shape[1]], curve.iloc[:, -1]
    places = sizes[:, 0] if len(chosen) == 1 else np.arange(len(sizes))
    axes.plot(places, values, "o-", color=BLUE, ms=4)
    own = (sizes == chosen).all(1)
    axes.plot(places[own], values[own], "o", ms=11, mfc="none", color=RED)
    if len(chosen) == 1:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(
        places, [" × ".join(map(str, each)) for each in sizes], rotation=90 * (len(chosen) > 1)
    )
    axes.set(
        xlabel="Classes",
        ylabel="NPMI × diversity" if "coherence" in curve else "Held-out perplexity",
    )
    return figure
