"""The default model of texts: its posterior, its checks, its names and its effects."""

import io
import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from commands import dyads, run_command
from planted import KINDS, QUICK, plant

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import Gibbs, Variational

WORDS = np.array(
    [f"{stem}{a}{b}" for stem in ("red", "sea", "sky", "gen") for a in "abcde" for b in "abcdefgh"]
)
CHECKS = "association", "blending", "deviance", "row_items", "column_totals", "zero_share"


@cache
def posts(size=300):
    """One group favours the first topic, and the second peaks in the middle of the year."""
    random = np.random.default_rng(0)
    group, day = random.choice(["=a", "b"], size), random.uniform(0, 360, size)
    odds = np.exp([1.2 * (group == "b"), 1.5 * np.sin(np.pi * day / 360) - 0.5, 0 * day]).T
    expected = odds / odds.sum(1, keepdims=True)
    blends = np.array([random.dirichlet(own) for own in expected])
    items = np.kron(np.eye(4), random.dirichlet(np.full(40, 2)))
    chances = 0.7 * blends @ items[:3] + 0.3 * random.dirichlet(np.ones(len(WORDS)))
    texts = [" ".join(random.choice(WORDS, 50, p=random.dirichlet(60 * c + 1e-9))) for c in chances]
    date = (pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"id": np.arange(size), "text": texts, "group": group, "date": date})
    return frame, blends


@cache
def fitted(*covariates):
    model = pgmm.AspectModel(3, text="text", covariates=[*covariates] or None, max_steps=600)
    return model.fit(posts()[0])


def order_of(model):
    return [
        next(k for k, n in enumerate(model.names_) if n.startswith(s))
        for s in ("red", "sea", "sky")
    ]


def test_it_recovers_planted_concentrations_and_the_backgrounds_share():
    random = np.random.default_rng(0)
    chances = random.dirichlet([0.3] * 3, 300) @ random.dirichlet([0.05] * 400, 3)
    chances = 0.7 * chances + 0.3 * random.dirichlet(np.ones(400))
    table = [random.multinomial(60, random.dirichlet(80 * own)) for own in chances]
    model = pgmm.AspectModel(3, weighting="bursts", max_steps=600).fit(np.array(table))
    planted = {"x_concentration": 0.3, "y_concentration": 0.05, "urn_concentration": 80}
    for site, value in (planted | {"background_probability": 0.3}).items():
        drawn = model.draws_[site][0].reshape(105, -1)[:, 0]
        assert abs(drawn.mean() - value) < 3 * drawn.std() < value / 2, site
    assert fitted().summary()["weighting"] == "bursts" and fitted().converged_


def test_the_default_diagnosis_passes_it_holds_its_shares_and_prefers_it_to_plain_counts():
    result = pgmm.diagnose(
        model := fitted(), inference=(short := Gibbs(draws=40, thinning=1, warmup=20))
    )
    verdicts = {each.check: each.sound for each in review(result)}
    assert all(verdicts[check] for check in (*CHECKS, "fit"))
    shares, (low, high) = (
        model.top(1)["share"],
        result["posterior"]["share"].quantile([0.05, 0.95], ["chain", "draw"]).values,
    )
    assert ((low < shares) & (shares < high)).all()
    assert [*result["posterior"]["cluster_name"].values] == model.names_
    plain = pgmm.AspectModel(3, text="text", weighting="counts").fit(posts()[0])
    other = pgmm.diagnose(plain, inference=short)
    assert not {each.check: each.sound for each in review(other)}["row_items"]
    with pytest.warns(match="Pareto"):
        assert pgmm.compare({"counts": other, "bursts": result}).index[0] == "bursts"


def test_a_posterior_that_is_not_the_fits_is_told():
    result = pgmm.diagnose(fitted(), inference=Gibbs(draws=20, thinning=1, warmup=0, chains=1))
    result["constant_data"]["share"].values[:] = 0.6, 0.2, 0.2
    assert {each.check: each.sound for each in review(result)}["fit"] is False


def test_a_guide_takes_it_too():
    result = Variational(steps=10, draws=3).run((model := fitted("group", "date")).problem())
    assert result.draws.keys() == model.parameters_.keys() >= {"effects", "urn_concentration"}


@pytest.mark.parametrize("kind", KINDS)
def test_every_models_shares_lie_within_their_intervals(kind):
    model = KINDS[kind](3, **QUICK).fit(plant(kind).train)
    for side in "xy" if kind == "two-sided" else "x":
        top = model.top(1, intervals=True, side=side)
        assert ((top["low"] < top["share"]) & (top["share"] < top["high"])).all()


def test_the_interval_of_a_sure_clusters_share_is_the_binomials():
    table = np.kron(np.repeat(np.eye(2), [100, 300], 0), np.full(5, 8))
    top = pgmm.OneSidedClustering(2, **QUICK).fit(table).top(1, intervals=True)
    width = 2 * 1.645 * (0.25 * 0.75 / 400) ** 0.5
    np.testing.assert_allclose(top["high"] - top["low"], width, rtol=0.15)


