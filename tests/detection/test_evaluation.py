"""The figures, and the table of true boxes."""

import pytest
from label_files import photo

from pgmm import DetectedObject, Detection, InputError, Part, Pose
from pgmm.detection.evaluation import classification, one_box_each, placement

CLEAN = "category,image,x0,y0,x1,y1\ncats,a.jpg,1,2,30,40\ndogs,a.jpg,5,6,70.5,8\n"


@pytest.mark.parametrize(
    ("positives", "negatives", "accuracy"),
    [
        ([5, 6], [1, 2], 1),
        ([1, 2], [5, 6], 0),
        ([3, 3], [3], 0.5),
        ([0, 5, 6, 7], [1, 2, 3, 9], 0.75),
    ],
)
def test_equal_error_accuracy(positives, negatives, accuracy):
    groups = ([Detection("", score=score) for score in group] for group in (positives, negatives))
    assert classification(*groups)["equal_error_accuracy"] == pytest.approx(accuracy)


def test_localisation_and_corloc():
    parts = [Part(0, 5, 5, 1), Part(1, 9, 1, 1), Part(2, 5, 11, 1), Part(3, 1, 1, 1)]
    found = Detection(
        "", objects=[DetectedObject(0, 0, 1, 1, (0, 0, 10, 12), Pose(0, 0, 1, 0), parts)]
    )
    pairs = [(found, (0, 0, 10, 10)), (found, (0, 0, 4, 12)), (Detection(""), (0, 0, 10, 10))]
    expected = {"boxes": 3, "localisation": (0.75 + 0.25) / 3, "corloc": 1 / 3}
    assert placement(pairs) == pytest.approx(expected)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        ("Boxes\n\n" + CLEAN.replace("image,x0", " Image ,X0") + ",,,,,\n").encode(),
        CLEAN.replace("category,", "").replace("s,a", "s\\a").encode(),
    ],
)
def test_boxes_are_matched_by_folder_and_name_however_the_table_was_saved(tmp_path, content):
    (tmp_path / "boxes.csv").write_bytes(content)
    photos = [photo(tmp_path / "photos" / kind / "a.jpg") for kind in ("cats", "dogs", "birds")]
    assert one_box_each(tmp_path / "boxes.csv", photos) == {0: (1, 2, 30, 40), 1: (5, 6, 70.5, 8)}
    assert one_box_each(tmp_path / "boxes.csv", photos[1:]) == {0: (5, 6, 70.5, 8)}


@pytest.mark.parametrize("forms", [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9")])
def test_accents_match_however_they_are_composed(tmp_path, forms):
    (tmp_path / "boxes.csv").write_bytes(CLEAN.replace("cats", forms[0]).encode())
    found = one_box_each(tmp_path / "boxes.csv", photo(tmp_path / forms[1] / "a.jpg"))
    assert found == {0: (1, 2, 30, 40)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (CLEAN.replace("30", "wide"), "line 2"),
        (CLEAN.replace("30", "nan"), "line 2"),
        (CLEAN.replace("70.5", "70,5"), "line 3"),
        (CLEAN.replace(",40", ""), "line 2"),
        (CLEAN.replace("dogs", "cats"), "a second box for .*a.jpg"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "boxes.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        one_box_each(tmp_path / "boxes.csv", photo(tmp_path / "cats" / "a.jpg"))
