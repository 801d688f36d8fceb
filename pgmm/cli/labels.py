"""The ``pgmm labels`` command."""

import csv
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pgmm.cli.common import FORMATS, Encoding, Images, NoSeed, open_lines
from pgmm.cli.console import note, printable, reporting

EXAMPLE = "Example: pgmm labels annotations.json photos/"
FLAGS = "rejected", "dropped", "difficult", "crowd"


def labels(
    source: Annotated[Path, Argument(metavar="FILE|DIR", help=f"The labels: {FORMATS}.")],
    images: Images,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A CSV file, not standard output.")
    ] = None,
    encoding: Encoding = None,
    seed: NoSeed = 0,
) -> None:
    """Print labels as pgmm understands them, as CSV: image,label,x0,y0,x1,y1."""
    with reporting():
        from pgmm._runtime.errors import each_warning_once
        from pgmm.features.extraction import list_sources
        from pgmm.features.tables.text import guard
        from pgmm.labels.placing import place_labels
        from pgmm.labels.reading import read_labels

        photos = list_sources(images)
        with each_warning_once():
            by_photo = place_labels(read_labels(source, encoding), photos)
        named = [(n, each) for n, own in by_photo.items() for each in own if each.name]
        flags = [flag for flag in FLAGS if any(getattr(each, flag) for _, each in named)]
        with open_lines(output, [source, *(photo.name for photo in photos)]) as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["image", "label", "x0", "y0", "x1", "y1", *flags])
            for number, each in named:
                texts = (guard(text) for text in (photos[number].name, str(each.name)))
                sides = [f"{round(side, 2) + 0:.9g}" for side in each.box or ()] or [""] * 4
                marks = (int(getattr(each, flag)) for flag in flags)
                table.writerow([*map(printable if file.isatty() else str, texts), *sides, *marks])
    names = len({each.name for _, each in named})
    note(f"Labels: {len(named)}. Names: {names}. Photos listed: {len(by_photo)} of {len(photos)}.")
