"""The commands that learn, find and evaluate objects in photos."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import pgmm
from pgmm.cli.common import (
    Device,
    Inference,
    InferenceName,
    Jobs,
    Json,
    NoSeed,
    Scheduler,
    Seed,
    Weights,
    check_output,
    class_count,
    dinov2_with,
    load_with,
    open_lines,
)
from pgmm.cli.console import print_figures, print_summary, reporting

app = typer.Typer()


class FeatureName(StrEnum):
    SIFT = "sift"
    DINOV2 = "dinov2"


class PoseName(StrEnum):
    UPRIGHT = "upright"
    ANY = "any"


class PresetName(StrEnum):
    PAPER = "paper"


Images = Annotated[list[str], Argument(help="Photos, or folders that are searched recursively.")]
Model = Annotated[Path, Argument(help="A file written by `pgmm learn`.")]


@app.command(epilog="Example: pgmm learn photos/ -o faces.pgmm")
def learn(
    images: Images,
    output: Annotated[Path, Option("-o", "--output", help="The model file to write.")],
    features: Annotated[
        FeatureName,
        Option(
            help="sift needs no download. dinov2 is far more accurate, and needs the extra deep."
        ),
    ] = FeatureName.SIFT,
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
    max_aspects: Annotated[
        int | None, Option(min=1, help="The most views, of all categories together.")
    ] = None,
    categories: Annotated[
        str, Option(metavar="N|auto", help="How many kinds to look for.")
    ] = "auto",
    mirror: Annotated[bool | None, Option(help="Also find mirrored objects (the default).")] = None,
    zoom: Annotated[
        bool | None, Option(help="Also find small objects in large photos (the default).")
    ] = None,
    weights: Weights = None,
    preset: Annotated[PresetName | None, Option(help="Use the paper's own choices.")] = None,
    inference: Inference = InferenceName.EM,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    seed: Seed = 0,
) -> None:
    """Learn which objects recur in unlabelled photos, and their parts, geometry and aspects."""
    with reporting() as progress, pgmm.using(jobs=jobs, device=device, scheduler=scheduler):
        from pgmm.features.images.files import find_photos

        if weights is not None and features != FeatureName.DINOV2:
            raise pgmm.InputError("--weights are DINOv2's; add --features dinov2")
        photos = find_photos(images)
        check_output(output, photos)
        model = pgmm.GrammarModel(
            features=dinov2_with(weights) or features.value,
            pose=pose and pose.value,
            background=background,
            max_aspects=max_aspects,
            categories=class_count("--categories", categories),
            mirror=mirror,
            zoom=zoom,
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
    max_objects: Annotated[
        int | None, Option(min=1, help="The most objects in a photo; by default 10.")
    ] = None,
    min_further: Annotated[
        float, Option(min=0, max=1, help="The probability that objects after a photo's best need.")
    ] = 0.5,
    masks: Annotated[
        bool, Option("--masks", help="Also give each object's outline; for DINOv2 models.")
    ] = False,
    draw: Annotated[Path | None, Option(help="A folder for pictures of the parses.")] = None,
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
        from pgmm.features.images.files import find_photos

        photos = find_photos(images)
        loaded = load_with(model, weights)
        gallery = None if draw is None else Gallery(draw, photos)
        if coco is not None:
            check_output(coco, [model, *photos, *filter(None, [output])])
        records = []
        with open_lines(output, [model, *photos], growing=True) as lines, own_threads():
            for record in loaded.iter_detect(
                photos,
                min_probability=min_probability,
                max_objects=max_objects,
                min_further=min_further,
                masks=masks,
                progress=progress,
            ):
                print(json.dumps(record.to_dict(), allow_nan=False), file=lines, flush=True)
                if gallery:
                    gallery.add(record)
                if coco is not None:
                    records.append(record)
        if coco is not None:
            with open_lines(coco, []) as file:
                json.dump(pgmm.to_coco(records, loaded.n_categories_), file, allow_nan=False)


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
    weights: Weights = None,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    seed: NoSeed = 0,
) -> None:
    """Measure accuracy, and with boxes localisation, on labelled photos."""
    with reporting() as progress, pgmm.using(jobs=jobs, device=device, scheduler=scheduler):
        figures = pgmm.evaluate(
            load_with(model, weights), positives, negatives, boxes, progress=progress
        )
    if as_json:
        print(json.dumps(figures))
    else:
        print_figures(figures)
