"""The commands that learn from photos."""

from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import pgmm
from pgmm.cli.common import (
    FORMATS,
    Device,
    Encoding,
    Images,
    Inference,
    InferenceName,
    Jobs,
    Scheduler,
    Seed,
    Weights,
    check_output,
    class_count,
    dinov2_with,
    load_with,
)
from pgmm.cli.console import note, print_summary, reporting
from pgmm.cli.curation import print_discovery

app = typer.Typer()


class FeatureName(StrEnum):
    SIFT = "sift"
    DINOV2 = "dinov2"


class PoseName(StrEnum):
    UPRIGHT = "upright"
    ANY = "any"


class PresetName(StrEnum):
    PAPER = "paper"


FEATURES = "sift needs no download. dinov2 is far more accurate, and needs the extra deep."
PoseOption = Annotated[
    PoseName | None,
    Option(help="upright (the default): any position and scale. any: also rotation."),
]
BackgroundOption = Annotated[
    str | None,
    Option(
        metavar="DIR|self|uniform",
        help="What clutter looks like: photos without the object, the training photos, or "
        "anything alike. The default, generic, is built in.",
    ),
]
MaxAspects = Annotated[
    int | None, Option(min=1, help="The most views, of all categories together.")
]
HowMany = Annotated[str, Option(metavar="N|auto", help="How many kinds to look for.")]
Mirror = Annotated[bool | None, Option(help="Also find mirrored objects (the default).")]
Zoom = Annotated[bool | None, Option(help="SIFT: also find small objects (the default).")]
PresetOption = Annotated[PresetName | None, Option(help="Use the paper's own choices.")]
LabelPaths = Annotated[
    list[Path] | None,
    Option(metavar="FILE|DIR", help=f"Names or boxes for some photos: {FORMATS}. May be repeated."),
]
Complete = Annotated[
    bool | None,
    Option(
        "--complete/--partial",
        help="Whether a labelled photo has a box for every object, so that the rest is background. "
        "By default those of COCO, VOC and YOLO files do.",
    ),
]
Patches = Annotated[
    str, Option(metavar="N|auto", help="DINOv2's resolution. auto follows the labelled boxes.")
]
StartFile = Annotated[
    Path | None, Option(metavar="MODEL", help="Go on from this model, and keep its names.")
]


@app.command(epilog="Example: pgmm discover photos/ -o found/")
def discover(
    context: typer.Context,
    images: Images,
    output: Annotated[Path, Option("-o", "--output", help="A folder for the run.")],
    features: Annotated[FeatureName | None, Option(help=f"{FEATURES} By default dinov2.")] = None,
    labels: LabelPaths = None,
    complete: Complete = None,
    encoding: Encoding = None,
    start: StartFile = None,
    min_probability: Annotated[
        float, Option(min=0, max=1, help="List objects at or above this.")
    ] = 0.5,
    pose: PoseOption = None,
    background: BackgroundOption = None,
    max_aspects: MaxAspects = None,
    categories: HowMany = "auto",
    mirror: Mirror = None,
    zoom: Zoom = None,
    patches: Patches = "auto",
    weights: Weights = None,
    preset: PresetOption = None,
    inference: Inference = InferenceName.EM,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    seed: Seed = 0,
) -> None:
    """Learn, find, and write model.pgmm, found.jsonl, coco.json and report.html."""
    with reporting() as progress, pgmm.using(jobs=jobs, device=device, scheduler=scheduler):
        from pgmm.curation.discovery import outside_labels
        from pgmm.features.images.files import find_photos

        photos, arguments = find_photos(images), _arguments(context.params, FeatureName.DINOV2)
        labels = outside_labels(labels or (), output)
        done = pgmm.discover(
            photos,
            output,
            labels=_read(labels, encoding, complete),
            complete=complete,
            min_probability=min_probability,
            progress=progress,
            **arguments,
        )
    print_discovery(done)


@app.command(epilog="Example: pgmm learn photos/ -o faces.pgmm")
def learn(
    context: typer.Context,
    images: Images,
    output: Annotated[Path, Option("-o", "--output", help="The model file to write.")],
    features: Annotated[
        FeatureName, Option(help=f"{FEATURES} With --labels, the default is dinov2.")
    ] = FeatureName.SIFT,
    labels: LabelPaths = None,
    complete: Complete = None,
    encoding: Encoding = None,
    start: StartFile = None,
    pose: PoseOption = None,
    background: BackgroundOption = None,
    max_aspects: MaxAspects = None,
    categories: HowMany = "auto",
    mirror: Mirror = None,
    zoom: Zoom = None,
    patches: Patches = "auto",
    weights: Weights = None,
    preset: PresetOption = None,
    inference: Inference = InferenceName.EM,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    seed: Seed = 0,
) -> None:
    """Learn which objects recur in photos, and their parts, geometry and aspects."""
    with reporting() as progress, pgmm.using(jobs=jobs, device=device, scheduler=scheduler):
        from pgmm.cli.reading_ahead import reading_ahead

        usual = features == FeatureName.SIFT and not (labels or start or preset)
        with reading_ahead(images, pose == PoseName.ANY) if usual else nullcontext():
            from pgmm.features.images.files import find_photos

            photos, source = find_photos(images), context.get_parameter_source("features")
            check_output(output, [*photos, *(labels or ()), *filter(None, [start])])
            unset = {"features": None} if source and source.name == "DEFAULT" else {}
            arguments = _arguments(
                context.params | unset, FeatureName.DINOV2 if labels else features
            )
            model = pgmm.GrammarModel(**arguments)
        given = _read(labels, encoding, complete)
        model.fit(photos, labels=given, complete=complete, progress=progress).save(output)
    print_summary(model.summary())


def _arguments(options: dict[str, Any], usual: FeatureName) -> dict[str, Any]:
    """The arguments of ``GrammarModel``, from the options. A start brings its own features."""
    features, weights = options["features"], options["weights"]
    words = {name: options[name] and str(options[name]) for name in ("pose", "preset", "inference")}
    plain = {
        name: options[name] for name in ("background", "max_aspects", "mirror", "zoom", "seed")
    }
    arguments = words | plain | {"categories": class_count("--categories", options["categories"])}
    arguments["patches"] = class_count("--patches", options["patches"])
    if options["start"] is not None:
        start = load_with(Path(options["start"]), weights)
        if features and (features == FeatureName.DINOV2) != (
            start.summary()["features"] == "Dinov2"
        ):
            raise pgmm.InputError(f"{options['start']}: has other features; leave out --features")
        return arguments | {"start": start, "grow": True}
    if weights is not None and (features or usual) != FeatureName.DINOV2:
        raise pgmm.InputError("--weights are DINOv2's; add --features dinov2")
    return arguments | {"features": dinov2_with(weights) or str(features or usual)}


def _read(paths: list[Path] | None, encoding: str | None, complete: bool | None) -> Any:
    """The labels, after saying whether their photos are taken to be complete."""
    from pgmm.labels.reading import read_labels

    if not paths:
        return None
    labels = read_labels(paths, encoding, complete=complete)
    if complete is None and any(each.complete for each in labels):
        note(
            "The labelled photos are taken as complete, so what has no box is background. "
            "If some objects lack one, give --partial."
        )
    elif complete is None:
        note(
            "The labels are taken as partial. If their photos have a box for every object, "
            "give --complete, which learns far better."
        )
    return labels
