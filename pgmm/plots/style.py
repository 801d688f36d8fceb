"""What the plots share. They leave pyplot and the user's settings alone."""

from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from pgmm._runtime.errors import InputError
from pgmm.io.escaping import isolated_text, visible
from pgmm.io.fonts import fonts_for
from pgmm.io.pictures import colour

Model = TypeVar("Model")

BLUE, RED, GREY = "#2b6cb0", "#c53030", "#718096"
LONGEST_LABEL = 24


def canvas(width: float = 4.6, height: float = 3.2, *, bare: bool = False) -> tuple[Figure, Axes]:
    """A figure with one pair of axes, which are hidden if ``bare``."""
    figure = Figure((width, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    if bare:
        axes.set_axis_off()
    return figure, axes


def node_colour(node: int) -> tuple[float, float, float]:
    """A node's colour, which is the same as in the drawn parses."""
    red, green, blue = (value / 255 for value in colour(node))
    return red, green, blue


def short(label: Any, longest: int = LONGEST_LABEL) -> str:
    """Visible, cut to fit, and in its own direction. Draw it with ``lettering``."""
    text = visible(label)
    return isolated_text(text if len(text) <= longest else f"{text[: longest - 1]}…")


def lettering(*texts: str) -> dict[str, Any]:
    """The options under which people's texts are drawn as they are, in any script."""
    usual, *others = fonts_for("".join(texts))
    for font in others:  # matplotlib lists the fonts once, and would miss one installed since
        if font.name not in fontManager.get_font_names():
            fontManager.addfont(font.path)
    families = {"fontfamily": [font.name for font in (usual, *others)]} if others else {}
    return {"parse_math": False, **families}


def require(model: Any, kind: type[Model]) -> Model:
    """The model, if this plot is for its kind."""
    if not isinstance(model, kind):
        raise InputError(f"this plot needs a {kind.__name__}, not a {type(model).__name__}")
    return model
