"""The commands that review findings, name their categories and export them."""

import re
import shlex
from collections import Counter
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import pgmm
from pgmm.cli.common import Encoding, NoSeed, check_output, load_with, stored_listing
from pgmm.cli.console import note, printable, reporting, teaching_lines

if TYPE_CHECKING:
    from pgmm._runtime.progress import Progress
    from pgmm.curation.discovery import Discovery

app = typer.Typer()


class FormatName(StrEnum):
    COCO = "coco"
    YOLO = "yolo"
    VOC = "voc"
    CROPS = "crops"
    FOLDERS = "folders"


Several = list[str] | None
Edits = tuple[list[str], list[str], list[str], list[str]]  # names, merges, splits and drops
LEFT_OUT = (
    ("nothing_found", "photo", "in which nothing was found"),
    ("unnamed", "object", "of categories without a name"),
    ("skipped", "photo", "that changed or cannot be read"),
)


@app.command(epilog="Example: pgmm review found/")
def review(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of `pgmm discover`.")],
    port: Annotated[int, Option(min=0, max=65535, help="By default any that is free.")] = 0,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Only print the page's address.")
    ] = False,
    seed: NoSeed = 0,
) -> None:
    """Correct the findings in a browser, learn again, and export. Edits go to DIR/labels.json."""
    with reporting():
        from pgmm.review.server import Server

        server = Server(folder, port)
    print(server.address, flush=True)
    note(f"Each edit is saved in {folder / 'labels.json'}. Press Ctrl+C to stop.")
    server.run(open_browser=not no_browser)


@app.command(epilog="Example: pgmm categories found/model.pgmm --name 0=raccoon --merge 1,2")
def categories(
    model: Annotated[Path, Argument(help="A file written by `pgmm learn` or `pgmm discover`.")],
    name: Annotated[Several, Option(metavar="N=NAME", help="Give a category a name.")] = None,
    merge: Annotated[Several, Option(metavar="N,N", help="Make one of these.")] = None,
    split: Annotated[Several, Option(metavar="N", help="Make two of it.")] = None,
    drop: Annotated[Several, Option(metavar="N", help="Report it no more.")] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A new model file, instead of this one.")
    ] = None,
    seed: NoSeed = 0,
) -> None:
    """List a model's categories, or edit them. Numbers are those before the edit."""
    with reporting() as progress:
        from pgmm.detection.label_map import is_unnamed, unnamed

        edits = name or [], merge or [], split or [], drop or []
        # The review page's edits are in the labels beside a model, and not yet in its file.
        plain = not (any(edits) or output or (model.parent / "labels.json").exists())
        if plain and (listing := stored_listing(model, "grammar")):
            shares, titles = listing["shares"], listing["summary"]["names"]
            rows = [*zip(range(len(shares)), shares, titles, strict=True)]
        else:
            rows = _edited(model, edits, output, progress)
    for number, share, title in rows:
        shown = unnamed(number) if is_unnamed(title) else title
        print(printable(f"{number:>4} {share:>7.1%}  {shown}"))


def _edited(
    model: Path, edits: Edits, output: Path | None, progress: "Progress"
) -> list[tuple[int, float, str]]:
    """Each category's number, share and name, once any edits are saved."""
    from pgmm.curation.run_folder import edit_in_place, reviewed_model

    edit, followed = partial(_edit, *edits), False
    if output and output.resolve() != model.resolve():
        check_output(output, [])
        edit(loaded := load_with(model, None), reviewed_model(loaded)).save(output)
    elif any(edits):
        loaded, followed = edit_in_place(output := model, edit, progress)
    else:
        loaded, output = load_with(model, None), None
    numbers = range(loaded.n_categories_) if output else reviewed_model(loaded)
    if followed:
        note("found.jsonl, coco.json and report.html beside it have followed the edit")
    elif output:
        note(f"Saved {output}; run pgmm detect with it for findings with these categories")
    return [*zip(numbers, loaded.category_shares_, loaded.category_names_, strict=True)]


