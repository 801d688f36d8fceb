"""What detection reports: mirrored, small and several objects, whole boxes, and COCO files."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from skimage import data
from synthetic import plain_background, random_features
from typer.testing import CliRunner

import pgmm
from pgmm.cli.main import app
from pgmm.demo import Composer
from pgmm.detection.evaluation import intersection_over_union
from pgmm.features import Features, KadirBradySift
from pgmm.features.extractors.descriptor import describe
from pgmm.grammar import outlines
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.outlines import region_corners
from pgmm.inference.grammar.pursuit.alignment import Alignment
from pgmm.models import NodeFactor
from pgmm.models.grammar.template import Template


@pytest.fixture(scope="module")
def model(demo):
    return pgmm.load(demo.model)


@pytest.fixture(scope="module")
def scenes():
    composer = Composer(5)
    return [composer.scene(True) for _ in range(2)], composer.scene(False)


@pytest.mark.parametrize("oriented", [False, True])
def test_mirrored_descriptors_are_those_of_the_flipped_photo(oriented):
    grey, rng = data.camera()[:257, 100:357].copy(), np.random.default_rng(0)
    position, reach = rng.integers(60, 200, (30, 2)) + 0.5, np.full(30, 14.0)
    angle = rng.uniform(-3, 3, 30) * oriented
    plain = describe(grey, position, reach, angle)
    flipped = grey[:, ::-1].copy(), position * (-1, 1) + (257, 0)
    expected = describe(*flipped, reach, (np.pi - angle) * oriented).astype(float)
    assert abs(KadirBradySift(oriented=oriented).mirrored(plain) - expected).mean() < 1
    assert abs(plain - expected).mean() > 10


def test_a_mirrored_object_has_the_mirrored_parse(model, scenes):
    for scene in scenes[0]:
        [plain], [flipped] = (
            r.objects for r in model.detect([scene.pixels, scene.pixels[:, ::-1]])
        )
        width, (x0, y0, x1, y1) = scene.pixels.shape[1], plain.box
        assert flipped.pose.mirrored and not plain.pose.mirrored
        assert intersection_over_union(flipped.box, (width - x1, y0, width - x0, y1)) > 0.8
        assert (flipped.pose.x, flipped.pose.y) == pytest.approx(
            (width - plain.pose.x, plain.pose.y), abs=6
        )
        assert abs((flipped.pose.angle + plain.pose.angle + 180) % 360 - 180) < 10


@pytest.mark.parametrize("node", [0, 1, 2])
def test_one_stray_part_does_not_stretch_the_box_to_itself(model, scenes, node):
    detector, photo = model._fitted.detector, model._fitted.extractor(scenes[0][0].pixels)
    [found] = model.detect(photo)[0].objects
    matched = torch.full((len(model.grammar_.templates[found.aspect]),), -1)
    for part in found.parts:
        matched[part.node] = int(np.hypot(*(photo.position - (part.x, part.y)).T).argmin())
    farthest = int(np.hypot(*(photo.position - (found.pose.x, found.pose.y)).T).argmax())
    matched[found.parts[node].node] = farthest
    parse = photo, model.scenes([photo]), found.aspect
    box = detector._box(*parse, detector.locate(*parse, matched, False))
    assert (photo.position[farthest] != photo.position[farthest].clip(box[:2], box[2:])).any()


def test_without_an_ownership_layer_further_objects_have_a_threshold_and_masks_are_refused(
    model, scenes
):
    photo = np.hstack([scene.pixels for scene in scenes[0]])
    [both], [one] = (model.detect(photo, min_further=least) for least in (0.5, 1))
    assert len(both.objects) == 2 and one.objects == both.objects[:1]
    with pytest.raises(pgmm.InputError, match=r"no masks.*dinov2"):
        model.detect(photo, masks=True)


def test_two_small_objects_in_a_large_photo_are_both_found(model, scenes):
    (first, second), empty = scenes
    photo = np.block([[[first.pixels], [empty.pixels]], [[empty.pixels], [second.pixels]]])
    shift = np.tile(first.pixels.shape[1::-1], 2)
    [record] = model.detect(photo)
    found = sorted(each.box for each in record.objects)
    assert len(found) == 2 and record.objects[0].probability >= record.objects[1].probability
    assert min(map(intersection_over_union, found, [first.box, tuple(second.box + shift)])) > 0.5
    assert model.detect(photo, max_objects=1)[0].objects == record.objects[:1]
    assert model.detect(empty.pixels)[0].objects == []


def test_a_users_factor_turns_the_other_views_off_unless_they_are_asked_for():
    looks = np.random.default_rng(0).integers(0, 90, (3, 128))
    sketch = pgmm.Sketch([[pgmm.Node(4 * n, n % 2, 0.5, own) for n, own in enumerate(looks)]])
    left = {"left": NodeFactor(lambda part: -part.x)}

    def views(**arguments):
        config = Configuration.of(pgmm.GrammarModel(start=sketch, **arguments).get_params(False))
        return config.mirror, config.zoom

    assert views() == (True, True) and views(factors=left) == (False, False)
    assert views(factors=left, mirror=True) == (True, False)


def test_an_outline_takes_in_what_recurs_beyond_the_nodes_and_no_clutter():
    rng, template, photos = np.random.default_rng(0), Template.ring(3), []
    template = replace(template, log_size=template.log_size + 1.5)
    x, y = np.meshgrid(np.arange(-1.2, 3.3, 0.3), np.arange(-1.2, 1.3, 0.3))
    places = np.concatenate([template.position, (x + 1j * y).ravel()])
    for _ in range(30):
        clutter = random_features(rng, 300, 8)
        seen = complex(*rng.uniform((70, 40), (110, 60))) + rng.uniform(10, 14) * places
        own = 1 + 0.5 * rng.normal(size=(len(seen), 8))
        position = np.vstack([np.column_stack([seen.real, seen.imag]), clutter.position])
        ones, looks = np.ones(len(position)), np.vstack([own, clutter.descriptor])
        photos.append(Features(position, 4 * ones, 0 * ones, looks, clutter.frame, clutter.size))
    batch = plain_background(8).encode(photos)
    aligned = Alignment.of(
        template, batch, torch.arange(3).expand(30, 3), torch.ones(30) > 0, False
    )
    box = outlines.box_of(outlines.learn_outline(template, aligned, batch), 0j, 1 + 0j)
    assert box == pytest.approx([-1.3, -1.3, 3.3, 1.3], abs=0.35)


@given(st.floats(-3.1, 3.1), st.integers(0, 99))
def test_a_turned_outlines_box_is_that_of_its_turned_discs(angle, seed):
    rng = np.random.default_rng(seed)
    template = replace(Template.ring(6), position=torch.tensor(rng.normal(size=(6, 2)) @ (1, 1j)))
    turn = 3 * np.exp(1j * angle)
    points = torch.view_as_real(5 + 7j + turn * template.position).numpy()
    expected = np.concatenate([points.min(0) - 0.3, points.max(0) + 0.3])
    found = outlines.box_of(outlines.of_nodes(template), 5 + 7j, turn)
    assert found == pytest.approx(expected, abs=0.1 * np.ptp(points, axis=0).max())


def test_a_silhouette_finds_this_photos_own_extent_and_no_other_objects():
    rng, (x, y) = np.random.default_rng(0), np.mgrid[-9:10, -9:10].reshape(2, -1).astype(float)

    def photo(mask):
        looks, ones = rng.normal(size=(len(x), 4)) * 0.5 + 3 * mask[:, None], np.ones(len(x))
        return Features(
            np.column_stack([x, y]), ones, 0 * ones, looks, (-0.5, -0.5, 0.5, 0.5), (1, 1)
        )

    outline, weights = np.full(outlines.DIRECTIONS, 4.0), np.array([1, 1, 1, 1, -6])
    new = photo(((x >= -2) & (x <= 5) & (abs(y) <= 1)) | ((abs(x) <= 1) & (y == 4)))
    reach, middle = outlines.relative_reach(outline, x + 1j * y), np.array([len(x) // 2])
    corners = region_corners(weights, new, new.descriptor, reach, middle)
    # The tokens span (-2.5, -1.5) to (5.5, 1.5). Real photos lose the patches that lie across the
    # object's edge, so the box is 0.8 of a patch wider on each side.
    assert corners.ravel() == pytest.approx([-3.3, -2.3, 6.3, 2.3])


@given(st.floats(150, 2000), st.floats(-300, 0))
def test_the_threshold_lies_well_inside_a_wide_gap(gap, level):
    rng = np.random.default_rng(0)
    curve = Calibration.fit(level + gap + rng.normal(0, 15, 60), level + rng.normal(0, 15, 150))
    low, harder_background, high = curve(level + gap * np.array([0, 0.3, 1]))
    assert low < 0.05 and harder_background < 0.3 and high > 0.95


def test_pycocotools_loads_the_coco_file(demo, scenes, tmp_path):
    for name, scene in ("a.png", scenes[0][0]), ("c.png", scenes[1]):
        cv2.imwrite(str(tmp_path / name), scene.pixels[..., ::-1])
    (tmp_path / "b.png").write_text("no photo")
    command = ["detect", str(demo.model), str(tmp_path), "--coco"]
    result = CliRunner().invoke(app, [*command, str(tmp_path / "found.json")])
    x0, y0, x1, y1 = json.loads(result.stdout.splitlines()[0])["objects"][0]["box"]
    coco = COCO(tmp_path / "found.json")
    assert [image["file_name"][-5:] for image in coco.loadImgs([1, 3])] == ["a.png", "c.png"]
    [found] = coco.loadAnns(coco.getAnnIds())
    assert (found["image_id"], found["bbox"]) == (1, [x0, y0, x1 - x0, y1 - y0])
    assert coco.getCatIds() == [found["category_id"]] and coco.loadRes([found]).getAnnIds()
    assert CliRunner().invoke(app, [*command, str(tmp_path / "a.png")]).exit_code == 2
