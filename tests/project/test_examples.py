"""Each example shows what it says that it shows."""

import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from paths import ROOT
from pyro import poutine

import pgmm
from pgmm.diagnostics import review

pytestmark = pytest.mark.slow


def numbers(text):
    return [*map(float, re.findall(r"-?\d+\.\d+", text))]


def check_posterior(ran, out):
    assert pgmm.compare(ran.results).index[0] == "3 clusters"
    faults = [each.text for each in review(ran.results["1 clusters"]) if not each.sound]
    assert faults and all(text in out for text in faults)


def dyadic_program(ran, out):
    table = ran.dyads.table().counts.toarray()
    shares, alike = table / table.sum(1, keepdims=True), table.sum(0) / table.sum()
    fitted = ran.guide.median()
    scores = [
        (table * np.log(np.where(table, chances, 1))).sum()
        for chances in (
            alike,
            (fitted["aspect_given_x"] @ fitted["y_given_aspect"]).numpy(),
            shares,
        )
    ]
    assert scores[2] > scores[1] > scores[0] + 0.7 * (scores[2] - scores[0])
    assert numbers(out) == pytest.approx([ran.losses[0], ran.losses[-1]], abs=1e-3)


def occlusion(ran, out):
    together, *data, after_seen, after_missing = numbers(out)
    assert together == pytest.approx(2, abs=0.6)
    assert [after_seen, after_missing] == pytest.approx(data, abs=0.08)
    assert after_missing > 1.5 * after_seen and len(ran.figure.axes) == 8


def own_chain(ran, out):
    order = ran.fit.parameters["level"].argsort()[[0, 2, 1]]
    found = ran.fit.parameters["moves"][order][:, order]
    torch.testing.assert_close(found, ran.truth["moves"], atol=0.08, rtol=0)
    assert ran.fit.parameters["noise"] == pytest.approx(0.4, abs=0.02)
    guessed = order.argsort()[ran.best.sel(step=3).values]
    assert (guessed == ran.drawn["state_3"]["value"]).double().mean() > 0.95
    assert pgmm.compare(ran.results).index[0] == "3 states"
    assert "'reading" in out.splitlines()[0] and "'reading" not in out.splitlines()[1]


def own_dyads(ran, out):
    assert pgmm.compare(ran.results).index[0] == "bursty"
    assert abs((ran.model.predict() == ran.truth).mean() - 0.5) > 0.48
    fails = dict(line.split(" fails: ") for line in out.splitlines() if " fails: " in line)
    assert "deviance" in fails["multinomial"] and "deviance" not in fails["bursty"]


def own_grammar(ran, out):
    assert ran.changed.parameters_["heading"].tolist() == pytest.approx(ran.angles, abs=0.2)
    assert pgmm.compare(ran.results).index[0] == "pointing"


def own_factor(ran, out):
    assert ran.model.summary()["factors"] == ["sizes"]
    chances = [float(line.split()[1]) for line in out.splitlines()]
    assert [chance > 0.5 for chance in chances] == [True, False, True, False]


def own_fast_path(ran, out):
    assert ran.found.sort(1).values.tolist() == [[0, 1, 2, 3]] * 3
    assert ran.posterior.lattice.fused and str(ran.found.tolist()) in out


def pyro_program(ran, out):
    assert ran.posterior.marginals()["aspect"].argmax(1).tolist()[::2] == [0, 0]
    assert (ran.posterior.marginals()["aspect"][1::2, -1] > 0.5).all()
    priors = poutine.condition(ran.model.grammar_.sample_parameters, ran.model.parameters_)
    clutter = torch.distributions.Poisson(ran.model.parameters_["clutter_rate"])
    joint = poutine.trace(priors).get_trace().log_prob_sum() + ran.posterior.log_likelihood().sum()
    assert numbers(out)[0] == pytest.approx(joint + clutter.log_prob(ran.scenes.count).sum())


def seed_words(ran, out):
    topics = [set(re.findall(r"'(\w+)'", line)) for line in out.splitlines()]
    assert topics == [{"wing", "lift", "drag"}, {"gene", "cell", "protein"}]


def sketch(ran, out):
    seen = ran.fitted.parameters_["observed_probability"][:, 0].tolist()
    assert seen == pytest.approx([0.9, 0.9, 0.9, 0.7], abs=0.12)
    assert out.rstrip().endswith("nodes after growth: 4")


def swap_inference(ran, out):
    em, *others = numbers(out)
    one_cluster = pgmm.OneSidedClustering(1, beta=1, smoothing=0.1).fit(ran.table)
    assert others == pytest.approx([em] * 4, rel=2e-3)
    assert em < 0.9 * one_cluster.perplexity(ran.table)


def swap_prior(ran, out):
    default, conjugate, other = (max(numbers(line)) for line in out.splitlines())
    assert (default, conjugate) == (round(17 / 22, 2), round(65 / 118, 2))  # the Dirichlets' modes
    assert 0.5 < other < conjugate


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_gives_its_result(script, demo, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script), str(demo.folder)])
    names = runpy.run_path(str(script), run_name="__main__")
    globals()[script.stem](SimpleNamespace(**names), capsys.readouterr().out)
