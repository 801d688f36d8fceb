"""Lists what a program can rely on: names, arguments, commands, flags and output fields.

`PYTHONPATH=RELEASE python tests/release/surface.py` prints the record of a release.
"""

import dataclasses
import inspect
import io
import json
import re
import sys
import tempfile
import warnings
from enum import Enum, EnumType
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pandas as pd
import torch
import typer
from pyro import poutine
from skimage import data
from skimage import io as pictures
from typer.testing import CliRunner

import pgmm
from pgmm.cli.main import app

DATA = Path(__file__).parents[1] / "data"
PACKAGES = "", ".features", ".models", ".inference", ".diagnostics", ".plots"
UNLISTED = {  # what public signatures hand out, and what subclasses need
    "pgmm.dyads.base": ["DyadicModel"],
    "pgmm.features.extraction": ["Extracted"],
    "pgmm.features.table": ["Pairs"],
    "pgmm.inference.dp.posterior": ["ChainPosterior"],
    "pgmm.inference.methods.base": ["Method"],
    "pgmm.models.conjugate": ["Proportions", "Rate"],
    "pgmm.models.dyadic.distributions": ["Mixture"],
    "pgmm.models.dyadic.factors": ["Labels"],
    "pgmm.models.dyadic.program": ["DyadicProgram"],
    "pgmm.models.family": ["Family"],
    "pgmm.models.grammar.factors": ["Factor"],
    "pgmm.models.grammar.geometry": ["Geometry", "Placement", "Term", "stack_entries"],
    "pgmm.models.grammar.scenes": ["Scenes"],
}
NOT_OURS = re.compile(r"_|set_\w+_request")  # private, or added by scikit-learn
SPECIAL = {"__call__", "__getitem__", "__len__"}


def default_text(value):
    if isinstance(value, Enum):
        value = value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        own = [f.name for f in dataclasses.fields(value) if getattr(value, f.name) != f.default]
        return f"{type(value).__name__}({', '.join(f'{n}={getattr(value, n)!r}' for n in own)})"
    return getattr(value, "__name__", None) or repr(
        str(value) if isinstance(value, Path) else value
    )


