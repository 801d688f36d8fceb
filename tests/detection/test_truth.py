"""Average precision, against its definition, scikit-learn and COCO's own evaluation."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import average_precision_score

import pgmm
from pgmm import Label
from pgmm.detection.truth import average_precision, class_figures


def class_ap50(*given):
    return {name: own["ap50"] for name, own in class_figures(*given).items()}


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
    score = average_precision(ours, [[Label("", "a", box)]] * 30)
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
    assert average_precision(ours, truth) == pytest.approx((1 + 2 / 3) / 2)
    assert class_ap50(ours, truth, ["category 0", "category 1"]) == {"cat": 1, "dog": 1}
    assert class_ap50(ours, truth, ["Dog", "category 1"]) == {"cat": 0, "dog": 0}


@pytest.mark.parametrize("names", [["racoon", "category 1"], ["racoon"]])
def test_a_class_that_no_category_is_named_for_is_pointed_out(names):
    box = 0, 0, 10, 10
    with pytest.warns(pgmm.PgmmWarning, match=r"named for the classes \['raccoon'\]"):
        scores = class_ap50([[found(0, 0.9, box)]], [[Label("", "raccoon", box)]], names)
    assert scores == {"raccoon": 0}


@pytest.mark.parametrize("seed", range(5))
def test_a_detection_within_a_crowd_is_passed_over_as_by_cocoeval(seed):
    random, crowd = np.random.default_rng(seed), (100, 0, 200, 100)
    singles = [(20 * n, 0, 20 * n + 15, 15) for n in range(4)]
    others = [(x, y, x + 20, y + 20) for x, y in random.uniform((70, 30), (150, 70), (8, 2))]
    ours = [found(0, random.random(), box) for box in [*singles, *others]]
    truth = [*(Label("", "a", box) for box in singles), Label("", "a", crowd, crowd=True)]

    def annotation(number, box, **more):
        sides = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
        return {"id": number, "image_id": 1, "category_id": 1, "bbox": sides, "area": 1} | more

    (reference := COCO()).dataset = {
        "info": {},
        "images": [{"id": 1}],
        "categories": [{"id": 1}],
        "annotations": [annotation(n, e.box, iscrowd=e.crowd) for n, e in enumerate(truth, 1)],
    }
    reference.createIndex()
    results = [annotation(n, each.box, score=each.probability) for n, each in enumerate(ours, 1)]
    judge = COCOeval(reference, reference.loadRes(results), "bbox")
    judge.params.recThrs = np.arange(1, 5) / 4  # the recalls that four objects have
    judge.evaluate(), judge.accumulate()
    assert average_precision([ours], [truth]) == pytest.approx(
        judge.eval["precision"][0, :, 0, 0, -1].mean()
    )


def test_each_class_has_its_precision_recall_and_confusions_at_one_half():
    boxes = [(20 * n, 0, 20 * n + 10, 10) for n in range(5)]
    truth = [[Label("", name, box) for name, box in zip("aaab", boxes, strict=False)]]
    loose = (0, 0, 10, 16)
    ours = [[found(0, 0.9, loose), found(1, 0.8, boxes[1]), found(1, 0.6, boxes[3])]]
    ours[0] += [found(0, 0.7, boxes[4]), found(0, 0.4, boxes[2])]
    first, second = class_figures(ours, truth, ["a", "b"]).values()
    assert (first["objects"], first["precision"], first["confusions"]) == (3, 0.5, {"b": 1})
    assert (first["recall"], first["mean_probability"]) == pytest.approx((1 / 3, 0.8))
    assert (second["precision"], second["recall"], second["confusions"]) == (0.5, 1, {})
    assert average_precision(ours, truth, 0.75) == pytest.approx(3 * 0.6 / 4)
    assert average_precision(ours, truth) == pytest.approx((2 + 2 * 0.8) / 4)
