"""Labels as other tools write them, the photos that they fit, and the figures against them."""

import numpy as np
import pytest
from globox import Annotation, AnnotationSet, BoundingBox
from sklearn.metrics import average_precision_score

import pgmm
from pgmm import Label
from pgmm.detection.truth import ap50, class_ap50
from pgmm.labels.matching import match_labels, placed
from pgmm.labels.reading import read_labels

BOXES = {
    "a.jpg": [("cät", (10, 20, 110, 70)), ("no", (0, 0, 200, 100))],
    "b.c.jpg": [("no", (5, 5, 9, 9))],
}
CSV = "image,label,x0,y0,x1,y1\na.jpg,cät,10,20,110,70\na.jpg,no,0,0,200,100\nb.c.jpg,no,5,5,9,9\n"


def assert_holds_the_boxes(path, slack=1e-3):
    by_photo = match_labels(read_labels(path), [f"photos/{name}" for name in BOXES])
    for own, expected in zip(
        placed((by_photo[n], (200, 100)) for n in range(2)), BOXES.values(), strict=True
    ):
        boxed = [each for each in own if each.box]
        assert [each.name for each in boxed] == [name for name, _ in expected]
        np.testing.assert_allclose(
            [each.box for each in boxed], [box for _, box in expected], atol=slack
        )


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo", "darknet"])
def test_what_another_library_writes_is_read(kind, tmp_path):
    boxes = AnnotationSet(
        Annotation(
            photo, (200, 100), [BoundingBox.create(label=name, coords=box) for name, box in own]
        )
        for photo, own in BOXES.items()
    )
    if kind == "coco":
        boxes.save_coco(tmp_path / "c.json", auto_ids=True)
    elif kind == "voc":
        boxes.save_pascal_voc(tmp_path)
    else:
        (folder := tmp_path / "labels" / "train").mkdir(parents=True)
        boxes.save_yolo_v5(folder, label_to_id={"cät": 0, "no": 1})
        name, text = (
            ("data.yaml", "names: [cät, no]") if kind == "yolo" else ("obj.names", "cät\r\nno\r\n")
        )
        (tmp_path / name).write_text(text, "utf-8")
        assert_holds_the_boxes(folder)
    assert_holds_the_boxes(tmp_path, 1 if kind == "voc" else 1e-3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        CSV.replace("\n", "\r\n") + ",,,,,\r\n",
        CSV.replace(",", ";").replace("70", "70,0"),
        CSV.replace(",", "\t"),
        CSV.partition("\n")[2],
        "My boxes\n\n"
        + CSV.replace("image,label,x0,y0,x1,y1", "File name, Class, xmin, ymin, xmax, ymax"),
        CSV.replace("x1,y1", "x2,y2").replace("x0,y0", "x1,y1").replace("a.jpg", "C:\\old\\a.jpg"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(saved, encoding, tmp_path):
    (tmp_path / "t.csv").write_bytes(saved.encode(encoding))
    assert_holds_the_boxes(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "holds no labels"),
        ("t.csv", "image,x0,y0,x1,y1\na,1,1,2,2", "no column label"),
        ("t.csv", "image,label,x0,y0,w,h\na,b,1,1,2,2", "no column x1"),
        ("t.csv", CSV + "a.jpg,no,1,,3,4", "line 5: y0 is ''"),
        ("t.csv", CSV + "a.jpg,,1,2,3,4", "line 5.*no label"),
        ("t.csv", CSV + "a.jpg,a,b,1,2,3,4", "line 5: 7 cells"),
        ("t.csv", "a;b;1;2,5;1.200;9", "x1 is '1.200', which may be thousands"),
        ("t.csv", 'a,b,1,2,"1,200",9', "may be thousands"),
        ("t.json", '{"images": []}', "not COCO"),
        ("t.json", "[" * 100_000, "not COCO"),
        ("d/t.xml", "<annotation><object>", "t.xml: is not a VOC"),
        ("d/t.txt", "0 .5 .5 .1 .1\n0 50 50 10 10", "t.txt, line 2"),
        ("d/t.txt", "0 .5 .5 .2 .2 .45 .45 2 .55 .55 2", "key points"),
        ("t.csv", "image,label,x,y,width,height\na,b,1,1,2,2", "no column x0"),
        ("d/t.txt", "0 .5 nan", "t.txt, line 1"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_cannot_serve_is_named_with_its_cause(name, text, message, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(pgmm.InputError, match=message):
        read_labels(tmp_path / name.partition("/")[0])


def test_a_label_fits_one_photo_or_is_named():
    photos = ["cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg", "dogs/2.png", "e\u0301.jpg", "dogs/3.jpg"]
    keys = [
        "dogs\\1.jpg",
        "2.png",
        "/moved/\u00e9.jpg",
        "1.jpg",
        "2",
        "gone.jpg",
        "foxes/3.jpg",
        "owls/3.jpg",
    ]
    with pytest.warns(pgmm.PgmmWarning) as said:
        found = match_labels([Label(key, key) for key in keys], photos)
    assert {n: [each.key for each in own] for n, own in found.items()} == {
        1: keys[:1],
        3: keys[1:2],
        4: keys[2:3],
    }
    assert [str(each.message).partition(": ")[2] for each in said] == [
        "gone.jpg; foxes/3.jpg; owls/3.jpg",
        "1.jpg; 2",
    ]
    with pytest.raises(pgmm.InputError, match=r"no label fits.*gone\.jpg"):
        match_labels([Label("gone.jpg", "a")], photos)


def test_yolo_labels_stay_with_their_split_and_pass_over_key_points(tmp_path):
    for name in "images/train/1.jpg", "images/val/1.jpg", "labels/train/1.txt":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("0 .5 .5 .2 .2 .45 .45 2")
    (tmp_path / "data.yaml").write_text("names: [a]\nkpt_shape: [1, 3]")
    labels = read_labels(tmp_path / "labels/train")
    assert labels[1].box == pytest.approx((0.4, 0.4, 0.6, 0.6))
    assert [
        *match_labels(labels, [str(tmp_path / f"images/{s}/1.jpg") for s in ("val", "train")])
    ] == [1]
    with pytest.raises(pgmm.InputError, match="no label fits"):
        match_labels(labels, [str(tmp_path / "images/val/1.jpg")])


def test_names_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(pgmm.PgmmWarning, match="'Dog' and 'dog'"):
        read_labels({"a": "dog", "b": "cat", "c": "Dog"})


def test_a_box_outside_its_photo_is_named_and_cut_or_left_out():
    boxes = (-1, 0, 50, 101), (50, 50, 150, 80), (120, 0, 130, 9), (9, 9, 5, 20)
    with pytest.warns(pgmm.PgmmWarning) as said:
        [own] = placed([([Label("a.jpg", "x", box) for box in boxes], (100, 100))])
    assert [each.box for each in own] == [(0, 0, 50, 100), (50, 50, 100, 80)]
    assert "(120, 0, 130, 9) in a.jpg" in str(said[0].message) and str(said[1].message).startswith(
        "1 boxes"
    )


def found(category, chance, box):
    return pgmm.DetectedObject(category, 0, 0.0, chance, box, pgmm.Pose(0, 0, 1, 0), [])


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_the_area_under_the_best_precision_from_each_recall_on(seed):
    random = np.random.default_rng(seed)
    hits, chances, box = random.random(30) < 0.6, random.random(30), (0, 0, 10, 10)
    ours = [
        [found(0, p, box if hit else (0, 0, 10, 4.9))] for p, hit in zip(chances, hits, strict=True)
    ]
    ranked = hits[np.argsort(-chances)]
    best = [max(ranked[: k + 1].mean() for k in range(n, 30)) for n in np.flatnonzero(ranked)]
    score = ap50(ours, [[Label("", "a", box)]] * 30)
    assert score == pytest.approx(sum(best) / 30)
    assert score >= average_precision_score(hits, chances) * hits.mean() - 1e-12


def test_names_bind_and_second_boxes_cost_but_difficult_ones_do_not():
    first, second, hard = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)
    truth = [
        [Label("", "cat", first), Label("", "dog", second), Label("", "dog", hard, difficult=True)]
    ]
    ours = [
        [found(1, 0.95, hard), found(0, 0.9, first), found(0, 0.8, first), found(1, 0.7, second)]
    ]
    assert ap50(ours, truth) == pytest.approx((1 + 2 / 3) / 2)
    assert class_ap50(ours, truth, ["category 0", "category 1"]) == {"cat": 1, "dog": 1}
    assert class_ap50(ours, truth, ["Dog", "category 1"]) == {"cat": 0, "dog": 0}
