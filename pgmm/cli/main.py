"""The ``pgmm`` command. Heavy libraries are imported only once a command runs."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import pgmm
from pgmm.cli import diagnose, dyads
from pgmm.cli.common import (
    Inference,
    InferenceName,
    Json,
    NoSeed,
    Seed,
    check_output,
    class_count,
    open_lines,
)
from pgmm.cli.console import note, print_figures, print_summary, reporting
from pgmm.cli.dyadic_console import print_dyadic_summary, print_segments

app = typer.Typer(
    help="Find structure in unlabelled data: objects in photos, and classes in pairs.",
    epilog="Example: pgmm demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(dyads.app, name="dyads")


class FeatureName(StrEnum):
    SIFT = "sift"


class PoseName(StrEnum):
    UPRIGHT = "upright"
    ANY = "any"


class PresetName(StrEnum):
    PAPER = "paper"


Images = Annotated[list[str], Argument(help="Photos, or folders that are searched recursively.")]
Model = Annotated[Path, Argument(help="A file written by `pgmm learn`.")]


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
        from pgmm.demo import run_demo

        figures = run_demo(output, seed, progress)
    print_figures(figures)
    note(f"Pictures of the parses are in {output / 'parses'}")


@app.command(epilog="Example: pgmm learn photos/ -o faces.pgmm")
def learn(
    images: Images,
    output: Annotated[Path, Option("-o", "--output", help="The model file to write.")],
    features: Annotated[FeatureName, Option(help="The extractor.")] = FeatureName.SIFT,
    pose: Annotated[
        PoseName | None,
        Option(help="upright (the default): any position and scale. any: also rotation."),
    ] = None,
    background: Annotated[
        str | None,
        Option(
            metavar="DIR|self|uniform",
            help="What clutter looks like: photos without the object, the training photos, or "
            "anything alike. The default, generic, is built in.",
        ),
    ] = None,
    max_aspects: Annotated[int, Option(min=1, help="The most views of the object.")] = 4,
    preset: Annotated[PresetName | None, Option(help="Use the paper's own choices.")] = None,
    inference: Inference = InferenceName.EM,
    seed: Seed = 0,
) -> None:
    """Learn an object's parts, geometry and aspects from unlabelled photos."""
    with reporting() as progress:
        from pgmm.features.photos import find_photos

        photos = find_photos(images)
        check_output(output, photos)
        model = pgmm.GrammarModel(
            features=features.value,
            pose=pose and pose.value,
            background=background,
            max_aspects=max_aspects,
            preset=preset and preset.value,
            inference=inference.value,
            seed=seed,
        )
        model.fit(photos, progress=progress).save(output)
    print_summary(model.summary())


@app.command(epilog="Example: pgmm detect faces.pgmm new/ -o found.jsonl --draw parses/")
def detect(
    model: Model,
    images: Images,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A file for the lines, not standard output.")
    ] = None,
    min_probability: Annotated[
        float, Option(min=0, max=1, help="List objects at or above this; 0 lists every best parse.")
    ] = 0.5,
    draw: Annotated[Path | None, Option(help="A folder for pictures of the parses.")] = None,
    seed: NoSeed = 0,
) -> None:
    """Find the object in photos, and write a line of JSON for each."""
    with reporting() as progress:
        from pgmm.features.photos import find_photos
        from pgmm.grammar.drawing import Gallery
        from pgmm.grammar.estimator import load_grammar

        photos = find_photos(images)
        loaded = load_grammar(model)
        gallery = None if draw is None else Gallery(draw, photos)
        with open_lines(output, [model, *photos]) as lines:
            for record in loaded.iter_detect(
                photos, min_probability=min_probability, progress=progress
            ):
                print(json.dumps(record.to_dict(), allow_nan=False), file=lines, flush=True)
                if gallery:
                    gallery.add(record)


class _SeveralValues(TyperCommand):
    """Lets ``--positives a b`` mean ``--positives a --positives b``, as a shell's glob needs."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] in (["--positives"], ["--negatives"]) and not word.startswith("-"):
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)


@app.command(
    cls=_SeveralValues,
    epilog="Example: pgmm evaluate faces.pgmm --positives faces/ --negatives others/",
)
def evaluate(
    model: Model,
    positives: Annotated[list[str], Option(metavar="IMAGES", help="Photos with the object.")],
    negatives: Annotated[list[str], Option(metavar="IMAGES", help="Photos without it.")],
    boxes: Annotated[Path | None, Option(help="A CSV file: image,x0,y0,x1,y1.")] = None,
    as_json: Json = False,
    seed: NoSeed = 0,
) -> None:
    """Measure accuracy, and with boxes localisation, on labelled photos."""
    with reporting() as progress:
        from pgmm.grammar.estimator import load_grammar

        figures = pgmm.evaluate(load_grammar(model), positives, negatives, boxes, progress=progress)
    if as_json:
        print(json.dumps(figures))
    else:
        print_figures(figures)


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
        from pgmm.pictures import check_picture_name, write_picture

        check_picture_name(output, (".png",))
        check_output(output, [image])
        if draw is not None:
            check_picture_name(draw)
            check_output(draw, [image, output])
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
        summary = pgmm.load(model).summary()
    if as_json:
        print(json.dumps(summary))
    elif summary["kind"] == "dyads":
        print_dyadic_summary(summary)
    else:
        print_summary(summary)


app.command(epilog=diagnose.EXAMPLE)(diagnose.diagnose)


def main() -> None:
    """Run the command."""
    app(prog_name="pgmm")
