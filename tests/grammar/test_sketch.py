"""Grammars written by hand, a photo's posterior, and pictures of the programs."""

import shutil
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from problems import ARROW, KITE, LOOKS, SKETCH, data_for, fitted
from pyro import poutine
from scipy import stats
from tiny_dyads import every_program, tiny

import pgmm
from pgmm import InputError, Node, PgmmWarning, Sketch
from pgmm.features import KadirBradySift, extract
from pgmm.grammar.sampling import draw_scenes
from pgmm.inference import ChainDP, Collapse
from pgmm.models import ConditionalGeometry, draw_scene, score_scenes
from pgmm.models.grammar.programs import draw_parse

pytestmark = pytest.mark.slow

BOTH = Sketch([KITE, ARROW], shares=[5, 3, 2], clutter=6)


def sizes(model):
    return [aspect["nodes"] for aspect in model.summary()["aspects"]]


def test_drawn_scenes_have_the_declared_shares_shape_and_looks():
    scenes = draw_scenes(BOTH.grammar, BOTH.parameters, 400, 0)
    shares = np.bincount([scene.aspect for scene in scenes]) / 400
    np.testing.assert_allclose(shares, [0.5, 0.3, 0.2], atol=0.07)
    clutter = np.mean([len(scene.position) - len(scene.nodes) for scene in scenes])
    assert clutter == pytest.approx(6, abs=0.4)
    whole = [scene for scene in scenes if len(scene.nodes) == 4]
    assert len(whole) / (400 * shares[0]) == pytest.approx(0.8**4, abs=0.1)
    places = [(s.position[:4] - s.position[0]) * 0.6 / s.log_size[0].exp() for s in whole]
    np.testing.assert_allclose(np.mean(places, 0), [0, 3 + 4j, -3 + 4j, 10j], atol=0.6)
    looks = np.stack([scene.appearance[:4] for scene in whole])
    np.testing.assert_allclose(looks.mean(0), LOOKS[:4], atol=0.15)
    assert looks.std(0).mean() == pytest.approx(0.3, abs=0.03)


def test_paths_drawn_in_a_batch_are_those_of_the_drawing_program():
    parameters = BOTH.parameters
    with pyro.plate("photos", 5000):
        aspects, paths = draw_parse(BOTH.grammar, parameters)
    batch = [(int(a), *path[path >= 0].tolist()) for a, path in zip(aspects, paths, strict=True)]
    single = [(s.aspect, *s.nodes) for s in draw_scenes(BOTH.grammar, parameters, 400, 0)]
    table = [[drawn.count(path) for path in sorted({*batch, *single})] for drawn in (batch, single)]
    assert stats.chi2_contingency(table).pvalue > 0.001


def test_a_rough_sketch_is_fitted_to_the_truth_and_keeps_its_structure():
    rough = [
        [replace(n, x=n.x + 0.4 * n.y / 6, looks=0.7 * n.looks) for n in a] for a in BOTH.aspects
    ]
    model = pgmm.GrammarModel(start=Sketch(rough, variation=0.5)).fit(BOTH.sample(300))
    assert sizes(model) == [4, 3]
    for site, bound in (
        ("appearance.mean", 0.15),
        ("aspect_probability", 0.07),
        ("clutter_rate", 0.4),
    ):
        assert (model.parameters_[site] - BOTH.parameters[site]).abs().max() < bound
    present, absent = (
        replace(BOTH, shares=s).sample(30, seed=1) for s in ([1, 1, 1e-9], [1e-9, 1e-9, 1])
    )
    assert (model.predict(present) >= 0).mean() > 0.8 and (model.predict(absent) >= 0).mean() < 0.1


def test_a_sketch_or_a_fitted_model_grows_what_it_lacks():
    scenes, part = BOTH.sample(150), Sketch([KITE[:3]])
    small = pgmm.GrammarModel(start=part).fit(scenes)
    for start in part, small:
        grown = pgmm.GrammarModel(start=start, grow=True, max_aspects=2).fit(scenes)
        assert sizes(grown) == [4, 3] and grown.score(scenes) > small.score(scenes) + 2
    assert sizes(small) == [3]


def test_the_estimators_arguments_replace_the_sketchs(tmp_path):
    turning = replace(SKETCH, geometry=ConditionalGeometry(rotation_invariant=True, max_skip=1))
    scenes = turning.sample(20)
    assert pgmm.GrammarModel(start=turning).fit(scenes).summary()["pose"] == "any"
    with pytest.warns(PgmmWarning, match="no built-in background"):
        model = pgmm.GrammarModel(start=turning, pose="upright", background="self").fit(scenes)
    assert model.grammar_.components.geometry == ConditionalGeometry(max_skip=1)
    assert model.summary()["background"] == "self"


