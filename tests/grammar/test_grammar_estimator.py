"""``GrammarModel`` on sampled features, where learning takes a moment."""

import json
import math
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learnt import fit, fitted, photos, records
from paths import DATA
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from synthetic import random_features

import pgmm
from pgmm import GrammarModel, InputError, PgmmWarning
from pgmm.features import Features, KadirBradySift
from pgmm.grammar.calibration import Calibration
from pgmm.inference import Pursuit
from pgmm.io import storage
from pgmm.models import ConditionalGeometry, PairFactor, TripletFactor, TripletVectorGeometry


@pytest.mark.parametrize("pose", ["upright", "any"])
def test_objects_are_found_and_few_backgrounds_are_flagged(pose):
    model, objects, empty = fitted(pose), photos(pose, 100, 1, 3), photos(pose, 200, 0, 4)
    assert (model.predict(objects) == 0).mean() > 0.93
    assert (model.predict(empty) == 0).mean() <= 0.1
    assert set(model.predict(empty)) <= {0, -1}
    assert model.score(objects) > 10 > 0 > model.score(empty)
    np.testing.assert_allclose(model.predict_proba(empty).sum(1), 1)


@pytest.mark.parametrize("pose", ["upright", "any"])
@given(
    shift=st.complex_numbers(max_magnitude=1e4),
    zoom=st.floats(0.01, 100),
    angle=st.floats(-3, 3),
)
def test_scores_are_invariant_and_poses_follow(pose, shift, zoom, angle):
    angle *= pose == "any"
    [photo], turn = photos(pose, 1, 1, 5), zoom * np.exp(1j * angle)
    position = (photo.position @ [1, 1j]) * turn + shift
    middle, half = complex(*photo.centre) * turn + shift, zoom * photo.unit / 2
    moved = replace(
        photo,
        position=np.column_stack([position.real, position.imag]),
        radius=photo.radius * zoom,
        angle=photo.angle + angle,
        frame=(middle.real - half, middle.imag - half, middle.real + half, middle.imag + half),
    )
    before, after = fitted(pose).detect([photo, moved])
    assert after.score == pytest.approx(before.score, abs=1e-6)
    old, new = before.objects[0].pose, after.objects[0].pose
    assert complex(new.x, new.y) == pytest.approx(complex(old.x, old.y) * turn + shift)
    assert new.scale == pytest.approx(old.scale * zoom)
    assert math.remainder(new.angle - old.angle - math.degrees(angle), 360) == pytest.approx(
        0, abs=1e-4
    )


def test_an_upright_model_is_not_invariant_to_rotation():
    upright = photos("upright", 20, 1, 5)
    turned = [replace(photo, position=256 - photo.position) for photo in upright]
    assert fitted("upright").score(turned) < fitted("upright").score(upright) - 5


def test_a_record_does_not_depend_on_its_batch_and_few_features_do_no_harm():
    [photo], model = photos("upright", 1, 1, 5), fitted("upright")
    columns = photo.position, photo.radius, photo.angle, photo.descriptor
    batch = [Features(*(c[:n] for c in columns), photo.frame, photo.size) for n in (0, 1, 2, 3, 99)]
    together = model.detect(batch, min_probability=0)
    for image, record in zip(batch, together, strict=True):
        assert model.detect(image)[0].score == pytest.approx(record.score)
        json.dumps(record.to_dict(), allow_nan=False)
    assert together[0].objects == together[1].objects == [] and together[0].probability == 0
    assert model.detect([]) == [] and model.predict([]).shape == (0,)


def test_samples_of_a_model_are_detected_by_it():
    model = fitted("any")
    scenes = model.sample(100, seed=1)
    share = 1 - model.summary()["no_object_share"]
    assert (model.predict(scenes) == 0).mean() == pytest.approx(share, abs=0.15)
    np.testing.assert_equal(vars(model.sample(1, seed=1)[0]), vars(scenes[0]))


def test_learning_is_repeatable_on_any_number_of_cores_and_leaves_global_state_alone():
    expected, images = fitted("upright"), photos("upright", 5, 1, 3)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    for jobs in 1, 5:
        with pgmm.using(jobs=jobs):
            found = records(clone(expected).fit(photos("upright", 60, 0.7, 2)), images)
        assert found == records(expected, images) and torch.get_num_threads() == threads
    assert torch.equal(state, torch.get_rng_state()) and not [*pyro.get_param_store()]


