"""``GrammarModel(program=...)``, and what scikit-learn and DINOv2 do to its other arguments."""

from functools import cache

import pyro
import pyro.distributions as dist
import pytest
import torch
from paths import ROOT
from problems import KITE, SKETCH, assert_same_mode, data_for, fitted
from programs import ENUMERATE
from sklearn.base import clone
from token_scenes import Grid, fit, folder

import pgmm
from pgmm.grammar.configuration import BLOBS, Configuration
from pgmm.inference import EM, MAP
from pgmm.models import NodeFactor, StudentTAppearance, score_scenes

pytestmark = pytest.mark.slow


def centred(grammar, scenes):
    """Parts lie about a height of their own, where clutter is uniform."""
    height = pyro.sample("height", dist.Normal(0.0, 1.0))
    near = NodeFactor(lambda part: dist.Normal(height, 0.4).log_prob(part.y))
    score_scenes(grammar, scenes, factors={"near": near})


def pooled(grammar, scenes):
    """The nodes' chances of being seen share a prior that is learnt."""
    usual = pyro.sample("usual", dist.Beta(2.0, 2.0))
    prior = dist.Dirichlet(1 + 40 * torch.stack([usual, 1 - usual]))
    score_scenes(grammar.with_components(priors={"observed_probability": prior}), scenes)


def learnt(program):
    method = EM(tolerance=1e-6, gradient_steps=6, max_steps=25)
    return pgmm.GrammarModel(start=SKETCH, program=program, inference=method).fit(
        data_for("grammar")
    )


learnt = cache(learnt)


def test_the_usual_program_gives_the_usual_fit():
    model = pgmm.GrammarModel(start=SKETCH, program=score_scenes).fit(data_for("grammar"))
    assert_same_mode(model.parameters_, fitted("grammar").parameters_, 1e-9)


@pytest.mark.parametrize(
    ("program", "moved"), [(centred, {"height"}), (pooled, {"usual", "observed_probability"})]
)
@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
def test_only_what_the_program_changes_takes_gradient_steps_to_its_mode(program, moved):
    problem = learnt(program).problem(data_for("grammar"))
    result = EM(max_steps=1).run(problem)
    assert {site for site, how in result.m_steps.items() if how != "exact"} == moved
    assert result.objectives[0] == pytest.approx(float(problem.log_joint(problem.start)))
    assert MAP(max_steps=30).run(problem).objectives[-1] < result.objectives[0] + 0.02


def test_it_detects_with_its_program_and_a_file_asks_for_that(tmp_path):
    model, photos, path = learnt(centred), data_for("grammar")[:5], tmp_path / "m"
    assert abs(model.score(photos) - fitted("grammar").score(photos)) > 0.3
    model.save(path)
    assert pgmm.load(path, program=centred).detect(photos) == model.detect(photos)
    for program, message in (None, "holds no code"), (pooled, "adds the sites"):
        with pytest.raises(pgmm.InputError, match=message):
            pgmm.load(path, program=program)
    fitted("grammar").save(path)
    with pytest.raises(pgmm.InputError, match="without program="):
        pgmm.load(path, program=centred)


def test_it_also_serves_above_the_ownership_layer(tmp_path):
    model, photos = fit(folder([8, 8, 0, 0]), program=centred), folder([2, 2, 0, 0], seed=1)
    model.save(tmp_path / "m")
    other = pgmm.load(tmp_path / "m", program=centred, features=model.features)
    assert "height" in other.parameters_ and sorted(other.predict(photos)) == [0, 0, 1, 1]


def test_a_program_decides_which_nodes_are_learnt():
    def without_the_tail(grammar, scenes):
        """Nothing that looks like the last node is a part."""
        tail = NodeFactor(lambda part: -50.0 * (part.appearance[..., 3] > 1))
        score_scenes(grammar, scenes, factors={"tail": tail})

    def leaning(grammar, scenes):
        """Its site has an entry for each node, and so changes as the structure grows."""
        lean = pyro.sample(
            "lean", dist.Normal(0.0, 1.0).expand([sum(grammar.chains.sizes)]).to_event()
        )
        tilt = NodeFactor(lambda part: dist.VonMises(lean[part.row], 1.0).log_prob(part.angle) + 1)
        score_scenes(grammar, scenes, factors={"tilt": tilt})

    def sizes(program, **arguments):
        method = EM(max_steps=1, gradient_steps=2)
        model = pgmm.GrammarModel(program=program, max_aspects=1, inference=method, **arguments)
        with pytest.warns(pgmm.PgmmWarning):
            return model.fit(data_for("grammar")).grammar_.chains.sizes, model.parameters_

    assert sizes(score_scenes)[0] == (4,) and sizes(without_the_tail)[0] == (3,)
    grown, values = sizes(leaning, start=pgmm.Sketch([KITE[:3]]), grow=True)
    assert grown == (4,) and values["lean"].shape == (4,)


def another_switch(grammar, scenes):
    pyro.sample("weather", dist.Bernoulli(0.5), infer=ENUMERATE)
    score_scenes(grammar, scenes)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda *_: None, "does not declare"),
        (3, "must be a function"),
        (another_switch, "weather|aspect"),
    ],
)
def test_a_program_that_cannot_serve_is_refused(program, message):
    with pytest.raises(pgmm.InputError, match=message):
        pgmm.GrammarModel(start=SKETCH, program=program).fit(data_for("grammar"))


def test_a_clone_keeps_the_fit_of_its_start():
    model = clone(pgmm.GrammarModel(start=fitted("grammar"), seed=3))
    assert model.seed == 3 and not model.__sklearn_is_fitted__()
    assert model.fit(data_for("grammar")).grammar_.chains.sizes == (4,)


@pytest.mark.parametrize("value", [0.0, -1.0, float("inf"), float("nan")])
@pytest.mark.parametrize("name", ["mean_strength", "covariance_strength"])
def test_an_appearance_refuses_a_strength_that_makes_no_prior(name, value):
    with pytest.raises(pgmm.InputError, match="finite and above 0"):
        StudentTAppearance(**{name: value})


def test_an_appearance_takes_the_features_own_defaults_for_what_is_left_out():
    def chosen(features, **given):
        model = clone(pgmm.GrammarModel(features=features, appearance=StudentTAppearance(**given)))
        return Configuration.of(model.get_params(deep=False)).appearance

    assert chosen("dinov2").covariance_strength == BLOBS.appearance.covariance_strength
    assert chosen("sift").covariance_strength == 50
    assert chosen("dinov2", covariance_strength=50.0).covariance_strength == 50


@pytest.mark.parametrize(
    ("start", "features"),
    [(None, "dinov2"), (None, Grid()), ("tokens-format-3", "sift"), ("grammar-format-3", Grid())],
)
def test_tokens_are_not_learnt_from_a_start_that_owns_none(start, features):
    start = pgmm.load(ROOT / f"tests/data/{start}.pgmm") if start else SKETCH
    with pytest.raises(pgmm.InputError, match=r"leave out start.*labels"):
        pgmm.GrammarModel(start=start, features=features).fit(folder([5]))
