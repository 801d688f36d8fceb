"""What a grammar believes that photos are like: scenes drawn from it."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from pgmm._runtime.errors import whole_number
from pgmm._runtime.locks import exclusive
from pgmm.grammar.estimator import GrammarModel
from pgmm.grammar.sampling import draw_scenes
from pgmm.grammar.sketch import Sketch
from pgmm.models.grammar.programs import DrawnScene
from pgmm.plots.style import GREY, node_colour, require

ACROSS, INCHES = 4, 2.0


@exclusive()
def samples(model: GrammarModel | Sketch, count: int = 8, *, seed: int = 0) -> Figure:
    """Scenes as ``sample`` draws them: the parts by their nodes' numbers, in grey clutter."""
    count = whole_number("count", count, 1, 100)
    if isinstance(model, Sketch):
        grammar, parameters = model.grammar, model.parameters
    else:
        grammar, parameters = require(model, GrammarModel).grammar_, model.parameters_
    rows, across = math.ceil(count / ACROSS), min(count, ACROSS)
    figure = Figure((INCHES * across, (INCHES + 0.25) * rows), layout="constrained")
    for number, scene in enumerate(draw_scenes(grammar, parameters, count, seed), 1):
        axes, title = figure.add_subplot(rows, across, number), "No object"
        if scene.nodes:
            nodes = grammar.chains.sizes[scene.aspect]
            title = f"Aspect {scene.aspect}, {len(scene.nodes)} of {nodes} parts"
        _draw(axes, scene)
        axes.set_title(title, fontsize=9, pad=3)
    return figure


def _draw(axes: Axes, scene: DrawnScene) -> None:
    """The view is of the object, which may reach beyond the frame, or else of the whole frame."""
    parts, radii = len(scene.nodes), scene.log_size.exp().numpy()
    centres = np.column_stack([scene.position.real, scene.position.imag])
    clutter = [Circle((x, y), r) for (x, y), r in zip(centres[parts:], radii[parts:], strict=True)]
    axes.add_patch(Rectangle((-0.5, -0.5), 1, 1, facecolor="#f4f6f8", edgecolor=GREY, lw=0.6))
    faint = min(0.6, 3 / math.sqrt(len(clutter) + 1))
    axes.add_collection(PatchCollection(clutter, fc="none", ec=GREY, lw=0.6, alpha=faint))
    axes.plot(*centres[:parts].T, color=GREY, linewidth=0.8)
    for node, (x, y), radius in zip(scene.nodes, centres, radii, strict=False):
        axes.add_patch(Circle((x, y), radius, color=node_colour(node), alpha=0.8, zorder=2.5))
        axes.text(x, y, str(node), ha="center", va="center", fontsize=7)
    (x, y), half = (0.0, 0.0), 0.53
    if parts:
        corners = np.vstack([centres[:parts] + side * radii[:parts, None] for side in (-1, 1)])
        (x, y), half = (corners.min(0) + corners.max(0)) / 2, 0.6 * np.ptp(corners, axis=0).max()
    axes.set(xlim=(x - half, x + half), ylim=(y + half, y - half), aspect="equal")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(color=GREY, linewidth=0.6)