@pytest.mark.parametrize(
    ("background", "source"),
    [
        (None, "upright"),
        ("self", "upright"),
        pytest.param("uniform", "upright", marks=pytest.mark.slow),
        pytest.param("uniform", "upright on uniform", marks=pytest.mark.slow),
    ],
)
def test_features_without_a_built_in_background_are_calibrated_roughly(background, source):
    with pytest.warns(PgmmWarning, match="no built-in background"):
        model = fit(source, background=background)
    assert model.summary()["background"] == (background or "self")
    figures = pgmm.evaluate(model, photos(source, 100, 1, 3), photos(source, 200, 0, 4))
    assert figures["equal_error_accuracy"] > 0.9 and figures["backgrounds_flagged"] <= 0.1


@pytest.mark.parametrize(
    ("pose", "length"), [pytest.param(None, 15, marks=pytest.mark.slow), ("upright", 9)]
)
def test_the_papers_preset(pose, length, tmp_path):
    # The clutter is uniform, as the paper assumes. Under that assumption the middle of Gaussian
    # clutter looks like a part, and the preset's accuracy falls to 0.74: the model is wrong there.
    source = f"{pose or 'any'} on uniform"
    with pytest.warns(PgmmWarning):
        model = fit(source, preset="paper", background=None, pose=pose)
    objects, empty = (photos(source, 100, present, 3) for present in (1, 0))
    assert pgmm.evaluate(model, objects, empty)["equal_error_accuracy"] > 0.9
    assert model.parameters_["triplet.mean"].shape[1] == length
    assert model.summary()["background"] == "uniform"
    for record in model.detect(objects):
        for found in record.objects:
            seen = [part.node for part in found.parts]
            assert all(c - a <= 3 for a, c in zip(seen, seen[2:], strict=False))
    with pytest.raises(InputError, match="cannot be drawn"):
        model.sample(20)
    model.save(tmp_path / "m")
    assert records(pgmm.load(tmp_path / "m"), objects[:3]) == records(model, objects[:3])


def test_a_users_factor_is_honoured_and_asked_for_on_loading(tmp_path):
    factors = {
        "left": PairFactor(lambda a, b: torch.where((a.x > 0) | (b.x > 0), -math.inf, 0.0)),
        "even": TripletFactor(lambda a, b, c: -((a.log_size - c.log_size) ** 2)),
    }
    model, images = fit(factors=factors), photos("upright", 30, 1, 3)
    for tested, on_the_right in ((model, False), (fitted("upright"), True)):
        parts = [p for record in tested.detect(images) for o in record.objects for p in o.parts]
        assert parts and any(part.x > 128 for part in parts) == on_the_right
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match=r"'even', 'left'.*factors="):
        pgmm.load(tmp_path / "m")
    assert records(pgmm.load(tmp_path / "m", factors=factors), images) == records(model, images)


@pytest.mark.slow
def test_a_users_geometry_learns_through_the_torch_tables(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Own(ConditionalGeometry):
        pass

    model, images = fit(geometry=Own()), photos("upright", 10, 1, 3)
    assert model.score(images) == pytest.approx(fitted("upright").score(images), rel=1e-3)
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match=r"Own.*geometry="):
        pgmm.load(tmp_path / "m")
    assert pgmm.load(tmp_path / "m", geometry=Own()).score(images) == model.score(images)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pose": "sideways"}, "pose must be"),
        ({"preset": "book"}, "preset must be"),
        ({"features": "orb"}, "features must be"),
        ({"max_aspects": 0}, "max_aspects must be"),
        ({"seed": -1}, "seed must be"),
        ({"geometry": "paper"}, "geometry must be"),
        ({"pose": "upright", "geometry": TripletVectorGeometry()}, "contradicts"),
        ({"pose": "any", "features": KadirBradySift()}, "needs orientations"),
        ({"factors": {"own": abs}}, "wrap the factor"),
        ({"background": []}, "0 usable background photos"),
        ({"background": "no/such/folder"}, "no such file or folder"),
    ],
)
def test_a_wrong_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        fit(**arguments)


def test_too_few_photos_wrong_descriptors_and_an_unfitted_model_are_refused():
    some = photos("upright", 60, 0.7, 2)
    wide = replace(some[0], descriptor=np.tile(some[0].descriptor, 2))
    with pytest.raises(InputError, match="only 4 usable photos"):
        GrammarModel().fit(some[:4])
    with pytest.raises(InputError, match="descriptors"):
        GrammarModel().fit([*some, wide])
    with pytest.raises(InputError, match="descriptors of 8 numbers, got 16"):
        fitted("upright").detect(wide)
    with pytest.raises(NotFittedError):
        GrammarModel().detect(some)


