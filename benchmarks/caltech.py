"""The Caltech-101 splits that the benchmarks share."""

import argparse
from pathlib import Path

CATEGORIES = ("Faces", "Motorbikes", "airplanes")
OTHER_TEN = (
    *("chair", "cougar_face", "grand_piano", "panda", "rooster"),
    *("scissors", "stapler", "wheelchair", "windsor_chair", "wrench"),
)
BACKGROUND = "BACKGROUND_Google"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser that takes the data's folder first."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds 101_ObjectCategories")
    return parser


def numbered(data: Path, category: str, modulus: int = 1, remainder: int = 0) -> list[Path]:
    """A category's photos whose number leaves ``remainder``."""
    photos = sorted((data / "101_ObjectCategories" / category).glob("image_*.jpg"))
    if not photos:
        raise SystemExit(f"no photos of {category} under {data / '101_ObjectCategories'}")
    return [photo for photo in photos if int(photo.stem[-4:]) % modulus == remainder]


def split(data: Path, category: str, validate: bool) -> tuple[list[Path], list[Path], list[Path]]:
    """Training photos, positives and negatives. Validation uses odd-numbered photos only."""
    if validate:
        rules = (category, 4, 1), (category, 4, 3), (BACKGROUND, 4, 1)
    else:
        rules = (category, 2, 1), (category, 2, 0), (BACKGROUND, 2, 0)
    training, positives, negatives = (numbered(data, *rule) for rule in rules)
    return training, positives, negatives


def campus(data: Path, validate: bool) -> list[Path]:
    """The paper's kind of negatives, from the folder beside ``data``: Caltech-4's backgrounds."""
    photos = sorted((folder := data.parent / "caltech4-background").glob("image_*.jpg"))
    if not photos:
        raise SystemExit(f"no photos in {folder}")
    return [photo for photo in photos if int(photo.stem[-4:]) % 2 == validate]


def large_categories(data: Path) -> list[str]:
    """The paper's 26: those with 80 photos or more."""
    names = sorted(path.name for path in (data / "101_ObjectCategories").iterdir() if path.is_dir())
    return [name for name in names if name != BACKGROUND and len(numbered(data, name)) >= 80]
