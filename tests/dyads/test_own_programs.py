"""``DyadicModel``: a user's function gets what the built-in models get, and the same numbers."""

from functools import cache, partial

import numpy as np
import own_dyadic
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import as_pairs, plant
from programs import ENUMERATE
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import EM, Gibbs, Variational
from pgmm.models import Aspects, Hierarchy, OneSided

pytestmark = pytest.mark.slow

PROGRAMS = {
    name: getattr(own_dyadic, name)
    for name in ("topics", "quick_topics", "clusters", "dense_clusters", "bursty", "poisson")
}
every_program = pytest.mark.parametrize("name", PROGRAMS)


def planted(name):
    return plant("aspect" if "topics" in name else "one-sided", rows=30, columns=12)


@cache
def fitted(name):
    model = pgmm.DyadicModel(PROGRAMS[name], restarts=3, tolerance=1e-5 if "top" in name else 1e-3)
    return model.fit(as_pairs(planted(name).train))


@every_program
def test_it_recovers_what_was_planted_under_the_users_labels(name):
    model, truth = fitted(name), planted(name)
    assert adjusted_rand_score(truth.truth, model.predict()) > 0.75
    assert (np.diff(model.trace_) >= 0).all()
    known = [int(label[1:]) for label in model.y_labels_]
    assert abs(model.conditional().to_numpy() - truth.chances[:, known]).mean() < 0.02
    assert {*model.top(1)["y"]} == {f"w{y:02}" for y in truth.items.argmax(1)} or "topics" in name
    new = model.predict_proba([(f"new {x}", y, n) for x, y, n in as_pairs(truth.train[:7])])
    np.testing.assert_allclose(new, model.predict_proba()[:7], atol=0.03)
    drawn = model.sample(seed=1)
    assert drawn["count"].sum() == pytest.approx(1800, rel=0.1 if name == "poisson" else 0)
    assert model.perplexity(drawn) == pytest.approx(model.perplexity(model.dyads_.table()), rel=0.2)


@pytest.mark.parametrize("name", ["topics", "quick_topics", "clusters", "dense_clusters"])
def test_it_reaches_the_built_in_models_mode(name):
    kind = pgmm.AspectModel if "topics" in name else pgmm.OneSidedClustering
    usual = kind(3, beta=1, smoothing=0.1, tolerance=1e-7).fit(as_pairs(planted(name).train))
    np.testing.assert_allclose(fitted(name).conditional(), usual.conditional(), atol=4e-3)
    assert {*EM(max_steps=1).run(fitted(name).problem()).m_steps.values()} == {"exact"}


@pytest.mark.parametrize(
    "program", [Aspects(3), OneSided(3), Hierarchy((3, 3, 4, 4, -1))], ids=type
)
def test_the_built_in_programs_are_ordinary_clients(program):
    truth = planted("clusters")
    model = pgmm.DyadicModel(program, restarts=3, tolerance=1e-4).fit(truth.train)
    assert adjusted_rand_score(truth.truth, model.predict(truth.test)) > 0.9


@every_program
def test_a_file_opens_without_its_code_and_works_fully_with_it(name, tmp_path):
    model, path, new = fitted(name), tmp_path / "m.pgmm", [("new", "w03", 4)]
    model.save(path)
    bare = pgmm.load(path)
    bare.save(path)
    whole = pgmm.load(path, program=PROGRAMS[name])
    for other in bare, whole:
        assert other.conditional().equals(model.conditional())
        assert other.top().equals(model.top()) and other.summary() == model.summary()
    np.testing.assert_allclose(whole.transform(new), model.transform(new))
    for needs_code in partial(bare.transform, new), bare.problem:
        with pytest.raises(pgmm.InputError, match=r"load\(path, program="):
            needs_code()
    if name not in ("bursty", "poisson"):
        assert bare.sample()["count"].sum() == 1800
    with pytest.raises(pgmm.InputError, match="another program"):
        pgmm.load(path, program=partial(own_dyadic.topics, classes=2))
    assert "w03" in pgmm.report(bare)


@every_program
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_is_checked_with_named_axes(name):
    exact = name not in ("bursty", "poisson")
    method = Gibbs(draws=10, thinning=1, warmup=3) if exact else Variational(steps=40, draws=20)
    result = pgmm.diagnose(fitted(name), inference=method)
    assert result.posterior["words"].dims == ("chain", "draw", "cluster", "y")
    assert {each.check: each.sound for each in review(result)}["association"]


@pytest.mark.parametrize("name", ["clusters", "dense_clusters"])
def test_a_row_s_likelihood_is_that_of_one_ordering(name):
    result = pgmm.diagnose(
        model := fitted(name), inference=Gibbs(draws=4, thinning=1, warmup=0), unit="row"
    )
    shares, words = (torch.tensor(result.posterior[k].values[0, 0]) for k in ("shares", "words"))
    expected = (shares.log() + model.dyads_.dense() @ words.log().T).logsumexp(1)
    np.testing.assert_allclose(result.log_likelihood["log_likelihood"][0, 0], expected)


@pytest.mark.parametrize(
    "options",
    [{"beta": "auto"}, {"ensemble": 2}, {"inference": Gibbs(draws=20, thinning=1, warmup=5)}],
)
@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
def test_it_takes_the_estimators_options(options):
    truth = planted("topics")
    model = clone(pgmm.DyadicModel(own_dyadic.quick_topics, restarts=1, tolerance=1e-4, **options))
    best = np.exp(-(truth.test * np.log(truth.chances)).sum() / truth.test.sum())
    assert model.fit(truth.train).perplexity(truth.test) < 1.08 * best


def own_words(dyads):
    words = own_dyadic.dirichlet("words", 2, dyads.shape[0], 2, dyads.shape[1])
    with dyads.plate() as (x, y):
        topic = pyro.sample("topic", dist.Categorical(torch.ones(2)), infer=ENUMERATE)
        pyro.sample("word", dist.Categorical(words[x, topic]), obs=y)


def no_classes(dyads):
    with dyads.plate() as (_, y):
        pyro.sample(
            "word", dist.Categorical(own_dyadic.dirichlet("words", 2, dyads.shape[1])), obs=y
        )


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (own_words, "through the site 'topic'"),
        (no_classes, "one such site"),
        (None, "Pyro function"),
    ],
)
def test_a_program_that_is_no_mixture_is_refused(program, message):
    with pytest.raises(pgmm.InputError, match=message):
        pgmm.DyadicModel(program, restarts=1, max_steps=3).fit(planted("topics").train)
