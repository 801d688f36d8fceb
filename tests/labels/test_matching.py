"""A label goes to the photo that it speaks of, and never to another."""

import sys

import pytest
from label_files import coco, photo, table, understood, voc, write

import pgmm
from pgmm import Label
from pgmm.labels.matching import match_labels

BOX = [("heron", (20, 10, 80, 60))]
HASH = "0a1b" * 8


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def matched(keys, photos):
    found = match_labels([Label(key, "a") for key in keys], photos)
    return {each.key: photos[number] for number, own in found.items() for each in own}


def test_a_label_fits_one_photo_or_is_named():
    photos = ["cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg", "dogs/2.png", "e\u0301.jpg", "dogs/3.jpg"]
    keys = ["dogs\\1.jpg", "2.png", "/moved/\u00e9.jpg", "1.jpg", "2", "gone.jpg"]
    with pytest.warns(pgmm.PgmmWarning) as said:
        found = matched([*keys, "foxes/3.jpg", "owls/3.jpg"], photos)
    assert found == {keys[0]: photos[1], keys[1]: photos[3], keys[2]: photos[4]}
    assert [str(each.message).partition(": ")[2] for each in said] == [
        "gone.jpg; foxes/3.jpg; owls/3.jpg",
        "1.jpg; 2",
    ]
    with pytest.raises(pgmm.InputError, match=r"no label fits.*gone\.jpg"):
        matched(["gone.jpg"], photos)


@pytest.mark.parametrize("top", ["", "/old/set/", "C:\\old\\", "{here}/"])
def test_the_label_of_an_absent_photo_does_not_land_on_its_namesake(top, tmp_path):
    absent, present = (top.format(here=tmp_path) + name for name in ("a/1.jpg", "b/2.jpg"))
    with pytest.warns(pgmm.PgmmWarning, match="1 photos in the labels are not among.*a/1.jpg"):
        assert matched([absent, present], ["b/1.jpg", "b/2.jpg"]) == {present: "b/2.jpg"}


def test_a_set_that_moved_or_was_flattened_is_followed():
    keys = ["/old/cats/1.jpg", "/old/dogs/1.jpg"]
    assert [*matched(keys, ["dogs/1.jpg", "cats/1.jpg"]).values()] == ["cats/1.jpg", "dogs/1.jpg"]
    photos = ["all/1.jpg", "all/2.jpg"]
    assert [*matched(["cats/1.jpg", "dogs/2.jpg"], photos).values()] == photos


def test_the_folders_of_label_files_tell_namesakes_apart(tmp_path):
    notes = {f"notes/{kind}/1.xml": voc("1.jpg", [(kind, BOX[0][1])]) for kind in ("cat", "dog")}
    write(tmp_path, notes | {"photos/cat/1.jpg": None, "photos/dog/1.jpg": None})
    pairs = [("photos/cat/1.jpg", "cat"), ("photos/dog/1.jpg", "dog")]
    assert [row[:2] for row in understood("notes", "photos")[0]] == pairs
    rows, said = understood("notes", "photos/cat")
    assert [row[:2] for row in rows] == pairs[:1] and "dog/1.jpg" in said


@pytest.mark.parametrize(
    "name",
    ["images\\3fa91c07-pond.jpg", f"pond_jpg.rf.{HASH}.jpg", f"3fa91c07-pond_png.rf.{HASH}.jpg"],
)
def test_a_name_that_a_tool_has_changed_fits_the_original(name, tmp_path):
    write(tmp_path, {"photos/pond.jpg": None, "export/l.json": coco({name: BOX})})
    assert understood("export", "photos")[0] == [("photos/pond.jpg", "heron", 20, 10, 80, 60)]


def test_a_date_is_no_prefix_of_an_upload():
    with pytest.raises(pgmm.InputError, match="no label fits"):
        matched(["20240101-pond.jpg"], ["pond.jpg"])


def test_a_set_s_own_picture_must_look_like_the_photo(tmp_path):
    names = [f"pond_jpg.rf.{letter * 32}.jpg" for letter in "ab"]
    boxes = {names[0]: [("augmented", (1, 1, 9, 9))], names[1]: [("heron", (10, 5, 40, 30))]}
    write(tmp_path, {"photos/pond.jpg": None, "export/l.json": coco(boxes, (100, 50))})
    with pytest.raises(AssertionError, match="no label fits one photo"):
        understood("export", "photos")
    for name, seed in zip(names, (1, 0), strict=True):
        photo(tmp_path / "export" / name, (100, 50), seed)
    rows, said = understood("export", "photos")
    assert rows == [("photos/pond.jpg", "heron", 20, 10, 80, 60)] and names[0] in said


def test_yolo_labels_stay_with_their_split(tmp_path):
    files = {"images/train/1.jpg": None, "images/val/1.jpg": None}
    write(tmp_path, files | {"labels/train/1.txt": "0 .5 .5 .2 .2 .45 .45 .9"})
    write(tmp_path, {"data.yaml": "names: [a]\nkpt_shape: [1, 3]"})
    assert understood("labels/train", "images")[0] == [("images/train/1.jpg", "a", 80, 40, 120, 60)]
    with pytest.raises(AssertionError, match="no label fits"):
        understood("labels/train", "images/val")


def test_a_path_is_first_sought_beside_its_file(tmp_path):
    write(tmp_path, {"1.jpg": None, "a/1.jpg": None, "a/t.csv": table({"1.jpg": BOX})})
    assert [row[0] for row in understood("a/t.csv", ".")[0]] == ["./a/1.jpg"]


def lines_run(function):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


def test_the_work_is_linear_in_the_number_of_namesakes():
    from pgmm.curation.export_files import FileNames

    def work(count):
        photos, names = [f"all/{n}/frame.jpg" for n in range(count)], FileNames()
        assert len(matched([f"/old/{n}/frame.jpg" for n in range(count)], photos)) == count
        assert len({names("frame") for _ in photos}) == count

    assert lines_run(lambda: work(400)) < 11 * lines_run(lambda: work(40))
