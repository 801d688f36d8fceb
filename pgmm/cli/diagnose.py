"""The ``pgmm diagnose`` command."""

import json
import textwrap
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import pgmm
from pgmm.cli.common import Encoding, Json, Seed, Weights, check_output, load_model
from pgmm.cli.console import note, printable, reporting
from pgmm.cli.tables import Count, Header, Raw, Reading, Sheet, Wide, X, Y

if TYPE_CHECKING:
    from pgmm.diagnostics import Finding
    from pgmm.inference.methods.base import Method

EXAMPLE = "Example: pgmm diagnose faces.pgmm photos/ --method nuts -o posterior.nc"
HEADINGS = {False: "Not sound", True: "Sound", None: "Notes"}


class MethodName(StrEnum):
    SVI = "svi"
    GIBBS = "gibbs"
    NUTS = "nuts"


class UnitName(StrEnum):
    OBSERVATION = "observation"
    ROW = "row"


def diagnose(
    model: Annotated[Path, Argument(help="A model file of either kind.")],
    output: Annotated[Path, Option("-o", "--output", help="The netCDF file to write.")],
    data: Annotated[
        list[str] | None, Argument(help="Photos and folders, or a table; by default training's.")
    ] = None,
    method: Annotated[
        MethodName | None,
        Option(
            help="svi: all parameters, roughly. gibbs: all, exactly. nuts: a few groups. "
            "By default gibbs for a model that was fitted so, and otherwise svi."
        ),
    ] = None,
    groups: Annotated[
        str | None,
        Option(metavar="NAME,NAME", help="The parameters to infer. The others are held."),
    ] = None,
    draws: Annotated[int | None, Option(min=4, help="The samples of each chain.")] = None,
    steps: Annotated[int | None, Option(min=8, help="For svi: the steps.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="For svi: a minibatch's size.")] = None,
    warmup: Annotated[
        int | None, Option(min=0, help="For samplers: the samples discarded.")
    ] = None,
    chains: Annotated[int | None, Option(min=1, help="For samplers: the chains.")] = None,
    unit: Annotated[UnitName | None, Option(help="Of a dyadic model's log likelihood.")] = None,
    draw: Annotated[Path | None, Option(help="A folder for each photo's posterior.")] = None,
    as_json: Json = False,
    x: X = None,
    y: Y = None,
    count: Count = None,
    header: Header = None,
    wide: Wide = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    raw: Raw = False,
    weights: Weights = None,
    seed: Seed = 0,
) -> None:
    """Infer a model's posterior, write it for ArviZ, and say what is sound and what is not."""
    with reporting() as progress:
        names, data = None if groups is None else groups.replace(",", " ").split(), data or []
        options = {"draws": draws, "steps": steps, "batch_size": batch_size}
        options |= {"warmup": warmup, "chains": chains}
        method = method or (MethodName.SVI if steps or batch_size else None)
        chosen = method and _method(method, options | {"groups": names})
        from pgmm.detection.drawing import Gallery
        from pgmm.diagnostics import review
        from pgmm.diagnostics.arviz_data import write_netcdf
        from pgmm.diagnostics.gathering import default_inference
        from pgmm.features.images.files import find_photos

        loaded, gallery = load_model(model, weights), None
        chosen = chosen or _method(
            MethodName(default_inference(loaded)), options | {"groups": names}
        )
        reading = Reading(x, y, count, header, wide, sheet, encoding, raw)
        given: Any
        if isinstance(loaded, pgmm.GrammarModel):
            reading.refuse(model)
            data = given = find_photos(data)
            gallery = None if draw is None else Gallery(draw, data)
        elif len(data) > 1 or draw is not None:
            raise pgmm.InputError(f"{model}: is a dyadic model; give one table, and no --draw")
        else:
            given = reading.table_for(loaded, data) if data else None
        check_output(output, [model, *data])
        result = pgmm.diagnose(
            loaded, given, inference=chosen, unit=unit and unit.value, seed=seed, progress=progress
        )
        write_netcdf(result, output)
        if gallery:
            for done, photo in enumerate(read := _readable(data, result)):
                progress("Drawing", done, len(read))
                loaded.explain(photo).draw(gallery.path_for(photo, "posterior"))
        progress("Judging", 0, None)
        findings = review(result, command=True)
    if as_json:
        print(json.dumps({"findings": [*map(asdict, findings)]}))
    else:
        _print(findings)
    note(f"The posterior is in {output}; open it with arviz.from_netcdf")


def _method(name: MethodName, options: dict[str, Any]) -> "Method":
    given = {key: value for key, value in options.items() if value is not None}
    foreign = {"warmup", "chains"} if name == MethodName.SVI else {"steps", "batch_size"}
    if wrong := sorted(foreign & given.keys()):
        flag = wrong[0].replace("_", "-")
        raise pgmm.InputError(f"--{flag} does not apply to --method {name}; leave it out")
    from pgmm.inference.methods.choice import METHODS

    return METHODS[name](**given)


def _readable(photos: list[str], result: Any) -> list[str]:
    from pgmm.diagnostics.arviz_data import storable

    used = set(result["observed_data"]["photo"].values)
    return [photo for photo, label in zip(photos, storable(photos), strict=True) if label in used]


def _print(findings: list["Finding"]) -> None:
    from pgmm.diagnostics.findings import UNCHECKED

    for key, heading in [(UNCHECKED, "Not checked"), *HEADINGS.items()]:
        own = (f for f in findings if key == (UNCHECKED if f.check == UNCHECKED else f.sound))
        if texts := [printable(finding.text) for finding in own]:
            lines = (
                textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  ")
                for text in texts
            )
            print(heading, *lines, sep="\n")
