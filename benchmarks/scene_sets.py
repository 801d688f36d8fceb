"""The folders of everyday photos, each with its split and its true boxes."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from caltech import BACKGROUND, numbered

from pgmm import Label

PHOTOS_OF_A_KIND = 12


class Truth(NamedTuple):
    label: str
    box: tuple | None
    difficult: bool = False


class Folder(NamedTuple):
    learn: list[Path]
    test: list[Path]
    truth: dict[Path, list[Truth]]


def rows_of(path):
    with path.open(newline="") as file:
        return [*csv.DictReader(file)]


def _split_folder(root, label, validate):
    """With ``validate``, the learning photos are scored too, and the test photos stay unseen."""
    learn, test = (sorted((root / part).glob("*.jpg")) for part in ("learn", "test"))
    boxes = defaultdict(list)
    for row in rows_of(root / "boxes.csv"):
        box = tuple(float(row[side]) for side in ("x0", "y0", "x1", "y1"))
        boxes[row["image"]].append(Truth(label or row["label"], box, row.get("difficult") == "1"))
    return Folder(learn, learn if validate else test, {p: boxes[p.name] for p in learn + test})


def _small_folder(photos, notes):
    truth = {}
    for photo in sorted(photos.iterdir()):
        objects = ElementTree.parse(notes / f"{photo.stem}.xml").findall("object")
        sides = "xmin", "ymin", "xmax", "ymax"
        truth[photo] = [
            Truth(each.findtext("name"), tuple(float(each.findtext(f"bndbox/{s}")) for s in sides))
            for each in objects
        ]
    return Folder([*truth], [*truth], truth)


def voc(data, validate=False):
    return _split_folder(data / "voc2007", None, validate)


def birds(data, validate=False):
    return _split_folder(data / "cub", "bird", validate)


def raccoons(data, validate=False):
    return _small_folder(data / "raccoon/images", data / "raccoon/annotations")


def cells(data, validate=False):
    return _small_folder(data / "bccd/JPEGImages", data / "bccd/Annotations")


def niche(data, name):
    """One of the three trades."""
    root, folder = data / "niche" / name, Folder([], [], defaultdict(list))
    for part, photos in ("learn", folder.learn), ("test", folder.test):
        photos += sorted((root / part).glob("*.jpg"))
        for row in rows_of(root / f"{part}.csv"):
            box = tuple(float(row[side]) for side in ("x0", "y0", "x1", "y1"))
            folder.truth[root / part / row["image"]].append(Truth(row["label"], box))
    return folder


def listed_in(data, name, labelled):
    """The learning photos of a trade's ``three`` or ``forty``."""
    root = data / "niche" / name
    return sorted({root / "learn" / row["image"] for row in rows_of(root / f"{labelled}.csv")})


def kinds(data, validate=False):
    """Caltech's categories with over 30 photos, in one folder."""
    root, folder = data / "caltech101", Folder([], [], {})
    for name in sorted(path.name for path in (root / "101_ObjectCategories").iterdir()):
        if name not in (BACKGROUND, "Faces_easy") and len(numbered(root, name)) > 30:
            for part, remainder in (folder.learn, 1), (folder.test, 0):
                part += (photos := numbered(root, name, 2, remainder)[:PHOTOS_OF_A_KIND])
                folder.truth.update({photo: [Truth(name, None)] for photo in photos})
    return folder._replace(test=folder.learn) if validate else folder


def drawn_boxes(folder, count, seed):
    """So many boxes of each class, from the learning photos. Their other objects stay unknown."""
    random, by_class = np.random.default_rng(seed), defaultdict(list)
    for photo in folder.learn:
        for each in folder.truth[photo]:
            if not each.difficult:
                by_class[each.label].append(Label(photo, each.label, each.box))
    return [own[n] for own in by_class.values() for n in random.permutation(len(own))[:count]]


def photo_names(folder):
    """What each learning photo shows, without boxes."""
    names = ({t.label for t in folder.truth[photo] if not t.difficult} for photo in folder.learn)
    return [
        Label(photo, name)
        for photo, own in zip(folder.learn, names, strict=True)
        for name in sorted(own)
    ]