@pytest.mark.slow
def test_photos_with_nothing_in_common_get_a_warning():
    model = GrammarModel(background=photos("upright", 260, 0, 1), pursuit=Pursuit(words=20))
    with pytest.warns(PgmmWarning, match="nothing recurs"):
        model.fit(photos("upright", 200, 0, 4))


@pytest.mark.parametrize("contamination", [0, 0.5])
@pytest.mark.parametrize("gap", [0, 2, 4, 30])
def test_calibration_flags_few_new_nulls_and_tracks_the_true_odds(gap, contamination):
    rng = np.random.default_rng(0)
    training = rng.normal(0, 10, 300) + 10 * gap * (rng.uniform(size=300) > contamination)
    calibration = Calibration.fit(training, rng.normal(0, 10, 129))
    assert (calibration(rng.normal(0, 10, 5000)) >= 0.5).mean() <= 0.1
    assert (np.diff(calibration(np.linspace(-1000, 1000, 99))) >= 0).all()
    if gap == 4:
        # The true odds are even at 20. The limit on false alarms asks for about 22.
        low, even, high = calibration(np.array([5.0, 20, 35]))
        assert low < 0.1 and 0.25 < even < 0.75 and high > 0.85
        assert 17 < calibration.threshold < 25


@pytest.mark.parametrize("shift", [0, 0.5, 1])
def test_empty_training_photos_unlike_the_null_do_not_drag_the_threshold_down(shift):
    rng = np.random.default_rng(0)
    training = np.concatenate([rng.normal(20, 1, 45), rng.normal(shift, 1, 15)])
    assert Calibration.fit(40 * training, rng.normal(0, 40, 129)).threshold > 40 * (shift + 2.5)


def test_a_saved_or_pickled_model_detects_the_same(tmp_path):
    model, images = fitted("any"), photos("any", 10, 1, 3)
    model.save(tmp_path / "new" / "model.pgmm")
    for copy in (pgmm.load(tmp_path / "new" / "model.pgmm"), pickle.loads(pickle.dumps(model))):
        assert records(copy, images) == records(model, images)
        assert copy.summary() == model.summary()


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(storage.os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        fitted("any").save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("header", "arrays", "cause"),
    [
        ({"format": 99}, {}, "upgrade pgmm"),
        ({"kind": "background"}, {}, "holds a background file"),
        ({"kind": "dyads"}, {}, "damaged"),
        ({"nodes": [3, 3, 3]}, {}, "damaged"),
        ({"training": {}}, {}, "damaged"),
        ({"geometry": {"class": "os.system", "settings": {}}}, {}, "damaged"),
        ({}, {"parameters.triplet.mean": np.zeros((1, 3))}, "damaged"),
        ({}, {"parameters.clutter_rate": np.array(np.nan)}, "damaged"),
    ],
)
def test_a_newer_foreign_or_altered_file_is_refused(tmp_path, header, arrays, cause):
    with safe_open(DATA / "grammar-format-1.pgmm", "np") as file:
        stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = {"pgmm": json.dumps(json.loads(file.metadata()["pgmm"]) | header)}
    save_file(stored | arrays, tmp_path / "m", metadata)
    with pytest.raises(InputError, match=cause):
        pgmm.load(tmp_path / "m")


@given(share=st.floats(0, 0.999))
def test_a_truncated_file_is_refused(tmp_path_factory, share):
    content, path = (
        (DATA / "grammar-format-1.pgmm").read_bytes(),
        tmp_path_factory.mktemp("cut") / "m",
    )
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="damaged"):
        pgmm.load(path)


@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
@given(
    features=st.integers(3, 9),
    copies=st.booleans(),
    stacked=st.booleans(),
    preset=st.sampled_from([None, "paper"]),
    seed=st.integers(0, 99),
)
@pytest.mark.slow
def test_degenerate_folders_give_a_model_or_a_clear_error(features, copies, stacked, preset, seed):
    rng = np.random.default_rng(seed)
    images = [random_features(rng, features, 4) for _ in range(5)]
    if stacked:
        images = [replace(image, position=image.position.round(-2)) for image in images]
    try:
        model = GrammarModel(preset=preset).fit(images[:1] * 5 if copies else images)
    except InputError as error:
        assert ("5 different ones" if copies else "no three features recur") in str(error)
    else:
        json.dumps(records(model, images), allow_nan=False)
