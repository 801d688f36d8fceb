"""What each block of Python in the docs must give, by page and in order.

A check is given the names that the page has defined so far, and what its block printed.
"""

import json
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import torch
from planted import plant
from pyro import poutine
from scipy import stats
from synthetic import random_grammar, random_scenes

import pgmm
from pgmm.inference import EM, MAP, ChainDP

SUBJECTS = [[f"{a}{b}{b}" for b in "abcdefghijkl"] for a in "pqrstuvz"]  # the words of posts.csv
SUBJECTS[0][:3] = "shuttle", "orbit", "launch"


def _lines_of(model, folder):
    return [
        f"{record.image} {record.probability} {[found.box for found in record.objects]}"
        for record in model.detect(folder)
    ]


def _has_learnt_the_photos(model):
    return model.summary()["photos"] == 7 and model.score("photos") > 0


def _is_a_picture(path):
    return matplotlib.image.imread(path)[..., :3].std() > 0.05


def readme(ran, out):
    assert _has_learnt_the_photos(ran.model)
    assert out.splitlines() == _lines_of(ran.model, "new-photos/")


def recommended(ran, out):
    seen, rows = plant("aspect").train, [line.split() for line in out.splitlines()[1:6]]
    assert [(x, rank) for _, x, _, rank, _ in rows] == [("d00", rank) for rank in "12345"]
    assert not any(seen[0, int(y[1:])] for _, _, y, _, _ in rows)


def head_learnt(ran, out):
    assert int(out.split()[0]) == pytest.approx(17, abs=2)
    assert ran.summary["no_object_share"] == pytest.approx(0.25, abs=0.04)


def head_found(ran, out):
    there, box, absent = out.splitlines()
    assert float(there.split()[1]) > 0.5 > float(absent.split()[1]) and "box" in box


def head_drawn(ran, out):
    assert _is_a_picture("parts.jpg")


def subjects_found(ran, out):
    found = [{*line.split()[1:]} for line in out.splitlines()]
    assert sorted(next(n for n, own in enumerate(SUBJECTS) if top <= {*own}) for top in found) == [
        *range(8)
    ]


def subjects_cohere(ran, out):
    assert min(json.loads(out)) > 0.3 and _is_a_picture("topics.png")


def text_folded_in(ran, out):
    top = ran.topics.top(5).query(f"cluster == {ran.shares.argmax()}")
    assert {*top["y"]} <= {*SUBJECTS[0]} and ran.shares.max() > 0.5


def weather_drawn(ran, out):
    assert ran.rain.shape == (60, 30) and 0.5 < ran.rain.mean() < 4


def weather_fitted(ran, out):
    torch.testing.assert_close(ran.fit.parameters, ran.truth, atol=0.05, rtol=0.05)
    assert out.count("exact") == 2


def weather_inferred(ran, out):
    truth = torch.stack([ran.drawn[f"state_{t}"]["value"] for t in range(60)])
    found = torch.tensor(ran.marginals.argmax("state_value").values.T)
    assert (found == truth).double().mean() > 0.9 and _is_a_picture("weather.png")


def weather_checked(ran, out):
    means = ran.result.posterior["rate"].mean(("chain", "draw")).values
    assert means == pytest.approx([0.5, 4], rel=0.1) and "'rain.persistence': True" in out


def diagnosis(ran, out):
    shares = ran.result.posterior["aspect_probability"]
    assert shares.shape == (2, 8, len(ran.model.grammar_.templates) + 1)
    assert np.allclose(shares.sum("aspect"), 1) and shares.std(("chain", "draw")).min() > 0
    assert "R-hat" in out and "False" in out  # eight draws are too few, and it must say so


def explanation(ran, out):
    aspects, matches = ran.explanation.aspects, ran.explanation.matches
    assert aspects.sum() == pytest.approx(1) and aspects["none"] < 0.01
    assert 0.9 < matches.groupby(["aspect", "node"])["probability"].sum().max() < 1 + 1e-9
    assert _is_a_picture("posterior.jpg")


def topics(ran, out):
    data, perplexity = plant("aspect"), float(out.split()[0])
    truth, alike = (
        np.exp(-(data.train * np.log(np.where(data.train, chances, 1))).sum() / data.train.sum())
        for chances in (data.chances, data.train.sum(0) / data.train.sum())
    )
    assert perplexity < truth + 0.1 * (alike - truth)
    assert pgmm.load("topics.pgmm").perplexity("test.csv") == pytest.approx(perplexity)


def own_table(ran, out):
    counts = torch.from_numpy(ran.dyads.table().counts.toarray())
    expected = (counts * (ran.left.softmax(1) @ ran.right.softmax(1)).log()).sum()
    assert float(out) == pytest.approx(float(expected))


