"""The detector, the descriptors, the working image and the cache."""

import math
import os
import sys
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from skimage import data
from sklearn.decomposition import PCA

from pgmm import InputError, PgmmWarning
from pgmm.features import Features, KadirBradySift, cached, extract
from pgmm.features.extractors.descriptor import describe, turned_histograms, upright_histograms
from pgmm.features.extractors.orientation import dominant_orientations
from pgmm.features.extractors.saliency import STRIDE, disc_statistics, salient_regions
from pgmm.features.images.files import find_photos
from pgmm.features.images.frames import tilted_image
from pgmm.features.pca import Basis

PHOTO = np.ascontiguousarray(data.astronaut()[:300, 60:360])


def encoded(pixels, suffix=".png"):
    return cv2.imencode(suffix, pixels)[1].tobytes()


@given(height=st.integers(1, 20), width=st.integers(1, 20), seed=st.integers(0, 99))
def test_disc_statistics_equal_histograms_counted_directly(height, width, seed):
    levels = np.random.default_rng(seed).integers(0, 16, (height, width))
    radii = np.array([2.0, 3.3, 5.0])
    found, change = disc_statistics((levels * 17).astype(np.uint8), radii)
    padded = np.pad(levels, 5, mode="symmetric")
    y, x = np.indices(padded.shape) - 5
    for row, column in np.ndindex(found.shape[:2]):
        distance = np.hypot(y - row * STRIDE, x - column * STRIDE)
        counts = np.array([np.bincount(padded[distance <= r], minlength=16) for r in radii])
        shares = counts / counts.sum(1, keepdims=True)
        np.testing.assert_allclose(found[row, column], entropy(shares, axis=1), atol=1e-4)
        moved = np.abs(np.diff(shares, axis=0)).sum(1)
        np.testing.assert_allclose(change[row, column, 1:], moved, atol=1e-4)


@pytest.mark.parametrize("size", [6, 10, 17])
def test_the_most_salient_region_is_a_blob_at_the_scale_of_its_greatest_entropy(size):
    grey = cv2.circle(np.zeros((120, 160), np.uint8), (70, 50), size, 255, -1)
    position, radius = salient_regions(grey, count=5, min_radius=5, max_radius=32, overlap=0.5)
    assert np.hypot(*(position[0] - (70.5, 50.5))) <= 0.35 * size + 1
    assert radius[0] == pytest.approx(size * math.sqrt(2), rel=0.12)  # half black, half white


@pytest.mark.parametrize("degrees", [-170, -60, 0, 37, 100])
def test_orientation_follows_the_gradient(degrees):
    y, x = np.indices((100, 100)) - 50
    angle = math.radians(degrees)
    grey = (128 + 1.7 * (x * math.cos(angle) + y * math.sin(angle))).astype(np.uint8)
    found = dominant_orientations(grey, np.array([[50.0, 50.0]] * 2), np.array([10.0, 25.0]))
    assert np.abs(np.angle(np.exp(1j * (found - angle)))).max() < 0.1


@pytest.mark.parametrize("change", ["enlarged", "padded", "turned"])
def test_features_follow_the_photo(change):
    extractor = KadirBradySift(oriented=True)
    before = extractor(PHOTO)
    expected, zoom, turn = before.position, 1, 0
    if change == "enlarged":
        photo, expected, zoom = cv2.resize(PHOTO, None, fx=4, fy=4), 4 * expected, 4
    elif change == "padded":
        photo = np.pad(PHOTO, ((40, 90), (25, 0), (0, 0)), constant_values=255)
        expected = expected + np.array([25, 40])
    else:
        photo, turn = cv2.rotate(PHOTO, cv2.ROTATE_90_CLOCKWISE), math.pi / 2
        expected = np.column_stack([300 - expected[:, 1], expected[:, 0]])
    after = extractor(photo)
    assert after.size == photo.shape[1::-1]
    match = cdist(before.descriptor, after.descriptor).argmin(1)
    agrees = (
        (np.hypot(*(after.position[match] - expected).T) < 0.3 * zoom * before.radius)
        & (np.abs(np.log(after.radius[match] / before.radius / zoom)) < 0.2)
        & (np.cos(after.angle[match] - before.angle - turn) > 0.95)
    )
    assert agrees.mean() > 0.55


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 4000), (3000, 2), (9, 9)])
@pytest.mark.parametrize("oriented", [False, True])
def test_any_size_of_photo_gives_features_inside_it(shape, oriented):
    noise = np.random.default_rng(0).integers(0, 255, (*shape, 3), dtype=np.uint8)
    position = KadirBradySift(oriented=oriented)(noise).position
    assert ((position >= 0) & (position <= shape[::-1])).all()


