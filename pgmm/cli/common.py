"""Options and output files that several commands share."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO

from typer import Argument, Option

import pgmm
from pgmm.cli.console import note

if TYPE_CHECKING:
    from pgmm.features import Dinov2


class InferenceName(StrEnum):
    EM = "em"
    GRADIENT_EM = "gradient-em"
    MAP = "map"
    SVI = "svi"
    GIBBS = "gibbs"
    NUTS = "nuts"


def _device(name: str) -> str:
    from pgmm._runtime.forks import hide_gpus

    if name == "cpu":
        hide_gpus()
    return name


FORMATS = "COCO, VOC, YOLO, CVAT, LabelMe, Open Images or CSV"

Images = Annotated[list[str], Argument(help="Photos, or folders that are searched recursively.")]
Inference = Annotated[InferenceName, Option(help="How the final parameters are fitted.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Makes the run repeatable.")]
NoSeed = Annotated[int, Option("--seed", help="Has no effect: this command is not random.")]
Weights = Annotated[
    str | None, Option(metavar="NAME|DIR", help="DINOv2's weights: a name on the hub, or a folder.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of the text files that are read, such as shift_jis.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Jobs = Annotated[int | None, Option(min=1, help="The threads to use; by default one a core.")]
Device = Annotated[
    str, Option(metavar="cpu|cuda", callback=_device, help="For DINOv2, the guide and dyadic sums.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers share the work.")
]


def dinov2_with(weights: str | None) -> "Dinov2 | None":
    """The extractor that ``--weights`` asks for."""
    return None if weights is None else pgmm.features.Dinov2(weights=weights)


def load_model(model: Path, weights: str | None = None) -> Any:
    """A model of either kind."""
    if not hasattr(loaded := pgmm.load(model, features=dinov2_with(weights)), "summary"):
        raise pgmm.InputError(f"{model}: holds a result of inference; open it with pgmm.load")
    return loaded


def stored_listing(model: Path, *kinds: str) -> dict[str, Any] | None:
    """What its file says of a model, if anything. To build the model takes torch, and seconds."""
    from pgmm.io.storage import read_file

    return read_file(model, *kinds)[0].get("listing")


def load_with(model: Path, weights: str | None) -> "pgmm.GrammarModel":
    """A grammar's file, with its DINOv2 weights taken from elsewhere if so asked."""
    from pgmm.grammar.estimator import load_grammar

    return load_grammar(model, features=dinov2_with(weights))


def class_count(option: str, text: str) -> int | Literal["auto"]:
    """The value of an option such as ``-k``."""
    if text == "auto":
        return "auto"
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise pgmm.InputError(f"{option} is {text!r}; give a whole number from 1 up, or auto")
    return int(text)


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Name the file in an error that arises from its content."""
    try:
        yield
    except pgmm.InputError as error:
        raise pgmm.InputError(f"{path}: {error}") from error


def check_output(output: Path, inputs: Sequence[str | Path], picture: bool = False) -> None:
    """Refuse, before the work, an output that is an input or cannot be written."""
    from pgmm.features.images.files import PHOTO_SUFFIXES
    from pgmm.features.tables.documents import is_document
    from pgmm.io.storage import check_writable

    real, given = Path(os.path.realpath(output)), {Path(os.path.realpath(p)) for p in inputs}
    if real in given or (given & {*real.parents} and is_document(real)):
        raise pgmm.InputError(f"{output}: is also an input or an output; choose another file")
    if not picture and output.suffix.lower() in PHOTO_SUFFIXES and os.path.isfile(output):
        raise pgmm.InputError(f"{output}: is a photo, and would be lost; give -o a name of its own")
    check_writable(output)


@contextmanager
def open_lines(
    output: Path | None, inputs: Sequence[str | Path], growing: bool = False
) -> Iterator[TextIO]:
    """Standard output, or a file that replaces ``output`` once it is whole.

    If ``growing``, a new file is written in place, so that a stopped run leaves its lines.
    """
    from pgmm._runtime.files import replacing
    from pgmm.io.storage import writing

    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        yield sys.stdout
        return
    check_output(output, inputs)
    if output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz"):
        note(f"warning: {output} will hold plain text, whatever its name says")
    with (
        writing(output),
        (_new if growing and not os.path.lexists(output) else replacing)(output) as path,
        path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        yield file


@contextmanager
def _new(path: Path) -> Iterator[Path]:
    try:
        yield path
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()