def _edit(
    name: list[str],
    merge: list[str],
    split: list[str],
    drop: list[str],
    model: "pgmm.GrammarModel",
    numbers: list[int],
) -> "pgmm.GrammarModel":
    """The ``numbers`` are those by which the user knows the model's categories."""
    before, names = model._fitted.detector.label_map, dict[int | str, str]()

    def number(text: str) -> int:
        own = re.fullmatch(r"\s*(?:category )?(\d+)\s*", text)
        if not own or text in before.names or numbers == [*range(len(numbers))]:
            return before.number(text)
        if int(own[1]) not in numbers:
            raise pgmm.InputError(
                f"there is no category {own[1]}; give a name, or one of {numbers}"
            )
        return numbers.index(int(own[1]))

    for text in name:
        key, equals, value = text.partition("=")
        if not equals or number(key) in names:
            raise pgmm.InputError(f"--name is {text!r}; give each category once, as 0=raccoon")
        names[number(key)] = value

    def listed(text: str) -> list[int]:
        return [*map(number, [text] if text in before.titles else re.split(r"\s*,\s*", text))]

    return model.edit_categories(
        names=names,
        merge=map(listed, merge),
        split=[each for text in split for each in listed(text)],
        drop=[each for text in drop for each in listed(text)],
    )


@app.command(epilog="Example: pgmm export found/found.jsonl --format yolo -o data-set/")
def export(
    found: Annotated[Path, Argument(help="The lines of `pgmm discover` or `pgmm detect`.")],
    output: Annotated[Path, Option("-o", "--output", help="A new or empty folder.")],
    kind: Annotated[FormatName, Option("--format", help="The layout to write.")] = FormatName.COCO,
    min_probability: Annotated[
        float | None,
        Option(min=0, max=1, help="Instead of the one that the findings were made at."),
    ] = None,
    val: Annotated[
        float, Option(metavar="SHARE", help="Of the photos, held out for validation.")
    ] = 0.2,
    reviewed: Annotated[
        bool, Option("--reviewed", help="Only the photos that were marked complete.")
    ] = False,
    keep_metadata: Annotated[
        bool, Option("--keep-metadata", help="Keep the photos' EXIF, with any position or name.")
    ] = False,
    incomplete: Annotated[
        bool, Option("--incomplete", help="Take findings that end before their run did.")
    ] = False,
    encoding: Encoding = None,
    seed: NoSeed = 0,
) -> None:
    """Write findings and copies of their photos as a data set, for training and validation."""
    with reporting() as progress:
        counts = pgmm.export(
            found,
            output,
            kind.value,
            min_probability=min_probability,
            val=val,
            reviewed=reviewed,
            keep_metadata=keep_metadata,
            incomplete=incomplete,
            encoding=encoding,
            progress=progress,
        )
    said = _tally(counts["objects"], counts["categories"], counts["photos"])
    print(printable(f"Wrote {said} to {output}, with {counts['validation']} for validation"))
    for key, noun, reason in LEFT_OUT:
        if count := counts[key]:
            print(f"Left out {count} {noun}{'s' * (count != 1)} {reason}")


def _tally(objects: int, categories: int, photos: int) -> str:
    return (
        f"{objects} object{'s' * (objects != 1)} of {categories} "
        f"{'category' if categories == 1 else 'categories'} in {photos} photo{'s' * (photos != 1)}"
    )


def print_discovery(done: "Discovery") -> None:
    """Say what was found, and what to do next."""
    read, names = [r for r in done.records if r.error is None], done.model.category_names_
    every = [each for record in read for each in record.objects]
    counts = Counter(each.category for each in every if not each.reviewed)
    own = len(every) - counts.total()
    empty, unread = sum(not record.objects for record in read), len(done.records) - len(read)
    model, found, page, folder = (
        shlex.quote(str(done.folder / name))
        for name in ("model.pgmm", "found.jsonl", "report.html", "")
    )
    lines = [
        f"Found {_tally(counts.total(), len(names), len(read))}"
        + f", besides the {own} that you boxed" * bool(own)
        + ".",
        *(f"{number:>4} {counts[number]:>6} of {name}" for number, name in enumerate(names)),
        f"Nothing was found in {empty} photo{'s' * (empty != 1)}"
        + f", and {unread} could not be read" * bool(unread)
        + ".",
        *teaching_lines(done.model.summary()),
        "",
        f"Correct them:  pgmm review {folder}",
        f"Name them:     pgmm categories {model} --name 0=NAME",
        f"Share them:    {page} opens in any browser",
        f"Take them:     pgmm export {found} --format yolo -o data-set",
    ]
    print("\n".join(map(printable, lines)))
