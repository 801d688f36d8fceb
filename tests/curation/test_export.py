"""Each format is read by another's reader, and given back as the truth."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import run_command
from globox import AnnotationSet
from PIL import Image
from pycocotools.coco import COCO
from sklearn.datasets import load_files

import pgmm
from pgmm.features.images.files import read_photo

HOSTILE = "../../up", 'a<b>&"c": #1, [x]', "yes"


@pytest.fixture(scope="module")
def named(discovered):
    model = copy.copy(discovered.run.model).edit_categories(names=dict(enumerate(HOSTILE)))
    return model, model.detect(discovered.photos, masks=True)


def read_by_globox(kind, folder):
    if kind == "coco":
        assert len(COCO(folder / "annotations.json").anns) == 31
        return AnnotationSet.from_coco(folder / "annotations.json")
    if kind == "voc":
        return AnnotationSet.from_pascal_voc(folder / "Annotations")
    boxes = AnnotationSet.from_yolo_v5(
        folder / "labels", image_folder=folder / "images", image_extension=".png"
    )
    names = yaml.safe_load((folder / "data.yaml").read_text())["names"]
    return boxes.map_labels({str(number): name for number, name in names.items()})


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_boxes_are_read_by_others_and_score_100_as_the_truth(kind, named, discovered, tmp_path):
    (model, records), folder = named, tmp_path / "set"
    assert pgmm.export(records, folder, kind) == {"photos": 32, "objects": 31, "categories": 3}
    sources = {
        Path(k).name: v for k, v in json.loads((folder / "sources.json").read_text()).items()
    }
    originals, read = {record.image: record for record in records}, read_by_globox(kind, folder)
    assert len(read) == len({*sources.values()}) == 32
    for photo in read:
        [exported], record = folder.glob(f"*/{photo.image_id}"), originals[sources[photo.image_id]]
        assert exported.read_bytes() == Path(record.image).read_bytes()
        assert [each.label for each in photo.boxes] == [each.name for each in record.objects]
        for theirs, ours in zip(photo.boxes, record.objects, strict=True):
            assert theirs.ltrb == pytest.approx(ours.box, abs=1.5 if kind == "voc" else 1e-3)
    inner = {"coco": "annotations.json", "yolo": "labels", "voc": "Annotations"}[kind]
    for photos, truth in (
        (discovered.photos, folder),
        (discovered.photos, folder / inner),
        (folder, folder),
    ):
        figures = pgmm.evaluate(model, photos, truth=truth)
        assert [figures[name] for name in ("corloc", "ap50", "map50", "objects")] == [1, 1, 1, 31]


@pytest.mark.parametrize("kind", ["crops", "folders"])
def test_pictures_go_into_a_folder_for_each_name_and_none_escapes(kind, named, tmp_path):
    pgmm.export(named[1], folder := tmp_path / "a" / "b" / "set", kind)
    assert all(folder in path.parents for path in tmp_path.rglob("*") if path.is_file())
    read = load_files(folder, load_content=False)
    assert sorted(np.bincount(read.target)) == [1] * (kind == "folders") + [7, 10, 14]
    for name in read.filenames[read.target == read.target_names.index("yes")]:
        pixels = np.array(Image.open(name))
        assert (pixels[..., 0] == 120).mean() == pytest.approx(
            1 if kind == "crops" else 24 / 256, abs=0.05
        )


def test_a_turned_or_unusual_photo_is_saved_as_a_viewer_shows_it(named, tmp_path):
    pixels, tags = (
        np.random.default_rng(0)
        .integers(256, size=(4, 6, 3), dtype=np.uint8)
        .repeat(40, 0)
        .repeat(40, 1),
        Image.Exif(),
    )
    tags[0x0112] = 6
    Image.fromarray(pixels).save(turned := tmp_path / "a.jpg", exif=tags)
    Image.fromarray(np.rot90(pixels)).save(other := tmp_path / "A.bmp")
    records = [replace(named[1][0], image=str(path), height=240) for path in (turned, other)]
    pgmm.export(records, tmp_path / "set", "yolo")
    for source, name in (turned, "a.jpg"), (other, "A-2.png"):
        written = np.array(Image.open(tmp_path / "set/images" / name))
        assert abs(written.astype(int) - read_photo(source)).mean() < 3


def test_the_command_filters_warns_and_never_overwrites(out, tmp_path):
    lines = [json.loads(line) for line in (out / "found.jsonl").read_text().splitlines()]
    lines[0]["doubtful"], lines[0]["objects"] = [lines[0]["objects"][0] | {"probability": 0.2}], []
    lines[1]["image"] = "gone.png"
    (found := tmp_path / "f.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for least, count in (0.5, 29), (0.1, 30):
        said = run_command(
            "export",
            found,
            "--format",
            "voc",
            "-o",
            tmp_path / f"{count}",
            "--min-probability",
            least,
        )
        assert f"{count} objects" in said.stdout and "skipped gone.png" in said.stderr
    assert "not an empty folder" in run_command("export", found, "-o", out).stderr
    found.write_text(json.dumps(lines[1]))
    assert "none of the photos" in run_command("export", found, "-o", tmp_path / "no").stderr
    assert not (tmp_path / "no").exists()
    for text in "{", "[1]", '{"image": "a", "objects": [{"box": [1]}]}':
        found.write_text(text)
        said = run_command("export", found, "-o", tmp_path / "no")
        assert said.exit_code == 2 and "line 1" in said.stderr