def own_formulas(ran, out):
    grammar, parameters = random_grammar([4], ran.Sheared())
    program, scenes = (
        poutine.condition(pgmm.models.score_scenes, parameters),
        random_scenes(grammar, [6]),
    )
    own, in_torch, unsheared = (
        ChainDP(backend=backend).posterior(
            program, grammar.with_components(geometry=kind()), scenes
        )
        for backend, kind in (
            ("kernel", ran.Sheared),
            ("torch", ran.Sheared),
            ("torch", pgmm.models.ConditionalGeometry),
        )
    )
    assert own.lattice.fused and own.lattice.tables is None
    torch.testing.assert_close(own.branch_log_weights(), in_torch.branch_log_weights())
    assert not torch.allclose(own.branch_log_weights(), unsheared.branch_log_weights())


def swapped_inference(ran, out):
    assert ran.last.inference == MAP(start=EM(max_steps=5))
    assert ran.last.summary()["inference"] == "map" and ran.last.trace_[-1] > ran.last.trace_[0]


def chained_methods(ran, out):
    assert ran.last.shape == (2, 8, len(ran.model.grammar_.templates) + 1)
    held = "appearance.mean"
    assert torch.equal(ran.exact.parameters[held], ran.rough.parameters[held])
    assert not torch.equal(ran.rough.parameters[held], ran.model.parameters_[held])


def priors(ran, out):
    model = ran.last.set_params(beta=1, smoothing=0.1, restarts=1).fit("pairs.csv")
    assert model.parameters_["aspect_given_x"].min() >= 0.5 / (60 + 8 * 0.5) - 1e-9


def own_appearance(ran, out):
    values, mean = torch.randn(2, 3).double()
    found = ran.LaplaceAppearance().log_density(values, mean, 2 * torch.eye(3).double())
    assert float(found) == pytest.approx(stats.laplace.logpdf(values, mean, 0.5).sum())


def plots(ran, out):
    assert _is_a_picture("parts.png") and _is_a_picture("matrix.png")


def one_job(ran, out):
    assert len(ran.records) == 2 and ran.records == ran.model.detect("new/")


def saved_and_loaded(ran, out):
    assert _has_learnt_the_photos(ran.model) and ran.model.summary()["pose"] == "any"
    assert out.splitlines() == _lines_of(ran.model, "new/")


def own_factor(ran, out):
    model = ran.model
    assert _has_learnt_the_photos(model) and model.summary()["factors"] == ["sizes"]
    program, scenes = (
        poutine.condition(pgmm.models.score_scenes, model.parameters_),
        model.scenes("photos"),
    )
    paid, free = (
        ChainDP().posterior(program, grammar, scenes).log_likelihood().sum()
        for grammar in (model.grammar_, model.grammar_.with_components(factors={}))
    )
    assert paid < free


def kite(ran, out):
    seen = ran.fitted.parameters_["observed_probability"][:, 0].tolist()
    assert seen == pytest.approx([0.9, 0.9, 0.9, 0.7], abs=0.12)
    assert ran.grown.grammar_.chains.sizes == (4,)  # there is nothing more to find


def occluded_kites(ran, out):
    assert len(ran.hidden) == 10 and ran.hidden[0].descriptor.shape[1] == 4


def pointed_at(ran, out):
    [template], [x, y, _] = ran.sketch.grammar.templates, np.transpose(ran.discs)
    assert len(ran.photo.features) > 100 and ran.sketch.parameters["appearance.mean"].shape == (
        4,
        40,
    )
    assert (
        np.corrcoef(
            [*template.position.real, *template.position.imag], [*x - x.mean(), *y - y.mean()]
        )[0, 1]
        > 0.95
    )


def own_program(ran, out):
    grid = np.linspace(-3, 5, 8001)[:, None]
    each = stats.norm.pdf(ran.data.numpy(), grid) + stats.norm.pdf(ran.data.numpy())
    mode = grid[(stats.norm.pdf(grid[:, 0]) * each.prod(1)).argmax(), 0]
    assert float(ran.result.parameters["mean"]) == pytest.approx(mode, abs=0.02)
    assert ran.posterior.posterior["mean"].shape == (2, 8) and "'mean': 'exact'" in out
    assert ran.states["on"].dims == ("step", "on_value")
    assert pgmm.load("fit.pgmm").objectives == ran.result.objectives


def graphs(ran, out):
    assert "aspect_given_x -> aspect" in ran.last.source and "aspect -> y" in ran.last.source
    assert Path("topics.gv").read_text() == ran.last.source


CHECKS = {
    "README.md": [readme, recommended],
    "diagnostics.md": [diagnosis, explanation],
    "dyads.md": [topics],
    "fast-paths.md": [own_table, own_formulas],
    "inference.md": [swapped_inference, chained_methods],
    "own-programs.md": [own_program],
    "priors.md": [priors, own_appearance],
    "reports.md": [plots],
    "speed.md": [one_job],
    "tutorial-photos.md": [head_learnt, head_found, head_drawn],
    "tutorial-program.md": [weather_drawn, weather_fitted, weather_inferred, weather_checked],
    "tutorial-topics.md": [subjects_found, subjects_cohere, text_folded_in],
    "usage.md": [saved_and_loaded, own_factor],
    "writing-a-model.md": [kite, pointed_at, occluded_kites, graphs],
}
