"""The ``pgmm report`` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pgmm
from pgmm.cli.common import Encoding, Jobs, Seed, Weights, check_output, load_model
from pgmm.cli.console import note, reporting
from pgmm.cli.tables import Count, Header, Raw, Reading, Sheet, Wide, X, Y

EXAMPLE = "Example: pgmm report faces.pgmm photos/ -o faces.html"


def report(
    model: Annotated[Path, Argument(help="A model file of either kind.")],
    output: Annotated[Path, Option("-o", "--output", help="The HTML file to write.")],
    data: Annotated[
        list[str] | None, Argument(help="Photos to show parts and parses in, or a table to quote.")
    ] = None,
    x: X = None,
    y: Y = None,
    count: Count = None,
    header: Header = None,
    wide: Wide = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    raw: Raw = False,
    weights: Weights = None,
    jobs: Jobs = None,
    seed: Seed = 0,
) -> None:
    """Show a model as one web page, which works offline."""
    with reporting() as progress, pgmm.using(jobs=jobs):
        from pgmm.features.images.files import find_photos
        from pgmm.reports.of_dyads import quoted

        check_output(output, [model])
        loaded = load_model(model, weights)
        reading = Reading(x, y, count, header, wide, sheet, encoding, raw)
        given: Any
        if isinstance(loaded, pgmm.GrammarModel):
            reading.refuse(model)
            check_output(output, given := find_photos(data or ()))
        else:
            check_output(output, data or ())
            given = reading.table_for(loaded, data) if data else None
        pgmm.report(loaded, given, output, title=model.name, seed=seed, progress=progress)
        if isinstance(loaded, pgmm.DyadicModel) and (told := quoted(loaded, given)):
            note(told)
    note(f"The report is in {output}")
