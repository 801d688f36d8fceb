"""One HTML file that shows a model. It has no script, and needs no other file."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from pgmm import plots
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, replacing
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm._version import VERSION
from pgmm.dyads.base import DyadicModel
from pgmm.dyads.estimators import HierarchicalClustering
from pgmm.dyads.explorer import explorer_content
from pgmm.features.extraction import list_images
from pgmm.grammar.estimator import GrammarModel
from pgmm.io.escaping import visible
from pgmm.io.storage import check_writable, writing

MOST_PHOTOS = 300
TEMPLATE = Path(__file__).parent / "data" / "report.html"


class Picture(NamedTuple):
    """An image as a data URL, with its natural size in CSS pixels."""

    url: str
    width: int
    height: int


class Section(NamedTuple):
    """A heading, how to read what follows, pictures, and a table with its header first."""

    title: str
    text: str
    pictures: Sequence[Picture] = ()
    table: Sequence[Sequence[Any]] = ()


@exclusive()
def report(
    model: GrammarModel | DyadicModel,
    data: Any = None,
    path: PathName | None = None,
    *,
    title: str = "A pgmm model",
    seed: int = 0,
    progress: Progress = silent,
) -> str:
    """The HTML page, which is also written to ``path``.

    ``data`` is photos for a grammar, whose patches and parses are then shown, or a table for a
    dyadic model to score, whose typical texts are then quoted. ``seed`` chooses the photos,
    where they are over 300.
    """
    if path is not None:
        check_writable(path)
    if isinstance(model, GrammarModel):
        made = _of_grammar(model, data, seed, progress)
    elif isinstance(model, DyadicModel):
        data = None if data is None else model._table(data)
        made = _of_dyads(model, data)
    else:
        raise InputError(f"expected a fitted model, got {type(model).__name__}; use pgmm.load")
    sections = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        for section in made:
            sections.append(section)
            progress("Drawing", len(sections), None)
    explorer = explorer_content(model._fitted, data) if isinstance(model, DyadicModel) else None
    loader = jinja2.PackageLoader("pgmm", "data")
    pages = jinja2.Environment(loader=loader, autoescape=True, finalize=_shown, trim_blocks=True)
    template = pages.from_string(TEMPLATE.read_text(encoding="utf-8"))
    page = template.render(title=title, sections=sections, explorer=explorer, version=VERSION)
    if path is not None:
        with writing(path), replacing(Path(path)) as temporary:
            temporary.write_text(page, encoding="utf-8")
    return page


def _picture(figure: Figure, photos: bool = False) -> Picture:
    """Drawings are SVG, whose text the browser sets in any script. As an image it runs nothing."""
    file, kind = io.BytesIO(), "jpeg" if photos else "svg+xml"
    if photos:
        figure.savefig(file, format="jpeg", dpi=170, pil_kwargs={"quality": 85})
    else:
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pgmm"}):
            figure.savefig(file, format="svg", metadata={"Date": None})
    width, height = (round(106 * inches) for inches in figure.get_size_inches())
    return Picture(
        f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}", width, height
    )


def _facts(summary: dict[str, Any], facts: dict[str, Any]) -> Section:
    own = {
        "Inference": summary["inference"],
        "Your priors": ", ".join(f"{site} ~ {kind}" for site, kind in summary["priors"].items()),
        "Your factors": ", ".join(summary["factors"]),
    }
    return Section("Summary", "", table=[(), *(row for row in (facts | own).items() if row[1])])


def _of_grammar(model: GrammarModel, data: Any, seed: int, progress: Progress) -> Iterator[Section]:
    summary, photos = model.summary(), [] if data is None else list_images(data)
    chosen = np.sort(np.random.default_rng(seed).permutation(len(photos))[:MOST_PHOTOS])
    shown = [photos[number] for number in chosen]
    records = model.detect(shown, min_probability=0, max_objects=1, progress=progress)
    read = [record for record in records if record.error is None]
    found = sum(record.probability >= 0.5 for record in read)
    facts = {
        "Model": f"Grammar, learnt from {summary['photos']} photos",
        "Features": summary["features"],
        "Pose": summary["pose"],
        "Background": summary["background"],
        "Categories": summary["categories"],
        "Photos shown": photos and f"{len(read)} of {len(photos)}, with an object found in {found}",
    }
    yield _facts(summary, facts)
    yield Section(
        "Graph",
        "A photo shows one aspect, or no object. An aspect is all of its nodes, each placed by the "
        "two before it. Under a node is how often it is seen.",
        [_picture(plots.and_or_graph(model))],
    )
    aspects = range(len(summary["aspects"]))
    yield Section(
        "Shapes",
        "A ring is a node's patch. Its shaded disc reaches two standard deviations of its place. "
        "The dashed line is the extent of the whole object.",
        [_picture(plots.shape(model, aspect)) for aspect in aspects],
    )
    if shown:
        real = [aspect for aspect in aspects if summary["aspects"][aspect]["category"] >= 0]
        yield Section(
            "Parts",
            "Each column is one node, from the best photos down to the worst that show the object. "
            "A sound part looks alike all the way down. Grey means that there is no example.",
            [_picture(plots.patches(model, shown, a, records=records), True) for a in real],
        )
        parses = partial(plots.parses, model, shown, records=records)
        yield Section(
            "Best and worst parses",
            "The photos that score highest, and then those that score lowest. Each has its best "
            "parse drawn, even where the probability says that there is no object.",
            [_picture(parses("best"), True), _picture(parses("worst"), True)],
        )
    else:
        yield Section("Parts and parses", "Give photos after the model, and these are shown too.")
    yield Section(
        "Growth",
        "Each accepted structure, marked with its number of nodes. A line is one aspect as it grew "
        "on its own photos, and a square is all the aspects on all the photos.",
        [_picture(plots.growth(model))],
    )
    yield Section(
        "Scores",
        "An object is reported to the right of the dashed line, where the probability is one half.",
        [_picture(plots.scores(model, shown or None, records=records))],
    )


def _shown(value: Any) -> Any:
    """JSON is already safe, and must stay as it is."""
    return value if hasattr(value, "__html__") else visible(value)


def quoted(model: DyadicModel, table: Any) -> str:
    """A sentence about whose texts a report holds, if it holds any."""
    if len(getattr(table, "texts", ())):
        return "The page quotes the start of some texts of the table that it was given."
    if model._fitted.preprocessor.excerpts:
        return "The page quotes the start of some texts, which the model's file holds."
    return ""


def _of_dyads(model: DyadicModel, data: Any) -> Iterator[Section]:
    summary, scored = model.summary(), None if data is None else model.evaluate(data)
    ending, held_out = (
        "Converged" if summary["converged"] else "Did not converge",
        summary["held_out_perplexity"],
    )
    facts = {
        "Model": summary["model"].capitalize(),
        "Table": "{x:,} x, {y:,} y, {observations:,.10g} observations".format(**summary),
        "Classes": " by ".join(map(str, summary["sizes"])),
        "Settings": ", ".join(f"{name} {value:.3g}" for name, value in summary["settings"].items()),
        "Held-out perplexity": held_out and f"{held_out:.1f}",
        "Weighting": summary["weighting"],
        "Coherence": "NPMI {npmi:.3f}, diversity {diversity:.2f}".format(**model.coherence()),
        "Given table's perplexity": scored and f"{scored['perplexity']:.1f}",
        "Texts": quoted(model, data),
    }
    yield _facts(summary, facts)
    rows = [
        (number, f"{own['share'].iloc[0]:.1%}", ", ".join(map(str, own["y"])))
        for number, own in model.top(10).groupby("cluster")
    ]
    yield Section(
        "Classes",
        "Each one's share of the observations, and the items that set it apart.",
        [_picture(plots.classes(model))],
        [("Class", "Share", "Top items"), *rows],
    )
    yield Section(
        "Matrix",
        "The training table, in order of class. Dark blocks are x and y that occur together more "
        "than their totals would suggest.",
        [_picture(plots.matrix(model))],
    )
    if isinstance(model, HierarchicalClustering):
        text = "Each x belongs to a blue leaf. A grey node holds what all below it share."
        yield Section("Tree", text, [_picture(plots.tree(model))])
    yield Section(
        "Convergence",
        f"{ending} in {summary['steps']} steps.",
        [_picture(plots.convergence(model))],
    )
    if "coherence_curve" in summary:
        text = "The ringed number's top items go together best."
        yield Section("Number of classes", text, [_picture(plots.choice_of_k(model))])
    elif summary["curve"]:
        text = "The ringed number is the least that predicts about as well as any."
        yield Section("Number of classes", text, [_picture(plots.choice_of_k(model))])
    else:
        yield Section(
            "Number of classes", "No numbers were compared. Fit with -k auto to see a curve."
        )