@pytest.mark.parametrize("tempered", [False, True])
def test_effects_hold_the_planted_change_and_a_date_gives_its_trend(tempered):
    frame, blends = posts()
    model = fitted("group", "date")
    if tempered:
        model = pgmm.AspectModel(
            3, text="text", covariates=["group", "date"], weighting="counts", beta=1
        ).fit(frame)
    order, effects = order_of(model), model.effects().set_index(["term", "cluster"])
    assert [*effects.index.unique("term")] == ["group==a", "group=b", "date"]
    change = blends[frame["group"] == "b"].mean(0) - blends.mean(0)
    own = effects.loc["group=b"].loc[order]
    np.testing.assert_allclose(own["estimate"], change, atol=0.04)
    assert own["low"].iloc[0] > 0 > own["high"].iloc[1]
    trend = model.trend("date").query(f"cluster == {order[1]}")
    assert trend["value"].iloc[0] == pd.Timestamp(frame["date"].min())
    assert trend["estimate"].iloc[12] > trend["estimate"].iloc[[0, -1]].max() + 0.1


def test_a_prior_on_the_effects_acts_and_is_saved(tmp_path):
    priors = {"effects": dist.Normal(0.0, 0.01)}
    model = pgmm.AspectModel(3, text="text", covariates="group", priors=priors, max_steps=1)
    model.fit(posts()[0]).save(tmp_path / "m")
    assert model.effects()["estimate"].abs().max() < 0.005
    pd.testing.assert_frame_equal(pgmm.load(tmp_path / "m").effects(), model.effects())


@pytest.mark.parametrize("site", ["effects", "x_concentration", "urn_concentration"])
def test_the_draws_keep_within_a_bounded_prior(site):
    priors = {site: dist.Uniform(1.0, 2.0)}
    model = pgmm.AspectModel(2, text="text", covariates="group", priors=priors, max_steps=1)
    drawn = model.fit(posts()[0][:30]).draws_[site]
    assert 1 <= drawn.min() < drawn.max() <= 2


def test_new_texts_and_batches_keep_the_topics(tmp_path):
    fitted("group", "date").save(tmp_path / "m")
    model, frame = pgmm.load(tmp_path / "m"), posts()[0]
    assert abs(model.predict_proba(frame) - model.predict_proba()).mean() < 0.04
    order = order_of(model.rename({0: model.names_[0] + "!"}))
    model.partial_fit(frame[:30].assign(id=frame["id"][:30] + 1000))
    assert len(model.labels_) == 330 and order_of(model) == order and "!" in model.names_[0]
    assert len(model.effects()) == 9


@pytest.mark.parametrize(
    ("options", "weighting"),
    [
        ({"beta": 0.9}, "presence"),
        ({"inference": "em"}, "presence"),
        ({"weighting": "tfidf"}, "tfidf"),
    ],
)
def test_what_asks_for_em_gets_it(options, weighting):
    summary = pgmm.AspectModel(3, text="text", **options).fit(posts()[0]).summary()
    assert (summary["weighting"], summary["inference"]) == (weighting, "em")


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: fitted().effects(), "no covariates"),
        (lambda: fitted("group", "date").trend("group"), r"choose from \['date'\]"),
        (lambda: fitted().rename({3: "x"}), "from 0 to 2"),
        (lambda: fitted().top(side="y"), "only the two-sided"),
        (lambda: pgmm.AspectModel(2, weighting="bursts").fit(np.eye(3) / 2), "fractions"),
        (lambda: pgmm.AspectModel(2, weighting="bursts", beta=1).fit(np.eye(3)), "with beta"),
        (lambda: pgmm.OneSidedClustering(2, weighting="bursts").fit(np.eye(3)), "another model"),
        (lambda: pgmm.OneSidedClustering(2, choose_by="ranking").fit(np.eye(3)), "aspect model"),
    ],
)
def test_what_cannot_be_done_says_why(act, message):
    with pytest.raises(pgmm.InputError, match=message):
        act()


def test_three_commands_give_a_checked_model_and_its_effects_and_names_reach_every_output(tmp_path):
    table, model, posterior = tmp_path / "posts.csv", tmp_path / "m", tmp_path / "p.nc"
    posts()[0][:150].to_csv(table, index=False)
    options = "--text", "text", "--covariates", "group,date", "-k", 3, "--max-steps", 400
    dyads("fit", table, *options, "-o", model)
    dyads("name", model, "1==cmd, 日本語")
    said = run_command(
        "diagnose", model, "-o", posterior, "--draws", 250, "--chains", 1, "--warmup", 0, "--json"
    )
    assert {"r_hat", "fit", *CHECKS} <= {
        each["check"] for each in json.loads(said.stdout)["findings"]
    }
    effects = pd.read_csv(io.StringIO(dyads("effects", model)))
    assert [*effects][:5] == ["cluster", "term", "estimate", "low", "high"] and len(effects) == 9
    assigned = pd.read_csv(io.StringIO(dyads("assign", model)))
    for listed in effects, assigned:
        assert {*listed.query("cluster == 1")["name"]} == {"'=cmd, 日本語"}
    line = dyads("top", model, "--intervals").splitlines()[1]
    share, low, high, _ = map(float, re.findall(r"([\d.]+)%", line))
    assert line.startswith("cluster 1 =cmd, 日本語 (") and low < share < high
    assert "1  =cmd, 日本語" in run_command("info", model).stdout
    page = pgmm.report(pgmm.load(model))
    assert all(text in page for text in ("Effects", "Trends", "日本語"))
    assert "cmd" not in dyads("name", model, "1=")
    assert run_command("dyads", "name", model, "sport").exit_code == 2