def test_the_border_is_neither_detected_nor_described():
    features = KadirBradySift()(PHOTO)
    room = np.minimum(features.position, 300 - features.position).min(1)
    # A disc on the grid of radii fits. Refining it adds at most half a step, of four an octave.
    assert (room >= 2 ** (-1 / 8) * features.radius).all()
    stripes = np.repeat(np.random.default_rng(0).integers(0, 255, 20), 8)[:, None].repeat(200, 1)
    places = np.array([[10.0, 80], [100, 80], [190, 80]])
    looks = describe(stripes.astype(np.uint8), places, np.full(3, 24.0), np.zeros(3)).astype(int)
    assert cdist(looks, looks).max() < 0.04 * np.linalg.norm(looks[1])  # each is rounded to bytes


@given(st.integers(20, 120), st.integers(20, 120), st.integers(0, 99))
def test_upright_histograms_equal_opencvs(height, width, seed):
    rng = np.random.default_rng(seed)
    grey = np.ascontiguousarray(data.camera()[100 + seed :, 200:][:height, :width])
    centres, level = rng.uniform(0, (width - 1, height - 1), (40, 2)), rng.integers(0, 8, 40)
    windows = grey, centres, 3.2 * 2 ** (level / 3) * rng.uniform(0.9, 1.1, 40), level
    gaps = np.abs(upright_histograms(*windows) - turned_histograms(*windows, np.zeros(40)))
    assert gaps.max() <= 1 and gaps.mean() < 0.01  # both are rounded to bytes


@pytest.mark.parametrize("padding", [0, 255])
@pytest.mark.parametrize("degrees", [8, 45, -117])
def test_a_tilted_picture_has_its_own_features_and_none_on_its_padding(degrees, padding):
    extractor, matrix = (
        KadirBradySift(oriented=True),
        cv2.getRotationMatrix2D((150, 150), degrees, 1),
    )
    matrix[:, 2] += 100
    photo = np.clip(PHOTO, 20, 235)
    before = extractor(photo)
    after = extractor(cv2.warpAffine(photo, matrix, (500, 500), borderValue=(padding,) * 3))
    back = cv2.transform(after.position[None], cv2.invertAffineTransform(matrix))[0]
    assert (np.minimum(back, 300 - back).min(1) > 0.85 * after.radius).all()
    assert after.unit == pytest.approx(before.unit, rel=0.02)
    match = cdist(after.descriptor, before.descriptor).argmin(1)
    assert (np.hypot(*(back - before.position[match]).T) < 0.3 * after.radius).mean() > 0.45


def test_a_plain_photo_and_an_object_on_a_plain_ground_are_not_tilted_pictures():
    ground = np.full((200, 300, 3), 255, np.uint8)
    disc = cv2.ellipse(ground.copy(), ((150, 100), (200, 120), 30), (0, 0, 0), -1)
    stick = cv2.line(ground.copy(), (50, 30), (250, 170), (0, 0, 0), 12)
    assert not any(tilted_image(photo, 60_000) for photo in (PHOTO, ground, disc, stick))