def arguments(function):
    """As they are declared, with `/` and `*` between their kinds."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty)
        for each in inspect.signature(function).parameters.values()
    ]
    defaults = {
        name: f"={default_text(each.default)}"
        for name, each in inspect.signature(function).parameters.items()
        if each.default is not each.empty
    }
    words = str(inspect.Signature(bare))[1:-1].split(", ")
    return [word + defaults.get(word, "") for word in words if word]


def describe(path, thing):
    """A function's arguments; a class's also with its bases and members."""
    found = {f"call {path}": arguments(thing)} if not _is_error(thing) else {}
    if not isinstance(thing, type):
        return found
    own = [kind for kind in thing.__mro__ if kind.__module__.startswith("pgmm.")]
    foreign = {kind.__name__ for kind in thing.__mro__ if kind not in own} - {"object", "Generic"}
    names = {n for kind in own for n in (*vars(kind), *vars(kind).get("__annotations__", ()))}
    names = sorted(name for name in names if name in SPECIAL or not NOT_OURS.match(name))
    found |= {f"bases {path}": sorted(foreign), f"members {path}": names}
    for name in names:
        if inspect.isfunction(member := getattr(thing, name, None)) or inspect.ismethod(member):
            found[f"call {path}.{name}"] = arguments(member)
    return found


def _is_error(thing):
    return isinstance(thing, type) and issubclass(thing, Exception)


def python_names():
    found = {}
    for package in (import_module(f"pgmm{suffix}") for suffix in PACKAGES):
        found[f"exports {package.__name__}"] = sorted(package.__all__)
        for name in package.__all__:
            found |= describe(f"{package.__name__}.{name}", getattr(package, name))
    for module, names in UNLISTED.items():
        for name in names:
            found |= describe(f"{module}.{name}", getattr(import_module(module), name))
    return found


def homes():
    """For each public name, its package and the module that defines it."""
    return {
        f"home {package.__name__}.{name}": [getattr(package, name).__module__]
        for package in (import_module(f"pgmm{suffix}") for suffix in PACKAGES)
        for name in package.__all__
    }


def commands(command=None, path="pgmm"):
    command = command or typer.main.get_command(app)
    places = [each for each in command.params if each.param_type_name == "argument"]
    found = {f"call command {path}": [*map(_place, places)]}
    for each in (each for each in command.params if each not in places):
        facts = [f"default {default_text(each.default)}", f"takes {each.nargs - each.is_flag}"]
        facts += ["optional"] * (not each.required) + ["repeats"] * each.multiple
        facts += _choices(get_type_hints(inspect.unwrap(command.callback)).get(each.name))
        found |= {f"flag {path} {flag}": facts for flag in (*each.opts, *each.secondary_opts)}
    needed = [each.opts[0] for each in command.params if each.required and each not in places]
    found[f"needs {path}"] = needed
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def _choices(annotation):
    kinds = (k for k in (annotation, *get_args(annotation)) if isinstance(k, EnumType))
    return [f"choice {member.value}" for kind in kinds for member in kind]


def _place(argument):
    return argument.name + "..." * (argument.nargs < 0) + "=None" * (not argument.required)


def fields(value, path=""):
    """The path to each JSON value, with its type."""
    if isinstance(value, dict):
        return sorted({f for key, own in value.items() for f in fields(own, f"{path}.{key}")})
    if isinstance(value, list):
        return sorted({path, *(f for own in value for f in fields(own, f"{path}[]"))})
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return [path if value is None else f"{path}: {kind}"]


def run(*words):
    result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def sites(program, *args):
    nodes = poutine.trace(program).get_trace(*args).nodes
    return sorted(name for name, node in nodes.items() if node["type"] == "sample")


def attributes(thing):
    return sorted(name for name in vars(thing) if not name.startswith("_"))


def photo_outputs(folder):
    model, photo, bad = DATA / "sift-format-3.pgmm", folder / "cat.png", folder / "bad.jpg"
    pictures.imsave(photo, data.chelsea())
    bad.write_text("no photo")
    (boxes := folder / "boxes.csv").write_text("image,x0,y0,x1,y1\ncat.png,0,0,99,99\n")
    coco, loaded = folder / "coco.json", pgmm.load(model)
    lines = run("detect", model, photo, bad, "--min-probability", 0, "--coco", coco).splitlines()
    figures = run(
        *("evaluate", model, "--positives", photo, "--negatives", photo, "--boxes", boxes, "--json")
    )
    scenes, grammar = loaded.scenes(loaded.sample(1)), pgmm.Sketch(_KITE).grammar
    program = poutine.condition(pgmm.models.score_scenes, loaded.parameters_)
    posterior = pgmm.inference.ChainDP().posterior(program, loaded.grammar_, scenes)
    kite = poutine.condition(pgmm.models.draw_scene, {"aspect": torch.tensor(0)})
    return {
        "output detect": fields([*map(json.loads, lines)]),
        "output detect --coco": fields(json.loads(coco.read_text())),
        "output evaluate": fields(json.loads(figures)),
        "output info, of a grammar": fields(json.loads(run("info", model, "--json"))),
        "columns explain": [*loaded.explain(photo).matches],
        "sites score_scenes": sites(pgmm.inference.ChainDP()(program), loaded.grammar_, scenes),
        "sites score_scenes, unsummed": sites(program, loaded.grammar_, scenes),
        "keys marginals": sorted(posterior.marginals()),
        "keys best": sorted(posterior.best()),
        "attributes posterior": [n for n in ["candidates"] if hasattr(posterior, n)],
        "attributes draw_scene": [*kite(grammar)._fields],
        "attributes Sketch": attributes(pgmm.Sketch(_KITE)),
    }


_KITE = [[pgmm.Node(x, y, 0.5, [x, y]) for x, y in ((0, 0), (3, 0), (0, 3))]]


def pair_outputs(folder, kind):
    path, table = DATA / f"{kind}-format-2.pgmm", folder / "pairs.csv"
    model = pgmm.load(path)
    program = poutine.condition(model.program_, model.parameters_)
    model.sample(200).to_csv(table, index=False)
    found = {
        f"output info, of {kind}": fields(json.loads(run("info", path, "--json"))),
        f"output dyads score, of {kind}": fields(
            json.loads(run("dyads", "score", path, table, "--json"))
        ),
        f"columns top, of {kind}": [*model.top()],
        f"columns sample, of {kind}": [*model.sample(5)],
        f"sites {kind}": sites(program, model.dyads_),
        f"sites {kind}, collapsed": sites(model.handler_(program), model.dyads_),
        f"keys of Collapse's posterior, of {kind}": [
            *model.handler_.posterior(program, model.dyads_)._fields
        ],
        "attributes Table": attributes(pgmm.features.Table(np.eye(2))),
    }
    for words in ("predict", path, table), ("assign", path), ("recommend", path):
        found[f"columns dyads {words[0]}, of {kind}"] = [
            *pd.read_csv(io.StringIO(run("dyads", *words)))
        ]
    return found


def posterior_outputs(folder):
    import xarray

    model, found = DATA / "one-sided-format-2.pgmm", {}
    pgmm.load(model).sample(400).to_csv(table := folder / "pairs.csv", index=False)
    for method, *brief in ("svi", "--steps", 8), ("nuts", "--warmup", 2):
        output = folder / f"{method}.nc"
        options = "--method", method, "--draws", 30, *brief, "--json", "-o", output
        printed = json.loads(run("diagnose", model, table, *options))
        with xarray.open_datatree(output, engine="h5netcdf") as tree:
            found[f"output diagnose, by {method}"] = fields(printed)
            found[f"groups diagnose, by {method}"] = sorted(
                f"{group}.{name}{list(values.dims)}"
                for group, node in tree.children.items()
                for name, values in node.data_vars.items()
            )
    return found


def outputs():
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        found = photo_outputs(Path(name)) | posterior_outputs(Path(name))
        for kind in "aspect", "one-sided", "two-sided", "hierarchical":
            found |= pair_outputs(Path(name), kind)
    return found


def keeps(promise, then, now):
    """Whether whatever worked with `then` works with `now`."""
    if promise.startswith("call "):
        return _takes_the_same_calls(then, now)
    if promise.startswith("columns "):
        return now[: len(then)] == then
    return {*now} <= {*then} if promise.startswith("needs ") else {*then} <= {*now}


def _takes_the_same_calls(then, now):
    def by_position(words):
        return words[: next((n for n, word in enumerate(words) if word[0] == "*"), None)]

    now = [
        name if (name := word.partition("=")[0]) in then else word for word in now
    ]  # a new default
    added = [word for word in now if word not in then and word[0] not in "*/"]
    return (
        by_position(now)[: len(by_position(then))] == by_position(then)
        and {*then} - {"*"} <= {*now}
        and all("=" in word for word in added)
        and ("/" in then or "/" not in now)
    )


if __name__ == "__main__":
    record = python_names() | homes() | commands() | outputs()
    rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    sys.stdout.write("{\n" + ",\n".join(rows) + "\n}\n")
