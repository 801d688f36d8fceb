"""Progress, warnings and errors on standard error, and results on standard output."""

import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from pgmm.io.escaping import visible

if TYPE_CHECKING:
    from pgmm._runtime.progress import Progress

OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory|can't start new thread")
LABELS = {
    "positives": "Photos with the object",
    "negatives": "Photos without it",
    "equal_error_accuracy": "Equal-error accuracy",
    "auc": "Area under the ROC curve",
    "objects_found": "Objects found at probability 0.5",
    "backgrounds_flagged": "Backgrounds flagged at probability 0.5",
    "boxes": "Photos with a true box",
    "localisation": "Localisation (parts inside the box)",
    "corloc": "CorLoc (boxes with IoU of 0.5 or more)",
    "photos": "Photos",
    "objects": "True objects",
    "ap50": "AP50, ignoring class",
    "ap75": "AP75, at an IoU of 0.75",
    "map50": "mAP50, the mean over classes",
}


def printable(text: object) -> str:
    """Text that cannot drive the terminal: control characters are escaped, as is what it lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return visible(text).encode(encoding, "backslashreplace").decode(encoding)


def note(text: object) -> None:
    """Print a line on standard error."""
    print(printable(text), file=sys.stderr)


@contextmanager
def reporting() -> Iterator["Progress"]:
    """Show progress bars and warnings, and end a user's mistake with its message and status 2."""
    from rich import progress as bars
    from rich.console import Console

    from pgmm._runtime.errors import InputError, PgmmWarning

    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    current, process = "", os.getpid()

    def progress(stage: str, done: int, total: int | None) -> None:
        nonlocal current
        if os.getpid() != process:  # a fork has no display of its own
            return
        if stage != current:
            current = stage
            for task in display.task_ids:
                display.remove_task(task)
            display.add_task(stage, total=total)
        display.update(display.task_ids[0], completed=done, total=total)

    def show(message: Any, *details: Any, **more: Any) -> None:
        note(f"warning: {message}")

    try:
        with display, warnings.catch_warnings():
            warnings.simplefilter("always", PgmmWarning)
            warnings.showwarning = show
            yield progress
    except InputError as error:
        note(f"error: {error}")
        raise typer.Exit(2) from None
    except (MemoryError, RuntimeError) as error:  # torch has no class for this on the CPU
        if not (isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error))):
            raise
        note("error: the memory ran out; give fewer classes, less data, or fewer --jobs")
        raise typer.Exit(2) from None
    except BrokenPipeError:
        raise  # the reader has had enough, and typer ends quietly
    except OSError as error:
        note(f"error: {error}; check the path and the disk")
        raise typer.Exit(2) from None


def print_figures(figures: Mapping[str, Any]) -> None:
    """Print counts as they are, and shares as percentages."""
    for name, value in figures.items():
        if name == "classes":
            print("\n".join(["", *map(printable, class_lines(value))]))
        else:
            print(f"{LABELS[name]:<40}{value if isinstance(value, int) else f'{value:.1%}':>7}")


def class_lines(classes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A table of each class's figures, with what it is most often taken for."""
    shares = {"ap50": "AP50", "precision": "Precision", "recall": "Recall"}
    shown = [key for key in shares if all(key in own for own in classes.values())]
    lines = [f"{'Objects':>7}" + "".join(f"{shares[key]:>11}" for key in shown) + "  Class"]
    for name, own in classes.items():
        others = [f"{other} ({count})" for other, count in own.get("confusions", {}).items()][:3]
        numbers = f"{own['objects']:>7}" + "".join(f"{own[key]:>11.0%}" for key in shown)
        lines.append(f"{numbers}  {name}" + f", taken for {', '.join(others)}" * bool(others))
    return lines


def teaching_lines(summary: Mapping[str, Any]) -> list[str]:
    """For a model of tokens: its resolution, and how it did on labels that were held out."""
    if "held_out" not in summary:
        return []
    counts = [f"{n:,}" for n in (summary["patches"], *summary["further_patches"]) if n]
    lines = [f"Resolution: about {' and '.join(counts)} patches a photo"] * bool(counts)
    if (held := summary["held_out"]) and held["classes"]:
        title = f"On {held['photos']} of the labelled photos, before it had learnt from them:"
        lines += [title, *class_lines(held["classes"])]
    return lines


def prior_lines(summary: Mapping[str, Any]) -> list[str]:
    """A line about the user's own priors, if there are any."""
    priors = ", ".join(f"{site} ~ {kind}" for site, kind in summary["priors"].items())
    return [printable(f"Priors:     {priors}")] if priors else []


def print_summary(summary: Mapping[str, Any]) -> None:
    """Print what ``GrammarModel.summary`` returns."""
    lines = [
        f"Grammar model, learnt from {summary['photos']} photos with seed {summary['seed']}",
        f"Features:   {summary['features']}, {summary['dimensions']} appearance dimensions",
        f"Geometry:   {summary['geometry']}, pose {summary['pose']}",
        f"Background: {summary['background']}",
        f"Appearance: {summary['appearance']}",
        *prior_lines(summary),
        f"Inference:  {summary['inference']}",
        f"Categories: {summary['categories']}",
        f"Threshold:  probability 0.5 at a score of {summary['threshold']:.1f}",
    ]
    whole = "regions found" if summary["ownership"] else "photos"
    for number, aspect in enumerate(summary["aspects"]):
        kind = "no object" if aspect["category"] < 0 else summary["names"][aspect["category"]]
        lines.append(
            f"{f'Aspect {number}:':<12}{kind}, in {aspect['share']:.0%} of the {whole}; "
            f"{aspect['nodes']} nodes, {sum(aspect['observed_probability']):.1f} usually seen"
        )
    lines.append(f"No object:  {summary['no_object_share']:.0%} of the {whole}")
    print("\n".join(map(printable, lines + teaching_lines(summary))))
