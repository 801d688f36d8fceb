"""The names of a YOLO set's classes, from its own YAML file or list."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from pgmm._runtime.errors import InputError
from pgmm.features.tables.text import read_text
from pgmm.labels.files import naming

YAML, LISTS = (".yaml", ".yml"), ("classes.txt", "obj.names")
USUAL = "data.yaml", "dataset.yaml", "data.yml"
SPLITS = {"train", "val", "valid", "validation", "test"}
MOST_BYTES = 2**20  # ImageNet's 21,000 names take half of it
ABOVE = 2  # folders over the one that was given, as from labels/train/

PathParts = tuple[str, ...]


class ClassNames(NamedTuple):
    """With whether key points follow each box, and the paths that a YAML file gives its photos."""

    file: Path
    names: dict[int, str]
    key_points: bool = False
    paths: tuple[PathParts, ...] = ()

    def name(self, number: int) -> str:
        """The name of the class with this number."""
        if number not in self.names:
            raise InputError(f"the class {number} is not among the names in {self.file}")
        return self.names[number]

    def points_to(self, labels: Path) -> bool:
        """Whether one of its paths, wherever the set then lay, leads to this folder's photos."""
        own = _swapped(labels.relative_to(self.file.parent).parts, "labels", "images")
        tops = (own[:length] for length in range(1, len(own) + 1))
        return any(path[-len(top) :] == top for top in tops for path in self.paths)

    def label_folders(self) -> list[Path]:
        """Those that its paths lead to; or if they are lists or lead nowhere, all beside it."""
        home, found = self.file.parent, []
        for path in (_swapped(each, "images", "labels") for each in self.paths):
            endings = (home.joinpath(*path[first:]) for first in range(len(path)))
            found += [folder for folder in endings if folder.is_dir()][:1]
        listed = any(path[-1].endswith(".txt") for path in self.paths)
        everything = home / "labels" if (home / "labels").is_dir() else home
        return found if found and not listed else [everything]


def read_names(path: Path, encoding: str | None) -> ClassNames:
    """From YAML, or from a list with a name on each line."""
    text = read_text(path, encoding, MOST_BYTES)
    if path.suffix.lower() not in YAML:
        return ClassNames(path, dict(enumerate(text.strip().splitlines())))
    with naming(path, "YOLO's YAML, with the names of the classes"):
        content = yaml.load(text, yaml.BaseLoader)  # every scalar stays text
        if isinstance(names := content["names"], str):
            raise ValueError("names is no list")
        pairs = [*(names.items() if isinstance(names, dict) else enumerate(names))]
        if not all(isinstance(name, str) for _, name in pairs):
            raise InputError("a name is itself a list; give each class one name")
        values = (v for key, v in content.items() if key not in ("names", "path", "nc"))
        lists = {id(value): value if isinstance(value, list) else [value] for value in values}
        texts = {each for own in lists.values() for each in own if isinstance(each, str)}
        top = content["path"][:4096] if isinstance(content.get("path"), str) else ""
        paths = (_steps(f"{top}/{each}") for each in sorted(texts) if 0 < len(each) < 4096)
        own = {int(number): name for number, name in pairs}
        return ClassNames(path, own, "kpt_shape" in content, tuple(filter(None, paths)))


def names_for(folder: Path, root: Path, encoding: str | None) -> ClassNames | None:
    """The nearest that belong to a folder of labels. Those above ``root`` must show it."""
    folder, root = folder.resolve(), root.resolve()
    within = len(folder.parts) - len(root.parts) if folder.is_relative_to(root) else 0
    for height, home in enumerate([folder, *folder.parents][: within + ABOVE + 1]):
        steps = {step.casefold() for step in folder.relative_to(home).parts}
        usual = (
            height <= 1 or steps <= {"labels", *SPLITS} or folder.is_relative_to(home / "labels")
        )
        near = usual or height <= within
        found = [names for names in _names_in(home, encoding) if near or names.points_to(folder)]
        found = [names for names in found if names.points_to(folder)] or found
        first = next((names for names in found if names.file.name in USUAL), None)
        if not first and (other := next((n for n in found if n.names != found[0].names), None)):
            raise InputError(
                f"{home}: {found[0].file.name} and {other.file.name} give the classes different "
                "names; give the right YAML file itself, or remove the other"
            )
        if found:
            return first or found[0]
    return None


def _names_in(folder: Path, encoding: str | None) -> list[ClassNames]:
    def has_names(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.search(rb"(?m)^\W{0,3}names\W?:", file.read(MOST_BYTES)))

    files = sorted(path for suffix in YAML for path in folder.glob(f"*{suffix}") if path.is_file())
    files = [path for path in files if path.name in USUAL or has_names(path)]
    files += [folder / name for name in LISTS if (folder / name).is_file()]
    return [read_names(path, encoding) for path in files]


def _steps(path: str) -> PathParts:
    return tuple(step for step in re.split(r"[/\\]", path) if step not in ("", ".", ".."))


def _swapped(steps: PathParts, old: str, new: str) -> PathParts:
    return tuple(new if step == old else step for step in steps)
