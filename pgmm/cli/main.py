"""The ``pgmm`` command. Heavy libraries are imported only once a command runs."""

import gc
import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import pgmm
from pgmm._runtime.resources import Resources, in_force
from pgmm.cli import cache, curation, datasets, diagnose, dyads, labels, learning, photos, report
from pgmm.cli.common import (
    Json,
    NoSeed,
    Seed,
    check_output,
    class_count,
    load_model,
    stored_listing,
)
from pgmm.cli.console import note, print_figures, print_summary, reporting
from pgmm.cli.dyadic_console import print_dyadic_summary, print_names, print_segments

app = typer.Typer(
    help="Find structure in unlabelled data: objects in photos, and classes in pairs.",
    epilog="Example: pgmm demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(dyads.app, name="dyads")
app.add_typer(datasets.app, name="datasets")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pgmm {pgmm.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: pgmm demo -o pgmm-demo")
def demo(
    output: Annotated[Path, Option("-o", "--output", help="A folder.")] = Path("pgmm-demo"),
    seed: Seed = 0,
) -> None:
    """Compose scenes, learn their object without labels, and find it in new scenes."""
    with reporting() as progress:
        from pgmm._runtime.forks import hide_gpus
        from pgmm.grammar.compiling import compiling_ahead

        hide_gpus()
        with compiling_ahead(pgmm.models.ConditionalGeometry(rotation_invariant=True)):
            from pgmm.demo import run_demo

            figures = run_demo(output, seed, progress)
    print_figures(figures)
    note(f"Pictures of the parses are in {output / 'parses'}")


for _group in learning, photos, curation:
    app.registered_commands += _group.app.registered_commands


@app.command(epilog="Example: pgmm segment photo.jpg -o labels.png --draw segments.jpg")
def segment(
    image: Annotated[Path, Argument(help="A photo.")],
    output: Annotated[
        Path, Option("-o", "--output", help="A PNG file, with each pixel's class from 0.")
    ],
    classes: Annotated[str, Option("-k", metavar="N|auto", help="The number of classes.")] = "auto",
    draw: Annotated[Path | None, Option(help="A file for a picture of the segments.")] = None,
    seed: Seed = 0,
) -> None:
    """Divide a photo into classes of texture and colour."""
    with reporting() as progress:
        from pgmm.io.pictures import check_picture_name, write_picture

        check_picture_name(output, (".png",))
        check_output(output, [image], picture=True)
        if draw is not None:
            check_picture_name(draw)
            check_output(draw, [image, output], picture=True)
        found = pgmm.segment(image, class_count("-k", classes), seed=seed, progress=progress)
        write_picture(output, found.labels)
        if draw is not None:
            write_picture(draw, found.draw())
    print_segments(found.shares, found.curve)


@app.command(epilog="Example: pgmm info faces.pgmm")
def info(
    model: Annotated[Path, Argument(help="A model file of either kind.")],
    as_json: Json = False,
    seed: NoSeed = 0,
) -> None:
    """Say what a model holds and how it was learnt."""
    with reporting():
        listing = stored_listing(model, "grammar", "dyads", "result")
        summary = listing["summary"] if listing else load_model(model).summary()
    if as_json:
        print(json.dumps(summary))
    elif summary["kind"] == "dyads":
        print_dyadic_summary(summary)
        print_names(summary["names"])
    else:
        print_summary(summary)


app.command(epilog=labels.EXAMPLE)(labels.labels)
app.command(epilog=report.EXAMPLE)(report.report)
app.command(epilog=diagnose.EXAMPLE)(diagnose.diagnose)
app.command(epilog=cache.EXAMPLE)(cache.cache)


def main() -> None:
    """Run the command."""
    # Collecting the libraries' objects takes a tenth of a short command, and most of its exit.
    gc.set_threshold(20_000, 10, 100)
    try:
        with in_force(Resources(forks=True)):
            app(prog_name="pgmm")
    finally:
        gc.freeze()
