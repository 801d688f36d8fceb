"""An export is read by others' readers, is safe to train on and to publish, and serves as truth."""

import copy
import io
import json
import os

import numpy as np
import pytest
import yaml
from commands import run_command
from globox import AnnotationSet
from interruptions import killed_at_each_write, visible
from PIL import Image, ImageOps, PngImagePlugin
from pycocotools.coco import COCO
from skimage import data
from sklearn.datasets import load_files

import pgmm
from pgmm.curation.split import held_out, small_grey
from pgmm.features.images.files import read_photo

HOSTILE = "../../up", 'a<b>&"c": #1, [x]', "yes"
FORMATS = "coco", "yolo", "voc", "crops", "folders"


@pytest.fixture(scope="module")
def named(discovered):
    model = copy.copy(discovered.run.model).edit_categories(names=dict(enumerate(HOSTILE)))
    return model, model.detect(discovered.photos, masks=True)


def found_in(path, name="cat"):
    height, width = read_photo(path).shape[:2]
    found = pgmm.DetectedObject(0, 0, 1, 1, (2, 2, 20, 20), pgmm.Pose(0, 0, 1, 0), [], name=name)
    return pgmm.Detection(str(path), width, height, objects=[found])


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


@pytest.mark.filterwarnings("ignore:1 photos, such as .*empty.png, are not in the truth")
@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_boxes_are_read_by_others_and_score_100_as_the_truth(kind, named, discovered, tmp_path):
    (model, records), folder = named, tmp_path / "set"
    counts = {"photos": 31, "objects": 31, "categories": 3, "validation": 6, "nothing_found": 1}
    assert pgmm.export(records, folder, kind) == counts | {"unnamed": 0, "skipped": 0}
    originals = {read_photo(record.image).tobytes(): record for record in records}
    for photo in (read := read_by_globox(kind, folder)):
        [exported] = folder.glob(f"*/{photo.image_id}")
        record = originals.pop(np.array(Image.open(exported)).tobytes())
        assert [each.label for each in photo.boxes] == [each.name for each in record.objects]
        for theirs, ours in zip(photo.boxes, record.objects, strict=True):
            assert theirs.ltrb == pytest.approx(ours.box, abs=1.5 if kind == "voc" else 1e-3)
    assert len(read) == 31 and [each.objects for each in originals.values()] == [[]]
    inner = {"coco": "annotations.json", "yolo": "data.yaml", "voc": "Annotations"}[kind]
    for photos, truth in (
        (discovered.photos, folder),
        (discovered.photos, folder / inner),
        (folder, folder),
    ):
        figures = pgmm.evaluate(model, photos, truth=truth)
        assert [figures[name] for name in ("corloc", "ap50", "map50", "objects")] == [1, 1, 1, 31]


def test_a_set_whose_sources_are_paths_still_serves_as_the_truth(named, discovered, tmp_path):
    pgmm.export(records := named[1][13:15], tmp_path, "yolo")
    names = json.loads((tmp_path / "sources.json").read_text())
    paths = dict(zip(names, (record.image for record in records), strict=True))
    (tmp_path / "sources.json").write_text(json.dumps(paths))
    said = run_command("labels", tmp_path, discovered.photos).stdout.splitlines()[1:]
    assert [line.split(",")[0] for line in said] == [*paths.values()]


def split_of(kind, folder):
    """The files of each side, as a trainer finds them."""
    if kind == "coco":
        sets = (COCO(folder / f"{side}.json") for side in ("train", "val"))
        return [{folder / "images" / e["file_name"] for e in own.imgs.values()} for own in sets]
    if kind == "voc":
        lists = ((folder / f"ImageSets/Main/{side}.txt").read_text() for side in ("train", "val"))
        return [{folder / f"JPEGImages/{stem}.png" for stem in own.split()} for own in lists]
    names = {"train": "train.txt", "val": "val.txt"}
    names = yaml.safe_load((folder / "data.yaml").read_text()) if kind == "yolo" else names
    lists = ((folder / names[side]).read_text() for side in ("train", "val"))
    return [{folder / line for line in own.splitlines()} for own in lists]


@pytest.mark.parametrize("kind", FORMATS)
def test_every_picture_is_on_one_side_and_no_path_of_this_machine_is_told(kind, named, tmp_path):
    pgmm.export(named[1], tmp_path / "set", kind, val=0.3)
    train, val = split_of(kind, tmp_path / "set")
    assert (len(train), len(val)) == (22, 9) and train | val == {*tmp_path.rglob("*.png")}
    for side in train, val:
        assert {np.array(Image.open(path))[..., 0].max() for path in side} == {40, 80, 120}
    assert not any(b"pytest-" in content for content in visible(tmp_path / "set").values())