def test_descriptors_unlike_the_sketchs_clutter_give_a_warning():
    large = [replace(photo, descriptor=50 * photo.descriptor) for photo in data_for("grammar")]
    with pytest.warns(PgmmWarning) as caught:
        pgmm.GrammarModel(start=SKETCH).fit(large)
    assert any("background='self'" in str(warning.message) for warning in caught)


def test_parts_pointed_at_in_one_photo_are_found_in_others(demo):
    photos = sorted(demo.folder.glob("train/*"))[:24]
    records = pgmm.load(demo.model).detect(photos)
    example = max(records, key=lambda record: record.score)
    [(_, features, _)] = extract(example.image, KadirBradySift(oriented=True))
    nodes = [Node.near(features, p.x, p.y, p.radius) for p in example.objects[0].parts[:6]]
    sketch = Sketch([nodes], variation=0.7, geometry=ConditionalGeometry(rotation_invariant=True))
    found = pgmm.GrammarModel(start=sketch).fit(photos).predict(photos) == 0
    assert (found == [bool(record.objects) for record in records]).mean() > 0.85


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Sketch(KITE), "list of lists"),
        (lambda: Sketch([]), "list of lists"),
        (lambda: Sketch([KITE[:2]]), "3 or more"),
        (lambda: Sketch([[*KITE, Node(9, 9, 1, [1])]]), "one length"),
        (lambda: Sketch([[*KITE, replace(KITE[3], x=0.1)]]), "nodes 3 and 4 of aspect 0 overlap"),
        (lambda: Sketch([KITE], shares=[1]), "one for no object"),
        (lambda: Sketch([KITE], variation=0), "above 0"),
        (lambda: Sketch([KITE], priors={"nothing": print}), "no parameter"),
        (lambda: Sketch([KITE], variation="a"), "above 0"),
        (lambda: Sketch([KITE], shares=[float("nan"), 1]), "above 0"),
        (lambda: Sketch([KITE], appearance=pgmm.models.StudentTAppearance), "Appearance object"),
        (lambda: Sketch([KITE], geometry="x"), "Geometry object"),
        (lambda: Node(0, 0, 1, [1], observed="a"), "between 0 and 1"),
        (lambda: Node(0, 0, -1, [1]), "above 0"),
        (lambda: Node(0, 0, 1, "red"), "vector of looks"),
        (lambda: Node(0, 0, 1, [1], observed=1), "between 0 and 1"),
        (lambda: pgmm.GrammarModel(start=[KITE]).fit([]), "a Sketch or a fitted"),
        (lambda: fitted("grammar").explain(data_for("grammar")), "one image, not 30"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_photos_posterior_finds_the_drawn_parts_and_splits_between_twins(tmp_path):
    model = fitted("grammar")
    drawn = draw_scenes(SKETCH.grammar, SKETCH.parameters, 30, 0)
    photo = SKETCH.sample(30)[next(i for i, scene in enumerate(drawn) if len(scene.nodes) == 4)]
    plain = model.explain(photo)
    assert plain.aspects.sum() == pytest.approx(1) and plain.aspects[0] > 0.99
    assert plain.matches.query("probability > 0.9")["feature"].tolist() == [0, 1, 2, 3]
    names = "position", "radius", "angle", "descriptor"
    twins = replace(photo, **{n: getattr(photo, n)[[*range(len(photo)), 3]] for n in names})
    shared = model.explain(twins).matches.query("node == 3 and probability > 0.1")
    assert sorted(shared["feature"]) == [3, len(photo)]
    np.testing.assert_allclose(shared["probability"], 0.5, atol=0.01)
    picture = plain.draw(tmp_path / "posterior.png")
    assert (tmp_path / "posterior.png").exists() and np.ptp(picture, axis=2).max() > 150  # colour


def assert_drawn(program, arguments, site):
    graph = pyro.render_model(program, arguments, render_distributions=True)
    assert site in graph.source and "->" in graph.source
    if shutil.which("dot"):
        assert b"<svg" in graph.pipe("svg")


@every_program
def test_pyro_draws_the_dyadic_programs(program):
    _, dyads, parameters = tiny(program)
    site = [*parameters][-1]
    assert_drawn(program, (dyads,), site)
    assert_drawn(program.draw, (torch.full((3,), 5), 4), site)
    assert_drawn(Collapse()(program), (dyads,), "collapsed")
    parents = pyro.infer.inspect.get_model_relations(Collapse()(program), (dyads,))["sample_sample"]
    [own] = (own for name, own in parents.items() if "collapsed" in name)
    assert next(iter(parameters)) in own


def test_pyro_draws_the_grammars_programs():
    scenes = fitted("grammar").scenes(data_for("grammar")[:2])
    assert_drawn(score_scenes, (SKETCH.grammar, scenes), "match_3")
    assert_drawn(ChainDP()(score_scenes), (SKETCH.grammar, scenes), "chain")
    assert_drawn(
        poutine.condition(draw_scene, {"aspect": torch.tensor(0)}), (SKETCH.grammar,), "looks_1"
    )
