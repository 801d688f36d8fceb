"""The commands that find and evaluate objects in photos."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import pgmm
from pgmm.cli.common import (
    FORMATS,
    Device,
    Encoding,
    Images,
    Jobs,
    Json,
    NoSeed,
    Scheduler,
    Weights,
    check_output,
    dinov2_with,
    load_with,
    open_lines,
)
from pgmm.cli.console import print_figures, reporting

app = typer.Typer()


Model = Annotated[Path, Argument(help="A file written by `pgmm learn`.")]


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
    max_objects: Annotated[
        int | None,
        Option(min=1, help="The most objects in a photo; by default 10, or 300 with DINOv2."),
    ] = None,
    min_further: Annotated[
        float, Option(min=0, max=1, help="The probability that objects after a photo's best need.")
    ] = 0.5,
    masks: Annotated[
        bool, Option("--masks", help="Also give each object's outline; for DINOv2 models.")
    ] = False,
    draw: Annotated[Path | None, Option(help="A folder for pictures of the findings.")] = None,
    parts: Annotated[bool, Option("--parts", help="Also draw each object's parts.")] = False,
    coco: Annotated[Path | None, Option(help="A file for the objects as COCO JSON.")] = None,
    weights: Weights = None,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    seed: NoSeed = 0,
) -> None:
    """Find the objects in photos, and write a line of JSON for each."""
    with reporting() as progress, pgmm.using(jobs=jobs, device=device, scheduler=scheduler):
        from pgmm._runtime.threads import own_threads
        from pgmm.detection.drawing import Gallery
        from pgmm.detection.found import found_line
        from pgmm.features.images.files import find_photos
        from pgmm.grammar.files import FittedGrammar  # the estimator would import scikit-learn
        from pgmm.io.storage import read_file

        if parts and draw is None:
            raise pgmm.InputError("--parts adds to the pictures; give --draw DIR too")
        photos = find_photos(images)
        own = {"features": dinov2_with(weights)}
        learnt = FittedGrammar.restore(model, read_file(model, "grammar"), own)
        gallery = None if draw is None else Gallery(draw, photos)
        if coco is not None:
            check_output(coco, [model, *photos, *filter(None, [output])])
        records = []
        with open_lines(output, [model, *photos], growing=True) as lines, own_threads():
            found = learnt.detector.scan(
                photos,
                learnt.extractor,
                min_probability=min_probability,
                max_objects=max_objects,
                min_further=min_further,
                masks=masks,
                progress=progress,
            )
            for number, record in enumerate(found, 1):
                print(found_line(record, number, len(photos)), end="", file=lines, flush=True)
                if gallery:
                    gallery.add(record, parts)
                if coco is not None:
                    records.append(record)
        if coco is not None:
            with open_lines(coco, []) as file:
                json.dump(
                    pgmm.to_coco(records, learnt.detector.label_map.titles), file, allow_nan=False
                )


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
    epilog="Example: pgmm evaluate found/model.pgmm photos/ --truth boxes.csv",
)
def evaluate(
    model: Model,
    images: Annotated[list[str] | None, Argument(help="Photos and folders, for --truth.")] = None,
    truth: Annotated[
        list[Path] | None, Option(metavar="FILE|DIR", help=f"Their true boxes: {FORMATS}.")
    ] = None,
    positives: Annotated[
        list[str] | None, Option(metavar="IMAGES", help="Photos with the object.")
    ] = None,
    negatives: Annotated[
        list[str] | None, Option(metavar="IMAGES", help="Photos without it.")
    ] = None,
    boxes: Annotated[Path | None, Option(help="A CSV file: image,x0,y0,x1,y1.")] = None,
    encoding: Encoding = None,
    as_json: Json = False,
    weights: Weights = None,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    seed: NoSeed = 0,
) -> None:
    """Measure boxes against the truth, or how well photos with the object are told from others."""
    with reporting() as progress, pgmm.using(jobs=jobs, device=device, scheduler=scheduler):
        if not (photos := (images or []) + (positives or [])):
            raise pgmm.InputError("give photos with --truth, or --positives and --negatives")
        figures = pgmm.evaluate(
            load_with(model, weights),
            photos,
            negatives or None,
            boxes,
            truth=truth or None,
            encoding=encoding,
            progress=progress,
        )
    if as_json:
        print(json.dumps(figures))
    else:
        print_figures(figures)
