"""Segmentation, on pictures with known regions."""

import cv2
import numpy as np
import pytest
from scipy.stats import entropy
from skimage import data
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import pgmm
from pgmm.cli.main import app
from pgmm.features.tables.textures import Textures
from pgmm.segmentation.joining import CLASS_COST, join_regions, seamlessness


def agreement(truth, labels):
    return adjusted_rand_score(truth.ravel(), labels.ravel())


def test_textures_of_one_mean_and_variance_are_told_apart_and_counted():
    row, column = np.indices((240, 300))
    truth = np.where(row + column < 200, 0, np.where(column > 190, 1, 2))
    sources = [each[:240, :300] / 1 for each in (data.brick(), data.grass(), data.gravel())]
    picture = np.choose(truth, [128 + 30 * (s - s.mean()) / s.std() for s in sources])
    found = pgmm.segment(picture.clip(0, 255).astype(np.uint8))
    assert agreement(truth, found.labels) > 0.85 and min(found.curve, key=found.curve.get) == 3
    assert found.shares == sorted(found.shares, reverse=True)


def test_stripes_are_told_apart_by_direction_alone():
    row, column = np.indices((120, 160))
    picture = 0.5 + 0.4 * np.sin(np.where(column < 70, row, column))
    assert agreement(column < 70, pgmm.segment(picture, 2).labels) > 0.85


@pytest.mark.parametrize("side", [96, 256])
@pytest.mark.parametrize(
    "tiles", [[[0, 255]], [[(200, 0, 0), (0, 160, 0)], [(0, 0, 200), (250,) * 3]]]
)
def test_a_sharp_border_is_not_a_class(side, tiles):
    tiles = np.array(tiles, np.uint8)
    found = pgmm.segment(cv2.resize(tiles, (side, side), interpolation=cv2.INTER_NEAREST))
    count = tiles.shape[0] * tiles.shape[1]
    # Sites lie on a grid, so a border may be placed a site to one side.
    assert found.shares == pytest.approx([1 / count] * count, abs=0.02)


def noisy(colours):
    noise = np.random.default_rng(0).normal(0, 5, colours.shape)
    return Textures.of((colours + noise).clip(0, 255).astype(np.uint8))


def test_a_class_that_spans_two_things_is_parted_and_one_thing_in_two_classes_is_joined():
    stripes = np.array([[(200, 60, 60), (60, 160, 60), (60, 160, 60), (60, 60, 200)]])
    textures = noisy(stripes.repeat(96, 0).repeat(32, 1))
    stripe = np.indices(textures.counts.shape[:2])[1] // 16
    _, joined = join_regions(textures, stripe % 3)[3]
    assert agreement(np.array([0, 1, 1, 2])[stripe], joined) == 1


def test_a_border_is_cheapest_along_an_edge_in_either_direction():
    picture = np.where(np.indices((40, 60, 3))[1] < 24, (200, 60, 60), (60, 60, 200))
    for turned in False, True:
        weights = seamlessness(noisy(picture.swapaxes(0, 1) if turned else picture)).toarray()
        site = np.arange(600).reshape(30, 20).T if turned else np.arange(600).reshape(20, 30)
        across = weights[site[:, :-1], site[:, 1:]]
        assert (across.argmin(1) == 11).all() and across[:, 11].max() < np.median(across) / 10
        assert (weights == weights.T).all() and (weights > 0).sum() == 2 * (20 * 29 + 19 * 30)


@pytest.mark.parametrize("block", [1, 5])  # the first has more regions than are kept apart
def test_the_curve_is_the_cost_of_each_levels_own_labels(block):
    random = np.random.default_rng(block)
    textures = noisy(random.integers(256, size=(4, 5, 3)).repeat(15, 0).repeat(12, 1))
    labels = random.integers(4, size=(30 // block,) * 2).repeat(block, 0).repeat(block, 1)
    levels, weights = join_regions(textures, labels), seamlessness(textures).toarray()
    assert [*levels] == [1, 2, 3, 4]
    charges = []
    for classes, (cost, joined) in levels.items():
        assert {*joined} == {*range(classes)}
        sums = np.eye(classes)[joined].T @ textures.counts.reshape(900, -1) / 900
        misfit = sums.sum(1) @ entropy(sums, axis=1)
        border = weights[joined[:, None] != joined].sum()
        charges.append((cost - misfit - CLASS_COST * classes, border))
    paid, borders = np.transpose(charges)
    assert paid[-1] > 0 and paid == pytest.approx(borders * paid[-1] / borders[-1], abs=1e-4)


def test_the_command_writes_one_channel_at_the_photos_size(tmp_path):
    row, column = np.indices((260, 1300))
    truth = np.hypot(row - 120, column - 900) < 100
    noise = np.random.default_rng(0).normal(0, 6, (*truth.shape, 3))
    photo = np.where(truth[..., None], (60, 130, 60), (70, 80, 190)) + noise
    cv2.imwrite(str(tmp_path / "photo.png"), photo.astype(np.uint8))
    paths = [str(tmp_path / name) for name in ("photo.png", "labels.png", "drawn.jpg")]
    result = CliRunner().invoke(app, ["segment", paths[0], "-o", paths[1], "--draw", paths[2]])
    labels = cv2.imread(paths[1], cv2.IMREAD_UNCHANGED)
    assert labels.shape == truth.shape and agreement(truth, labels) > 0.85
    assert cv2.imread(paths[2]).shape == photo.shape and "<- chosen" in result.stdout
    for arguments, cause in [
        ([paths[0], "-o", paths[0]], "also an input"),
        ([paths[0], "-o", paths[2]], "end it in .png"),
        ([paths[0], "-o", paths[1], "--draw", paths[1]], "also an input"),
        ([paths[0], "-o", paths[1], "-k", "500"], "from 1 to 64"),
        ([__file__, "-o", paths[1]], "test_segmentation.py: damaged"),
    ]:
        result = CliRunner().invoke(app, ["segment", *arguments], catch_exceptions=False)
        assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (3, 2), (40, 40)])
def test_a_blank_or_tiny_picture_is_one_class(shape):
    with pytest.warns(pgmm.PgmmWarning, match="only 1 of the 2"):
        labels = pgmm.segment(np.full(shape, 90, np.uint8), 2).labels
    assert labels.shape == shape and not labels.any()
