"""What the docs name without running it is there: commands, flags, Python's names, arguments."""

import ast
import inspect
import pkgutil
import re

import pytest
import typer
from pages import PAGES, blocks

import pgmm
from pgmm.cli.main import app
from pgmm.models.grammar.grammar import Components

PROSE = re.sub(r"```.*?```", "", "".join(p.read_text() for p in PAGES.values()), flags=re.S)
SPANS = sorted({*re.findall("`([^`]+)`", PROSE)})
FLAG = r"(?<![\w-])--?[a-z][\w-]*"


def flags_by_command(command, path):
    found = {path: {flag for each in command.params for flag in each.opts + each.secondary_opts}}
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags_by_command(inner, f"{path} {name}")
    return found


FLAGS = flags_by_command(typer.main.get_command(app), "pgmm")
SYNOPSES = [
    synopsis
    for page in PAGES
    for block in blocks(page, "")
    for synopsis in re.findall(r"^pgmm .*(?:\n +\[.*)*", block, re.M)
]


def test_each_command_of_a_synopsis_takes_its_flags():
    assert len(SYNOPSES) > 20
    for synopsis in SYNOPSES:
        command = max((name for name in FLAGS if synopsis.startswith(f"{name} ")), key=len)
        assert command != "pgmm" and {*re.findall(FLAG, synopsis)} <= FLAGS[command], synopsis


def test_each_flag_in_the_prose_is_one_of_a_command_or_of_a_benchmark():
    scripts = "".join(p.read_text() for p in PAGES["README.md"].parent.glob("benchmarks/*.py"))
    known = {"--help", *re.findall(r'add_argument\(\s*"(--[\w-]+)', scripts)}.union(*FLAGS.values())
    shown = {flag for span in SPANS if span.startswith("--") for flag in re.findall(FLAG, span)}
    assert len(shown) > 40 and shown - known == set()


def test_each_dotted_name_is_there():
    names = {name for span in SPANS for name in re.findall(r"^pgmm(?:\.\w+)+", span)}
    assert len(names) > 30
    for name in names:
        pkgutil.resolve_name(name)


def calls():
    """Each call in the prose that names an argument, as its function's name and those names."""
    for span in SPANS:
        if re.fullmatch(r"[\w.]+\(.*=.*\)", span):
            for node in ast.walk(ast.parse(span)):
                if isinstance(node, ast.Call) and node.keywords:
                    name = ast.unparse(node.func).rpartition(".")[2]
                    yield name, [each.arg for each in node.keywords]


@pytest.mark.parametrize(("name", "keywords"), [c for c in calls() if c[0] != "Categorical"])
def test_a_call_in_the_prose_names_arguments_that_are_there(name, keywords):
    owners = pgmm, pgmm.features, pgmm.models, pgmm.inference
    owners += pgmm.GrammarModel, pgmm.AspectModel
    named = [getattr(each, name, None) for each in owners]
    if name == "with_components":  # it takes their fields
        named = [Components]
    signatures = [inspect.signature(each) for each in named if callable(each)]
    assert any({*keywords} <= {*each.parameters} for each in signatures)
