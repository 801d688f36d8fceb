"""Putting a report's sections into one page."""

import warnings
from pathlib import Path
from typing import Any

import jinja2

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, replacing
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm._version import VERSION
from pgmm.dyads.base import DyadicModel
from pgmm.grammar.estimator import GrammarModel
from pgmm.io.escaping import direction, visible
from pgmm.io.storage import check_writable, writing
from pgmm.reports.explorer import explorer_content
from pgmm.reports.of_dyads import dyadic_sections
from pgmm.reports.of_grammar import grammar_sections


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
        made = grammar_sections(model, data, seed, progress)
    elif isinstance(model, DyadicModel):
        data = None if data is None else model._table(data)
        made = dyadic_sections(model, data)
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
    pages.filters["direction"] = lambda value: direction(str(value))
    template = pages.get_template("report.html")
    page = template.render(title=title, sections=sections, explorer=explorer, version=VERSION)
    if path is not None:
        with writing(path), replacing(Path(path)) as temporary:
            temporary.write_text(page, encoding="utf-8")
    return page


def _shown(value: Any) -> Any:
    """JSON is already safe, and must stay as it is."""
    return value if hasattr(value, "__html__") else visible(value)
