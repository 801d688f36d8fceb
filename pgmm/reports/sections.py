"""What a report is made of."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure


class Picture(NamedTuple):
    """An image as a data URL, with its natural size in CSS pixels.

    The browser sets the ``caption``, so that is where a photo's or a category's name goes.
    """

    url: str
    width: int
    height: int
    caption: Sequence[str] = ()


class Section(NamedTuple):
    """A heading, how to read what follows, pictures, and a table with its header first.

    A cell is a value, or a list of labels.
    """

    title: str
    text: str
    pictures: Sequence[Picture] = ()
    table: Sequence[Sequence[Any]] = ()
    parts: Sequence["Section"] = ()


def picture(figure: Figure, photos: bool = False, caption: Sequence[str] = ()) -> Picture:
    """Drawings are SVG, whose text the browser sets in any script. As an image it runs nothing."""
    file = io.BytesIO()
    if photos:
        figure.savefig(file, format="jpeg", dpi=170, pil_kwargs={"quality": 85})
    else:
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pgmm"}):
            figure.savefig(file, format="svg", metadata={"Date": None})
    width, height = (round(106 * inches) for inches in figure.get_size_inches())
    return Picture(
        data_url("jpeg" if photos else "svg+xml", file.getvalue()), width, height, caption
    )


def data_url(kind: str, content: bytes) -> str:
    """Of an image."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def facts_section(summary: dict[str, Any], facts: dict[str, Any]) -> Section:
    """The facts that are not empty, and those that every model has."""
    own = {
        "Inference": summary["inference"],
        "Your priors": ", ".join(f"{site} ~ {kind}" for site, kind in summary["priors"].items()),
        "Your factors": ", ".join(summary["factors"]),
    }
    return Section("Summary", "", table=[(), *(row for row in (facts | own).items() if row[1])])
