"""Labels as real tools write them: each format gives the boxes that were drawn, or is refused."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest
from commands import run_command
from label_files import (
    coco,
    cvat,
    cvat_boxes,
    labelme,
    open_images,
    photo,
    table,
    understood,
    voc,
    write,
    yolo,
)
from PIL import Image, ImageOps

import pgmm
from pgmm.labels.reading import read_labels

BOXES = {
    "a.jpg": [("cät", (10, 20, 110, 70)), ("no", (0, 0, 200, 100))],
    "b.c.jpg": [("no", (5, 5, 9, 9))],
}
NAMES, CSV = ["cät", "no"], table(BOXES)
PHOTOS = {f"photos/{name}": None for name in BOXES}
ROWS = [(f"photos/{name}", label, *box) for name, own in BOXES.items() for label, box in own]
YOLO = {f"set/labels/train/{k[:-4]}.txt": yolo(own, NAMES) for k, own in BOXES.items()}
FORMATS = {
    "coco": {"set/c.json": coco(BOXES)},
    "gzipped coco": {"set/c.json.gz": gzip.compress(coco(BOXES).encode())},
    "voc": {f"set/Annotations/{k[:-4]}.xml": voc(k, own) for k, own in BOXES.items()},
    "yolo": YOLO | {"set/data.yaml": "names: [cät, no]"},
    "darknet": YOLO | {"set/obj.names": "cät\r\nno\r\n", "set/train.txt": "data/a.jpg\n"},
    "cvat": {"set/annotations.xml": cvat({k: cvat_boxes(own) for k, own in BOXES.items()})},
    "labelme": {f"set/{k[:-4]}.json": labelme(k, own) for k, own in BOXES.items()},
    "open images": {
        "set/boxes.csv": open_images(BOXES, {"cät": "/m/01", "no": "/m/02"}),
        "set/oidv6-class-descriptions.csv": "/m/01,cät\n/m/02,no\n",
    },
    "csv": {"set/t.csv": CSV},
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_its_boxes_from_its_folder_and_from_each_file(kind, tmp_path):
    write(tmp_path, PHOTOS | FORMATS[kind])
    assert understood("set", "photos") == (ROWS, "Labels: 3. Names: 2. Photos listed: 2 of 2.\n")
    first = next(iter(FORMATS[kind]))
    assert understood(first, "photos")[0][:2] == ROWS[:2]


def test_formats_in_one_folder_are_all_read_and_a_repeat_counts_once(tmp_path):
    others = {"set/notes.txt": "", "set/LICENSE.txt": "Copyright 2020 Ann", "set/x.json": "[1]"}
    write(tmp_path, PHOTOS | others | {"set/c.json": coco(BOXES)})
    rows, said = understood("set", "photos")
    assert rows == ROWS and "1 files hold no labels of a known format: set/x.json" in said
    extra = {"set/labels/b.c.xml": voc("b.c.jpg", [("cät", (1, 2, 3, 4))])}
    write(tmp_path, FORMATS["yolo"] | extra)
    assert sorted(understood("set", "photos")[0]) == sorted(
        [*ROWS, (ROWS[2][0], "cät", 1, 2, 3, 4)]
    )


def test_what_is_printed_reads_back_the_same(tmp_path):
    crowd = coco({"a.jpg": [("=A1", (1, 2, 3.25, 4))]}, iscrowd=1)
    write(tmp_path, PHOTOS | {"set/a.json": crowd, "set/t.csv": "image,label\nb.c.jpg,owl\n"})
    assert run_command("labels", "set", "photos", "-o", "again.csv").exit_code == 0
    expected = [("photos/a.jpg", "'=A1", 1, 2, 3.25, 4, 1, 1), ("photos/b.c.jpg", "owl", 0, 0)]
    assert understood("again.csv", "photos")[0] == understood("set", "photos")[0] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "saved",
    [
        CSV.replace("\n", "\r\n") + ",,,,,\r\n",
        CSV.replace(",", ";").replace("70", "70,0"),
        CSV.replace(",", "\t"),
        CSV.partition("\n")[2],
        "My boxes\n\n"
        + CSV.replace("image,label,x0,y0,x1,y1", "File name, Class, xmin, ymin, xmax, ymax"),
        CSV.replace("x1,y1", "x2,y2").replace("x0,y0", "x1,y1").replace("a.jpg", "C:\\old\\a.jpg"),
    ],
    ids=range(6),
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(saved, encoding, tmp_path):
    write(tmp_path, PHOTOS | {"t.csv": saved.encode(encoding)})
    assert understood("t.csv", "photos")[0] == ROWS


def test_a_table_that_a_converter_named_after_its_source_is_a_table(tmp_path):
    write(tmp_path, PHOTOS | {"t.json.csv": CSV})
    assert understood("t.json.csv", "photos")[0] == ROWS


def with_stated_size(kind, box, size):
    boxes = [("heron", box)]
    return {
        "coco": ("l.json", coco({"pond.jpg": boxes}, size)),
        "voc": ("pond.xml", voc("pond.jpg", boxes, size)),
        "cvat": ("l.xml", cvat({"pond.jpg": cvat_boxes(boxes)}, size)),
        "labelme": ("pond.json", labelme("pond.jpg", boxes, size)),
        "csv": ("l.csv", table({"pond.jpg": boxes}, size)),
    }[kind]


SIZED = pytest.mark.parametrize("kind", ["coco", "voc", "cvat", "labelme", "csv"])


@SIZED
@pytest.mark.parametrize(
    ("size", "expected"),
    [((100, 50), (40, 20, 120, 80)), ((80, 80), (50, 12.5, 150, 50)), ((0, 0), (20, 10, 60, 40))],
    ids=["smaller", "stretched", "unknown"],
)
def test_a_box_drawn_on_a_copy_of_another_size_is_scaled(kind, size, expected, tmp_path):
    name, text = with_stated_size(kind, (20, 10, 60, 40), size)
    write(tmp_path, {"photos/pond.jpg": None, name: text})
    assert understood(name, "photos")[0] == [("photos/pond.jpg", "heron", *expected)]


@SIZED
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_drawn_on_the_stored_pixels_turns_with_them(kind, orientation, tmp_path):
    (marked := np.zeros((100, 200), np.uint8))[10:40, 10:70] = 255
    (picture := Image.fromarray(marked)).getexif()[0x0112] = orientation
    expected = [("photos/pond.jpg", "heron", *ImageOps.exif_transpose(picture).getbbox())]
    photo(tmp_path / "photos/pond.jpg", orientation=orientation)
    for box, size in [
        ((10, 10, 70, 40), (200, 100)),
        ((5, 5, 35, 20), (100, 50)),
        (expected[0][2:], (100, 200)),
    ]:
        name, text = with_stated_size(kind, box, size)
        write(tmp_path, {name: text})
        assert understood(name, "photos")[0] == expected


def on_pond(**more):
    return coco({"pond.jpg": [("heron", (60, 40, 140, 60))]}, **more)


def shaped(shape):
    return cvat({"pond.jpg": shape.replace(" ", ' label="heron" ', 1)})


def studio(**shape):
    sides = {"original_width": 200, "original_height": 100}
    cell = json.dumps([shape | sides]).replace('"', '""')
    return f'id,image,label\n1,/data/local-files/?d=site/pond.jpg,"{cell}"\n'


UPRIGHT, TURNED, ROUND = (60, 40, 140, 60), (90, 10, 110, 90), (40, 20, 120, 80)
HERON, RUNS = [("heron", UPRIGHT)], {"counts": [6040, 20, 13940], "size": [100, 200]}
CORNER = {"x": 10, "y": 20, "width": 20, "height": 50, "rectanglelabels": ["heron"]}
ROTATION = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
HABITS = {
    "coco, rotated": ("l.json", on_pond(attributes={"rotation": 90.0}), TURNED),
    "coco, reversed": ("l.json", on_pond(bbox=[140, 60, -80, -20]), UPRIGHT),
    "coco, outline": (
        "l.json",
        on_pond(bbox=[], segmentation=[[60, 40, 140, 50, 70, 60]]),
        UPRIGHT,
    ),
    "coco, no crowd": ("l.json", on_pond(iscrowd="0"), UPRIGHT),
    "coco, crowd": ("l.json", on_pond(iscrowd="1"), (*UPRIGHT, 1, 1)),
    "coco, painted": ("l.json", on_pond(iscrowd=1, segmentation=RUNS), UPRIGHT),
    "voc, rotated": ("pond.xml", voc("pond.jpg", HERON, more=ROTATION), TURNED),
    "voc, reversed": ("pond.xml", voc("pond.jpg", [("heron", (139, 59, 61, 41))]), UPRIGHT),
    "voc, stale name": ("pond.xml", voc("IMG_1.jpg", HERON), UPRIGHT),
    "voc, renamed": ("0001.xml", voc("pond.jpg", HERON), UPRIGHT),
    "voc, true": ("pond.xml", voc("", HERON, more="<difficult>true</difficult>"), (*UPRIGHT, 1)),
    "voc, 0.0": ("pond.xml", voc("", HERON, more="<difficult>0.0</difficult>"), UPRIGHT),
    "cvat, rotated": ("l.xml", cvat({"pond.jpg": cvat_boxes(HERON, 'rotation="270"')}), TURNED),
    "cvat, reversed": ("l.xml", shaped('<box xtl="140" ytl="60" xbr="60" ybr="40"/>'), UPRIGHT),
    "cvat, polygon": ("l.xml", shaped('<polygon points="60,40;140,50;70,60"/>'), UPRIGHT),
    "cvat, mask": ("l.xml", shaped('<mask left="60" top="40" width="80" height="20"/>'), UPRIGHT),
    "cvat, tag": ("l.xml", shaped("<tag />"), ()),
    "cvat, ellipse": (
        "l.xml",
        shaped('<ellipse cx="100" cy="50" rx="40" ry="10" rotation="90"/>'),
        TURNED,
    ),
    "labelme, circle": (
        "l.json",
        labelme("pond.jpg", [("heron", (53, 54, 50, 50))], kind="circle"),
        (45, 45, 55, 55),
    ),
    "csv, shares": ("l.csv", "file,class,XMin,XMax,YMin,YMax\npond.jpg,heron,.2,.6,.2,.8", ROUND),
    "csv, reversed": ("l.csv", table({"pond.jpg": [("heron", (140, 60, 60, 40))]}), UPRIGHT),
    "csv, box's size": ("l.csv", table({"pond.jpg": HERON}, (80, 20)), UPRIGHT),
    "csv, 0.0": ("l.csv", "image,label,difficult\npond.jpg,heron,0.0", ()),
    "csv, absent": ("l.csv", "ImageID,LabelName,Confidence\npond,owl,0\npond,heron,1", ()),
    "label studio": ("l.csv", studio(**CORNER), (20, 20, 60, 70)),
    "label studio, rotated": (
        "l.csv",
        studio(**CORNER | {"x": 50}, rotation=90),
        (50, 20, 100, 60),
    ),
    "yolo, confidence": ("pond.txt", "0 .5 .5 .4 .2 .87", UPRIGHT),
    "yolo, track": ("pond.txt", "0 .5 .5 .4 .2 .87 7", UPRIGHT),
    "yolo, commas": ("pond.txt", "0 0,5 0,5 0,4 0,2", UPRIGHT),
    "yolo, key points": ("pond.txt", "0 .5 .5 .4 .2 .45 .45 2 .55 .55 1", UPRIGHT),
    "yolo, triangle": ("pond.txt", "0 .2 .2 .6 .2 .6 .8", ROUND),
    "yolo, outline": ("pond.txt", "0 .2 .2 .6 .2 .6 .8 .2 .8", ROUND),
    "yolo, outline and confidence": ("pond.txt", "0 .2 .2 .6 .2 .6 .8 .2 .8 .91", ROUND),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_tool_s_habit_is_read_as_it_is_meant(habit, tmp_path):
    name, text, expected = HABITS[habit]
    write(tmp_path, {"photos/pond.jpg": None, f"set/{name}": text, "set/classes.txt": "heron"})
    assert understood("set", "photos")[0] == [("photos/pond.jpg", "heron", *expected)]


def test_xml_is_read_in_the_encoding_that_it_declares_and_else_names_the_option(tmp_path):
    text = voc("pond.jpg", [("鹭", UPRIGHT)])
    declared = f'<?xml version="1.0" encoding="gb2312"?>{text}'
    write(tmp_path, {"pond.jpg": None, "a/pond.xml": declared.encode("gb2312")})
    write(tmp_path, {"b/pond.xml": text.encode("gb2312"), "c/pond.xml": text.encode("utf-16")})
    expected = [("pond.jpg", "鹭", *UPRIGHT)]
    assert understood("a", "pond.jpg")[0] == understood("c", "pond.jpg")[0] == expected
    assert "--encoding" in run_command("labels", "b", "pond.jpg").stderr
    assert understood("b", "pond.jpg", "--encoding", "gb2312")[0] == expected


LINE, BIRDS, WRONG = "1 .5 .5 .4 .2", "names: [duck, heron]", "names: [car, bus]"
SETS = {
    "any name of YAML": ("p/set", {"p/set/birds.yaml": BIRDS, "p/set/ci.yml": "jobs: [a"}, "heron"),
    "the YAML itself": ("p/set/b.yaml", {"p/set/b.yaml": BIRDS, "p/set/data.yaml": WRONG}, "heron"),
    "two above": ("p/set/labels/train", {"p/set/data.yaml": BIRDS}, "heron"),
    "a list inside": (
        "p/set",
        {"p/set/labels/classes.txt": "duck\nheron", "data.yaml": WRONG},
        "heron",
    ),
    "another set's": ("p/set", {"data.yaml": f"train: images/train\n{WRONG}"}, "1"),
    "one that points here": ("p/set", {"data.yaml": f"path: p/set\nval: images\n{BIRDS}"}, "heron"),
    "lists of photos": (
        "p/set/data.yaml",
        {"p/set/data.yaml": f"path: .\nTrain: Train.txt\n{BIRDS}", "p/set/Train.txt": "a/pond.jpg"},
        "heron",
    ),
}


@pytest.mark.parametrize("case", SETS)
def test_yolo_s_names_are_the_set_s_own(case, tmp_path):
    given, files, name = SETS[case]
    write(tmp_path, {"p/set/images/train/pond.jpg": None, "p/set/labels/train/pond.txt": LINE})
    write(tmp_path, files)
    assert understood(given, "p")[0] == [("p/set/images/train/pond.jpg", name, *UPRIGHT)]


def test_each_split_may_have_its_own_names_and_its_own_file(tmp_path):
    for split, names in ("train", "duck\nheron"), ("valid", "heron\nduck"):
        files = {"images/1.jpg": None, "labels/1.txt": LINE, "labels/classes.txt": names}
        write(tmp_path / "yolo" / split, files)
        boxes = coco({"1.jpg": [(names.split()[1], UPRIGHT)]})
        write(tmp_path / "coco" / split, {"1.jpg": None, "_annotations.coco.json": boxes})
    for folder in "yolo", "coco":
        rows = [(image.split("/")[1], name) for image, name, *_ in understood(folder, folder)[0]]
        assert rows == [("train", "heron"), ("valid", "duck")]


TWICE = coco({"a.jpg": HERON, "b.jpg": HERON}).replace('"id": 1}', '"id": 0}')
ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "holds no labels"),
        ("t.csv", "image,x0,y0,x1,y1\na,1,1,2,2", "no column label"),
        ("t.csv", "image,label,x0,y0,w,h\na,b,1,1,2,2", "no column x1"),
        ("t.csv", "image,label,x,y,width,height\na,b,1,1,2,2", "no column x0"),
        ("t.csv", CSV + "a.jpg,no,1,,3,4", "line 5: y0 is ''"),
        ("t.csv", CSV + "a.jpg,,1,2,3,4", "line 5.*no label"),
        ("t.csv", CSV + "a.jpg,a,b,1,2,3,4", "line 5: 7 cells"),
        ("t.csv", "a;b;1;2,5;1.200;9", "x1 is '1.200', which may be thousands"),
        ("t.csv", 'a,b,1,2,"1,200",9', "may be thousands"),
        ("t.csv", studio(choices=["heron"]), "line 2.*no named rectangle"),
        ("t.json", '{"images": []}', "not COCO.*'categories' is missing"),
        ("t.json", "[" * 100_000, "not COCO"),
        ("t.json", f"// exported\n{on_pond()}", "not COCO.*line 1"),
        ("t.json", f"```json\n{on_pond()}\n```", "not COCO.*line 1"),
        ("t.json", TWICE, "'a.jpg' and 'b.jpg' have the same id"),
        ("t.json", on_pond(category_id=9), "category_id 9, which is not listed"),
        ("t.json", on_pond(iscrowd="many"), "iscrowd is 'many'"),
        ("d/t.xml", "<annotation><object>", "t.xml: is not a VOC"),
        ("d/t.xml", "<annotation><object><robndbox/></object></annotation>", "no bndbox"),
        ("t.xml", "<annotations><track/></annotations>", "CVAT for images"),
        ("t.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "defines entities"),
        ("d/t.txt", "0 .5 .5 .1 .1\n0 50 50 10 10", "t.txt, line 2"),
        ("d/t.txt", "0 .5 nan", "t.txt, line 1"),
        ("d/t.txt", "0 .5 .5 .2 .4 .87 1", "without confidences and tracks"),
        ("d/t.txt", "0 .5 .5 .2 .2 .45 .45 .9", "give kpt_shape"),
        ("d/t.txt", "0 .2 .2 .6 .2 .6 .8 .2 .8 .91 7", "without confidences and tracks"),
        ("t.yaml", f"{ALIASES}names: *a11", "a name is itself a list"),
        ("t.yaml", "names: [a]\n" + "#" * 2**20, "over 1 MB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_cannot_serve_is_named_with_its_cause(name, text, message, tmp_path):
    write(tmp_path, {name: text})
    with pytest.raises(pgmm.InputError, match=message):
        read_labels(tmp_path / name.partition("/")[0])


def test_a_photo_that_was_turned_without_a_tag_is_refused(tmp_path):
    write(tmp_path, {"pond.jpg": None, "l.json": on_pond(size=(100, 200))})
    said = run_command("labels", "l.json", "pond.jpg")
    assert said.exit_code == 2 and "labelled as 100 by 200, and is 200 by 100" in said.stderr


def test_a_file_of_one_long_line_is_read(tmp_path):
    write(tmp_path, {"pond.jpg": None, "l.json": on_pond(note=" " * 17_000_000)})
    assert understood("l.json", "pond.jpg")[0] == [("pond.jpg", "heron", *UPRIGHT)]


@pytest.mark.parametrize("start", [b'{"images": [', b"<annotation>", b"image,label\n"])
def test_a_file_past_the_limit_is_refused_without_being_held(start, tmp_path, monkeypatch):
    monkeypatch.setattr("pgmm.labels.files.MOST_BYTES", 2**27)
    block = gzip.compress((b" " * 999 + b"\n") * 1000, 1)
    write(tmp_path, {"l.gz": gzip.compress(start) + block * 140})
    tracemalloc.start()
    try:
        with pytest.raises(pgmm.InputError, match=r"l\.gz: has over 128 MB"):
            read_labels("l.gz")
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_names_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(pgmm.PgmmWarning, match="'Dog' and 'dog'"):
        read_labels({"a": "dog", "b": "cat", "c": "Dog"})


def test_a_box_outside_its_photo_is_named_and_cut_or_left_out(tmp_path):
    boxes = (-1, 0, 50, 101), (50, 50, 250, 80), (220, 0, 230, 9), (9, 9, 9, 20)
    write(tmp_path, {"a.jpg": None, "t.csv": table({"a.jpg": [("x", box) for box in boxes]})})
    rows, said = understood("t.csv", "a.jpg")
    assert [row[2:] for row in rows] == [(0, 0, 50, 100), (50, 50, 200, 80)]
    assert "2 boxes are empty or outside" in said and "(220, 0, 230, 9) in a.jpg" in said
    assert "1 boxes reach outside" in said