@pytest.mark.parametrize("seed", range(3))
def test_near_duplicates_stay_on_one_side_in_any_order(seed):
    random, pictures = np.random.default_rng(seed), []
    scenes = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    scenes += [np.rot90(scene, turns) for scene in scenes for turns in (1, 2)]
    for scene in scenes:
        height, width = np.array(scene.shape[:2]) * 19 // 20
        shifted = scene[-height:, -width:] // 2 + 60
        versions = scene, scene[::3, ::3], scene[:height, :width], shifted, scene[:, ::-1]
        pictures += [small_grey(np.ascontiguousarray(each)) for each in versions]
    order = random.permutation(len(pictures)).tolist()
    held = {order[n] for n in held_out([pictures[n] for n in order], [{0}] * 60, 0.25)}
    assert len(held) == 15 and len({number // 5 for number in held}) == 3
    assert held == held_out(pictures, [{0}] * 60, 0.25)


def test_a_category_is_never_all_held_out_and_a_fixed_camera_is_still_divided():
    pictures = np.random.default_rng(0).integers(256, size=(10, 48, 48), dtype=np.uint8)
    assert held_out([*pictures], [{n} for n in range(9)] + [{8}], 0.5) in ({8}, {9})
    board = np.kron(np.indices((4, 4)).sum(0) % 2 * 60, np.ones((12, 12))).astype(np.uint8)
    assert len(held_out([board + each // 2 for each in pictures], [{0}] * 10, 0.2)) == 2


def test_once_some_categories_have_names_the_others_are_left_out(discovered, tmp_path):
    model = copy.copy(discovered.run.model).edit_categories(names={2: "बिल्ली"})
    counts = pgmm.export(model.detect(discovered.photos), tmp_path / "set", "yolo")
    assert [counts[key] for key in ("photos", "categories", "unnamed")] == [7, 1, 24]
    assert {path.read_text()[:2] for path in tmp_path.glob("set/labels/*")} == {"0 "}
    assert yaml.safe_load((tmp_path / "set/data.yaml").read_text())["names"] == {0: "बिल्ली"}


def test_a_name_keeps_its_marks(tmp_path):
    Image.new("RGB", (30, 30)).save(path := tmp_path / "बिल्ली.png")
    pgmm.export([found_in(path, "แมวน้ำ")], tmp_path / "set", "folders", val=0)
    assert (tmp_path / "set/แมวน้ำ/बिल्ली.png").is_file()


@pytest.mark.parametrize("kind", ["crops", "folders"])
def test_pictures_go_into_a_folder_for_each_name_and_none_escapes(kind, named, tmp_path):
    pgmm.export(named[1], folder := tmp_path / "a" / "b" / "set", kind)
    assert all(folder in path.parents for path in tmp_path.rglob("*") if path.is_file())
    read = load_files(folder, load_content=False)
    assert sorted(np.bincount(read.target)) == [7, 10, 14]
    for name in read.filenames[read.target == read.target_names.index("yes")]:
        pixels = np.array(Image.open(name))
        assert (pixels[..., 0] == 120).mean() == pytest.approx(
            1 if kind == "crops" else 24 / 256, abs=0.05
        )


def private_photo(path, orientation=1, **options):
    """With a name in each place where its format can hold one."""
    (tags := Image.Exif())[0x013B], tags[0x0112] = "SECRET artist", orientation
    tags.get_ifd(0x8825)[18] = "SECRET place"
    (text := PngImagePlugin.PngInfo()).add_text("Author", "SECRET")
    more = {
        "comment": b"SECRET",
        "xmp": b"<x>SECRET</x>",
        "icc_profile": b"SECRET",
        "pnginfo": text,
    }
    Image.fromarray(data.chelsea()[:96, :128]).save(path, exif=tags, **more, **options)
    with open(path, "ab") as file:
        file.write(b"SECRET video")


@pytest.mark.parametrize("kind", ["yolo", "crops"])
@pytest.mark.parametrize(
    ("name", "options", "lossless"),
    [
        ("a.jpg", {}, True),
        ("a.jpg", {"progressive": True, "restart_marker_rows": 1}, True),
        ("a.jpg", {"keep_rgb": True}, True),
        ("a.png", {}, True),
        ("a.png", {"orientation": 8}, True),
        ("a.jpg", {"orientation": 6}, False),
        ("a.webp", {}, False),
    ],
)
def test_no_metadata_travels_unless_it_is_asked_for(name, options, lossless, kind, tmp_path):
    private_photo(path := tmp_path / name, **options)
    for keep in False, True:
        folder = tmp_path / f"{keep}"
        pgmm.export([found_in(path)], folder, kind, val=0, keep_metadata=keep)
        files = visible(folder)
        assert any(b"SECRET" in own for own in files.values()) == (keep and kind == "yolo")
        for content in (own for file, own in files.items() if file.startswith("images/")):
            written = Image.open(io.BytesIO(content))
            assert written.getexif().get(0x0112, 1) == 1
            assert bool(written.getexif().get_ifd(0x8825)) == keep
            error = np.array(written) - np.array(ImageOps.exif_transpose(Image.open(path)), int)
            assert abs(error).mean() <= (0 if lossless else 3)


def test_the_objects_are_those_that_were_found_unless_a_probability_is_given(out, tmp_path):
    lines = [json.loads(line) for line in (out / "found.jsonl").read_text().splitlines()]
    for each in (each for line in lines for each in line["objects"]):
        each["probability"] = 0.99
    lines[0]["doubtful"], lines[0]["objects"] = [lines[0]["objects"][0] | {"probability": 0.9}], []
    lines[1]["objects"][0]["probability"], lines[2]["image"] = 0.3, "gone.png"
    (found := tmp_path / "f.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for least, count, empty in (None, 29, 2), (0.2, 30, 1), (0.95, 28, 3):
        options = ["--min-probability", least] if least else []
        said = run_command("export", found, "-o", tmp_path / f"{count}", *options)
        assert f"{count} objects" in said.stdout and "skipped gone.png" in said.stderr
        assert f"Left out {empty} photo" in said.stdout
    found.write_text(json.dumps(lines[2]))
    assert "none of the photos" in run_command("export", found, "-o", tmp_path / "no").stderr
    assert not (tmp_path / "no").exists()


def test_a_folder_that_holds_anything_else_is_refused(out, named, tmp_path):
    assert "not an empty folder" in run_command("export", out / "found.jsonl", "-o", out).stderr
    pgmm.export(named[1][:3], tmp_path / "set")
    (tmp_path / "set/annotations.json").write_text("edited")
    with pytest.raises(pgmm.InputError, match="not an empty folder"):
        pgmm.export(named[1][:3], tmp_path / "set")
    assert (tmp_path / "set/annotations.json").read_text() == "edited"


@pytest.mark.parametrize("place", ["new", "empty", "current"])
def test_a_kill_at_any_write_leaves_no_half_and_the_same_command_works(
    place, named, tmp_path, monkeypatch
):
    (top := tmp_path / "top").mkdir()
    if place != "new":
        (top / "set").mkdir()

    def command(top):
        monkeypatch.chdir(top / "set" if place == "current" else tmp_path)
        with pgmm.using(jobs=1):
            pgmm.export(named[1][:3], top / "set", "yolo")

    left, whole = killed_at_each_write(top, command), visible(top)
    assert len(left) > 15 and len(whole) == 11
    for folder in left:
        assert visible(folder) in ({}, whole) or place == "current"  # which cannot be renamed
        command(folder)
        assert visible(folder) == whole and not [*folder.rglob(".*")]
    assert os.listdir(top) == ["set"]


def test_findings_that_were_cut_short_are_refused_unless_that_is_meant(out, tmp_path):
    lines = (out / "found.jsonl").read_text().splitlines(keepends=True)
    (found := tmp_path / "f.jsonl").write_text("".join(lines[:5]))
    said = run_command("export", found, "-o", tmp_path / "a")
    assert said.exit_code == 2 and "line 5: the file ends here, after 5 of 32" in said.stderr
    assert "5 photos" in run_command("export", found, "-o", tmp_path / "a", "--incomplete").stdout
    found.write_text("".join(lines[1:9:2]))
    assert "4 photos" in run_command("export", found, "-o", tmp_path / "b").stdout


@pytest.mark.parametrize(
    ("of_photo", "of_object"),
    [
        ({"score": float("inf")}, {}),
        ({"probability": float("nan")}, {}),
        ({"width": 40_000, "height": 40_000}, {}),
        ({"width": "wide"}, {}),
        ({"names": [["a"]]}, {}),
        (
            {"labels": [{"name": "a", "box": [0, 0, 9, 1e9], "rejected": False, "dropped": False}]},
            {},
        ),
        ({"objects": [1]}, {}),
        ({}, {"box": [0, 0, float("inf"), 9]}),
        ({}, {"box": [150, 150, 170, 170]}),
        ({}, {"box": [1]}),
        ({}, {"score": 10**400}),
        ({}, {"category": -1}),
        ({}, {"parts": [{"node": 0, "x": float("nan"), "y": 0, "radius": 1}]}),
        ({}, {"mask": {"size": [40_000, 40_000], "counts": "0"}}),
        ({}, {"mask": {"size": [160, 160], "counts": [1, 2]}}),
    ],
    ids=str,
)
def test_an_impossible_record_is_refused_with_its_line(of_photo, of_object, named, tmp_path):
    first, second = (record.to_dict() for record in named[1][:2])
    second["objects"][0] |= of_object
    (found := tmp_path / "f.jsonl").write_text(
        f"{json.dumps(first)}\n{json.dumps(second | of_photo)}"
    )
    said = run_command("export", found, "-o", tmp_path / "no")
    assert said.exit_code == 2 and "f.jsonl, line 2: is no record" in said.stderr


def test_findings_past_the_limit_are_refused(out, tmp_path, monkeypatch):
    monkeypatch.setattr("pgmm.detection.found.MOST_BYTES", 1000)
    assert "MB of text" in run_command("export", out / "found.jsonl", "-o", tmp_path / "no").stderr