@pytest.mark.parametrize("level", [0, 3, 127, 252])
@pytest.mark.parametrize("noise", [0, 2])
def test_a_blank_photo_has_no_features(level, noise):
    pixels = level + np.random.default_rng(0).integers(0, noise + 1, (200, 300, 3))
    assert len(KadirBradySift()(pixels.astype(np.uint8))) == 0


def test_the_basis_spans_the_principal_subspace():
    values = np.random.default_rng(0).normal(size=(200, 6)) * np.arange(1, 7) + 5
    basis, peer = Basis.fit(values, 3), PCA(3).fit(values)
    restored = peer.inverse_transform(peer.transform(values))
    np.testing.assert_allclose(basis.restore(basis.project(values)), restored)


@dataclass
class Counting:
    """An extractor that counts its calls."""

    count: int = 20
    oriented: bool = False
    calls: list = field(default_factory=list)

    @property
    def settings(self):
        return {"count": self.count}

    def __call__(self, photo):
        self.calls.append(photo.shape)
        return KadirBradySift(count=self.count)(photo)


def test_the_cache_is_keyed_by_content_and_settings_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(cached, "cache_folder", lambda: tmp_path / "cache")
    first, second, extractor = tmp_path / "a.png", tmp_path / "b.png", Counting()
    for path in (first, second):
        path.write_bytes(encoded(PHOTO))
    [fresh], [again] = extract(first, extractor), extract(second, extractor)
    assert len(extractor.calls) == 1
    np.testing.assert_equal(vars(fresh.features), vars(again.features))

    assert len(next(extract(first, replace(extractor, count=10))).features) == 10
    first.write_bytes(encoded(PHOTO[::-1]))
    next(extract(first, extractor))
    assert len(extractor.calls) == 3
    for entry in (tmp_path / "cache").rglob("*.val"):
        entry.write_bytes(entry.read_bytes()[:100])
    np.testing.assert_equal(vars(next(extract(second, extractor)).features), vars(fresh.features))

    monkeypatch.setattr(cached, "cache_folder", lambda: first)  # not a folder
    assert len(next(extract(second, extractor)).features) == 20


@pytest.mark.parametrize(
    "content",
    [b"", b"text", encoded(PHOTO, ".jpg")[:3000], encoded(PHOTO)[:3000]],
    ids=["empty", "text", "half a JPEG", "half a PNG"],
)
def test_an_unreadable_photo_is_named_and_the_rest_are_read(tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    (tmp_path / "b.PNG").write_bytes(encoded(PHOTO))
    with pytest.warns(PgmmWarning, match=r"skipped .*a\.jpg"):
        bad, good = extract(tmp_path, KadirBradySift())
    assert bad.features is None and bad.error and len(good.features) > 100


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, and names that are not UTF-8")
def test_folders_are_searched_recursively_once(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    odd = os.fsdecode(b"sub/caf\xe9.png")
    for name in ("z.png", odd, "._z.png", "notes.txt"):
        (tmp_path / name).write_bytes(encoded(PHOTO))
    assert find_photos([tmp_path]) == [str(tmp_path / odd), str(tmp_path / "z.png")]
    assert all(len(item.features) for item in extract(tmp_path, KadirBradySift()))


def test_arrays_of_any_depth_give_the_same_features():
    grey = cv2.normalize(PHOTO[..., 1], None, 0, 255, cv2.NORM_MINMAX)
    forms = [grey, grey / 255, grey.astype(np.uint16) * 257, np.dstack([grey] * 3 + [grey | 255])]
    first, *others = (item.features.descriptor for item in extract(forms, KadirBradySift()))
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    "fault",
    [
        {"radius": np.zeros(2)},
        {"angle": np.full(2, np.nan)},
        {"radius": np.ones(3)},
        {"frame": (0, 0, 0, 1)},
    ],
)
def test_impossible_features_are_refused(fault):
    sound = Features(np.ones((2, 2)), np.ones(2), np.ones(2), np.ones((2, 4)), (0, 0, 1, 1), (1, 1))
    with pytest.raises(InputError):
        replace(sound, **fault)
