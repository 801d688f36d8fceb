"""The ``pgmm datasets`` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pgmm.cli.common import NoSeed
from pgmm.cli.console import note, printable, reporting

EXAMPLE = "Example: pgmm datasets fetch caltech101 -o caltech101/"

app = typer.Typer(
    help="Get the data that the benchmarks use.",
    epilog=EXAMPLE,
    no_args_is_help=True,
    rich_markup_mode=None,
)


class DatasetName(StrEnum):
    CALTECH101 = "caltech101"


@app.command(epilog=EXAMPLE)
def fetch(
    name: Annotated[DatasetName, Argument(help="The data set.")],
    output: Annotated[
        Path | None, Option("-o", "--output", help="A folder; by default one in pgmm's cache.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="URL|FILE", help="A copy of the official archive.")
    ] = None,
    seed: NoSeed = 0,
) -> None:
    """Download a data set (137 MB), check it, unpack it, and print its folder."""
    with reporting() as progress:
        from pgmm.io.datasets import CREDIT, fetch_caltech101

        folder = fetch_caltech101(output, source=source, progress=progress)
    note(CREDIT)
    print(printable(folder))
