"""What a grammar is: its graph, its shapes, and how it grew."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon
from matplotlib.ticker import MaxNLocator

from pgmm._runtime.errors import whole_number
from pgmm._runtime.locks import exclusive
from pgmm.grammar.estimator import GrammarModel
from pgmm.grammar.outlines import corners
from pgmm.plots.style import BLUE, GREY, RED, canvas, lettering, node_colour, require, short

STEP = 0.36  # inches from leaf to leaf
FIRST_LEAF = 7  # steps


def aspect_title(model: GrammarModel, aspect: int) -> str:
    """An aspect's title in a plot: its number and its category."""
    kind = model.summary()["aspects"][aspect]["category"]
    name = "background" if kind < 0 else short(model.category_names_[kind], 40)
    return f"Aspect {aspect}, {name}"


@exclusive()
def and_or_graph(model: GrammarModel) -> Figure:
    """The OR over aspects, and each one's AND over its nodes, with how often they are seen.

    The shares are of the photos. A model that finds its objects among proposed regions has no
    share of photos without one, so its shares are of the objects.
    """
    summary = require(model, GrammarModel).summary()
    aspects, of_photos = summary["aspects"], not summary["ownership"]
    shares = np.array(
        [*(each["share"] for each in aspects), *[summary["no_object_share"]] * of_photos]
    )
    width, height = (
        FIRST_LEAF + max(each["nodes"] for each in aspects),
        3 * len(aspects) + 1.5 * of_photos,
    )
    figure, axes = canvas(STEP * (width + 1), STEP * height, bare=True)
    axes.set(xlim=(-1, width), ylim=(height - 1, -1), aspect="equal")
    root = 1.5 * (len(shares) - 1)

    def label(x: float, y: float, text: str, outline: str, fill: object = "white") -> None:
        box = {"boxstyle": outline, "facecolor": fill, "edgecolor": GREY}
        axes.text(x, y, text, ha="center", va="center", fontsize=8, bbox=box, **lettering(text))

    for row, share in enumerate(shares / shares.sum()):
        axes.plot([0, 1, 4.5], [root, 3 * row, 3 * row], color=GREY, linewidth=0.7 + 3 * share)
        axes.text(1.7, 3 * row - 0.25, f"{share:.0%}", ha="center", fontsize=8)
    for row, aspect in enumerate(aspects):
        y, last = 3 * row, FIRST_LEAF + aspect["nodes"] - 1
        axes.plot([4.5, last], [y, y], color=GREY, linewidth=0.8)
        axes.plot([FIRST_LEAF, last], [y + 0.9] * 2, color=BLUE, linewidth=1.5)
        label(4.5, y, "AND\n" + aspect_title(model, row).replace(", ", "\n", 1), "round")
        for node, seen in enumerate(aspect["observed_probability"]):
            x = FIRST_LEAF + node
            axes.plot([x, x], [y, y + 0.9], color=GREY, linewidth=0.8)
            axes.add_patch(Circle((x, y + 0.9), 0.36, color=node_colour(node), zorder=2.5))
            axes.text(x, y + 0.92, str(node), ha="center", va="center", fontsize=8)
            axes.text(x, y + 1.7, f"{seen:.0%}", ha="center", fontsize=7, color=GREY)
    if of_photos:
        label(4.5, 3 * len(aspects), "No object", "round")
    label(0, root, "OR", "circle")
    return figure


@exclusive()
def shape(model: GrammarModel, aspect: int = 0) -> Figure:
    """An aspect's mean shape: each node's patch as a ring, and two deviations as a disc."""
    templates = require(model, GrammarModel).grammar_.templates
    template = templates[aspect := whole_number("aspect", aspect, 0, len(templates) - 1)]
    figure, axes = canvas(4.2, 3.8, bare=True)
    position, outline = template.position.numpy(), model._fitted.detector.outline(aspect)
    if outline is not None:
        axes.add_patch(Polygon(corners(outline), facecolor="#f4f6f8", edgecolor=GREY, ls="--"))
    axes.plot(position.real, position.imag, color=GREY, linewidth=0.8)
    sizes = zip(
        position, template.log_size.exp().tolist(), template.position_spread.tolist(), strict=True
    )
    for node, (place, radius, spread) in enumerate(sizes):
        centre, shade = (place.real, place.imag), node_colour(node)
        axes.add_patch(Circle(centre, 2 * spread, facecolor=shade, alpha=0.35))
        axes.add_patch(Circle(centre, radius, fill=False, edgecolor=shade, linewidth=1.5))
        axes.text(*centre, str(node), ha="center", va="center", fontsize=9)
    axes.set_aspect("equal")
    axes.invert_yaxis()
    title = aspect_title(model, aspect)
    axes.set_title(title, fontsize=10, **lettering(title))
    return figure


@exclusive()
def growth(model: GrammarModel) -> Figure:
    """The score of each accepted structure, marked with its number of nodes.

    A line is one aspect as it grew on its own photos. A square is all the aspects together.
    """
    history = require(model, GrammarModel).summary()["history"]
    figure, axes = canvas()
    values = np.array([step["score"] for step in history])
    alone = [step["move"] != "OR" and len(step["nodes"]) == 1 for step in history]
    for number, step in enumerate(history):
        extends = number and step["move"] == "AND" and alone[number] and alone[number - 1]
        if extends and step["photos"] == history[number - 1]["photos"]:
            axes.plot([number - 1, number], values[number - 1 : number + 1], color=BLUE)
        axes.plot(
            number,
            values[number],
            "o" if alone[number] else "s",
            color=BLUE if alone[number] else RED,
            ms=4,
        )
        if len(history) <= 40 or not alone[number]:
            text = str(sum(step["nodes"]))
            axes.annotate(
                text,
                (number, values[number]),
                (0, 5),
                textcoords="offset points",
                ha="center",
                fontsize=7,
            )
    axes.set(xlabel="Accepted step", ylabel="Score, nats a photo")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
