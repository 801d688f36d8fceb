"""What a model's covariates do to its clusters."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pgmm._runtime.locks import exclusive
from pgmm.dyads.estimators import AspectModel
from pgmm.plots.dyads import MOST_CLASSES, titles
from pgmm.plots.style import BLUE, GREY, lettering, require, short

MOST_TERMS, ACROSS = 24, 4  # panels in all, and in a row


def _panels(count: int, margin: float, height: float, **shared: bool) -> tuple[Figure, list[Axes]]:
    across, rows = min(count, ACROSS), math.ceil(count / ACROSS)
    figure = Figure((margin + 2.1 * across, 0.3 + height * rows), layout="constrained")
    panels = [*figure.subplots(rows, across, squeeze=False, **shared).flat]  # type: ignore[call-overload]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=7)
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count]


def _largest(model: AspectModel) -> list[int]:
    return sorted(model.top(1).nlargest(MOST_CLASSES, "share")["cluster"])


@exclusive()
def effects(model: AspectModel) -> Figure:
    """For each term, the change in each cluster's share, with its 90% interval.

    It is blue where that leaves out zero. Of many terms, those with the largest changes are drawn.
    """
    table, kept = require(model, AspectModel).effects(), _largest(model)
    sizes = table["estimate"].abs().groupby(table["term"], sort=False).max()
    terms = sizes.index[sizes.rank(method="first", ascending=False) <= MOST_TERMS]
    figure, panels = _panels(len(terms), 2.2, 0.55 + 0.14 * len(kept), sharey=True)
    names = [titles(model)[number] for number in kept]
    for axes, term in zip(panels, terms, strict=True):
        own = table[(table["term"] == term) & table["cluster"].isin(kept)]
        low, middle, high = 100 * own[["low", "estimate", "high"]].to_numpy().T
        shades = np.where(low * high > 0, BLUE, GREY)
        axes.axvline(0, color=GREY, linewidth=0.5)
        axes.hlines(range(len(kept)), low, high, [*shades], linewidth=1.2)
        axes.scatter(middle, range(len(kept)), 9, shades)
        axes.set_title(short(term, 32), fontsize=8, **lettering(term))
        axes.set_yticks(range(len(kept)), names, **lettering(*names))
        axes.set_ylim(len(kept) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    figure.supxlabel("Change in the expected share, in percentage points", fontsize=9)
    return figure


@exclusive()
def trend(model: AspectModel, column: str) -> Figure:
    """Each cluster's expected share along a date or a number, with its 90% interval."""
    table, kept = require(model, AspectModel).trend(column), _largest(model)
    (figure, panels), names = _panels(len(kept), 0.4, 1.5), titles(model)
    for axes, number in zip(panels, kept, strict=True):
        own = table[table["cluster"] == number]
        axes.fill_between(
            own["value"], 100 * own["low"], 100 * own["high"], alpha=0.25, color=BLUE, lw=0
        )
        axes.plot(own["value"], 100 * own["estimate"], color=BLUE)
        axes.set_title(names[number], fontsize=8, **lettering(names[number]))
        axes.set_ylim(0)
        if own["value"].dtype.kind == "M":
            axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=5))  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
    figure.supxlabel(short(column, 60), fontsize=9, **lettering(column))
    figure.supylabel("Expected share, %", fontsize=9)
    return figure
