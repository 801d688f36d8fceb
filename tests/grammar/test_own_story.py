"""Scenes that are drawn under the user's factors and program, against closed forms."""

import math
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from problems import ARROW, KITE, LOOKS, SKETCH, data_for
from pyro import poutine
from scipy import stats
from synthetic import GEOMETRIES

import pgmm
from pgmm import plots
from pgmm.diagnostics.of_grammar import GrammarAdapter
from pgmm.grammar.sampling import draw_scenes
from pgmm.inference import ChainDP
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.models import NodeFactor, PairFactor, score_scenes
from pgmm.models.grammar.chains import Chains, Observability
from pgmm.models.grammar.clutter import PoissonClutter

KITES = replace(SKETCH, shares=[1, 1e-9])


def drawn(sketch, count=300):
    return draw_scenes(sketch.grammar, sketch.parameters, count, 0)


def chances_of_paths(size, seen, again=0.0, max_skip=2):
    """Each node is seen or missed in turn. A miss after a miss has further odds until the next."""
    rule, chances = Observability(max_skip), {}

    def gap(first, second, third):
        missed = range(second + 1, third)
        if not all(rule.may_miss(size, first, second, node) for node in missed):
            return 0
        last = seen if third < size and rule.may_miss(size, first, second, third) else 1
        return (1 - seen) ** len(missed) * last * math.exp(again * max(len(missed) - 1, 0))

    for bits in product([False, True], repeat=size):
        ends, chance = [-1, -1, *np.flatnonzero(bits).tolist(), size], 1
        for a, b, c in zip(ends, ends[1:], ends[2:], strict=False):
            chance *= gap(a, b, c) / sum(gap(a, b, other) for other in range(b + 1, size + 1))
        if chance:
            chances[tuple(ends[2:-1])] = chance
    return chances


def assert_paths(scenes, weights):
    counts, shares = Counter(tuple(s.nodes) for s in scenes), np.array([*weights.values()])
    assert counts.keys() <= weights.keys()
    expected = len(scenes) * shares / shares.sum()
    assert stats.chisquare([counts[path] for path in weights], expected).pvalue > 0.001


def test_a_factor_tilts_looks_and_paths_by_its_moment_generating_function():
    slope, variance = 2.0, 0.3**2
    tilt = NodeFactor(lambda part: slope * part.appearance[..., 0] * (part.node != 0) - 1.0)
    scenes = drawn(replace(KITES, factors={"tilt": tilt}))
    gains = [math.exp(slope**2 * variance / 2 * (node != 0) - 1) for node in range(4)]
    paths = chances_of_paths(4, 0.8).items()
    assert_paths(scenes, {path: p * math.prod(gains[n] for n in path) for path, p in paths})
    rows = [(n, float(s.appearance[t, 0])) for s in scenes for t, n in enumerate(s.nodes)]
    means = [np.mean([value for n, value in rows if n == node]) for node in range(4)]
    assert means == pytest.approx(LOOKS[:4, 0] + slope * variance * (np.arange(4) > 0), abs=0.07)


def test_weighted_moves_are_normalised_and_drawn_as_they_are_scored():
    def occluded(grammar, scenes):
        score_scenes(grammar, scenes, move_weights=2.0 * (grammar.chains.skipped - 1).clamp(min=0))

    assert_paths(drawn(replace(KITES, program=occluded)), chances_of_paths(4, 0.8, 2.0))
    chains, seen = Chains([3, 5], Observability()), torch.tensor([[0.7, 0.3]] * 8).double()
    moves = chains.reweighted(chains.move_log_probs(seen), 1.5 * (chains.skipped - 1).clamp(min=0))
    for aspect, size in enumerate(chains.sizes):
        for path, chance in chances_of_paths(size, 0.7, 1.5).items():
            triples = torch.tensor([-1, -1, *path, -2]).unfold(0, 3, 1).T
            assert moves[chains.move(torch.tensor(aspect), *triples)].sum().exp() == pytest.approx(
                chance
            )
    with pytest.raises(pgmm.InputError, match="a number for each"):
        chains.reweighted(moves, torch.zeros(3))


@pytest.mark.parametrize("geometry", ["upright", "any"])
def test_a_factor_of_nothing_leaves_the_usual_story(geometry):
    usual = pgmm.Sketch([KITE, ARROW], shares=[5, 3, 2], clutter=6, geometry=GEOMETRIES[geometry])
    own = replace(usual, factors={"nothing": PairFactor(lambda first, second: 0 * second.x)})

    def measured(scene):
        (first, second, *_, last), size = scene.position[: len(scene.nodes)], scene.log_size[0]
        bend = ((last - second) / (second - first)).angle()
        return len(scene.position), len(scene.nodes), (last - first).abs() / size.exp(), bend

    first, second = drawn(usual, 150), drawn(own, 150)
    assert np.bincount([s.aspect for s in second]) / 150 == pytest.approx([0.5, 0.3, 0.2], abs=0.1)
    first, second = (
        np.array([measured(s) for s in e if len(s.nodes) > 2]) for e in (first, second)
    )
    assert stats.ks_2samp(first, second, method="asymp").pvalue.min() > 0.001


class Busier(PoissonClutter):
    def log_prob(self, rate, count):
        return super().log_prob(1.5 * rate, count)

    def log_gain(self, rate, count):
        return super().log_gain(1.5 * rate, count)


def test_an_edited_program_acts_on_the_aspects_the_clutter_and_its_own_sites():
    def edited(grammar, scenes):
        heading = pyro.sample("heading", dist.Normal(1.0, 1e-3))
        points = NodeFactor(lambda p: dist.VonMises(heading, 4.0).log_prob(p.angle) + 1.838)
        changed = replace(grammar.with_components(clutter=Busier()), null_offsets=(math.log(4),))
        score_scenes(changed, scenes, factors={"points": points})

    scenes = drawn(replace(SKETCH, program=edited))
    assert np.mean([scene.aspect for scene in scenes]) == pytest.approx(0.5, abs=0.09)
    assert np.mean([len(s.position) - len(s.nodes) for s in scenes]) == pytest.approx(6, abs=0.45)
    angles = torch.cat([scene.angle[: len(scene.nodes)] for scene in scenes])
    assert stats.kstest(np.angle(np.exp(1j * (angles.numpy() - 1))), "vonmises", (4,)).pvalue > 1e-3


def test_what_is_forbidden_is_never_drawn_and_a_hopeless_factor_is_named():
    def forbidding(where):
        factor = NodeFactor(lambda part: torch.where(where(part), -math.inf, 0.0))
        return pgmm.Sketch([KITE, ARROW], shares=[9, 1, 1e-30], factors={"no": factor})

    scenes = drawn(forbidding(lambda part: (part.aspect == 1) | (part.node == 1)), 30)
    assert len(scenes) == 30 and all(s.aspect == 0 and 1 not in s.nodes for s in scenes)
    with pytest.raises(pgmm.InputError, match="forbid nearly every object"):
        drawn(forbidding(lambda part: part.node >= 0), 1)
    sharp = NodeFactor(lambda part: -1e4 * part.appearance.square().sum(-1))
    with pytest.warns(pgmm.PgmmWarning, match="only roughly"):
        drawn(replace(KITES, factors={"sharp": sharp}), 1)


def test_the_predictive_checks_follow_a_factor():
    rare = NodeFactor(lambda part: -2.0 * (part.node == 3))
    grammar = replace(KITES, factors={"rare": rare}).grammar
    scenes = grammar.components.background.encode(data_for("grammar") * 10)
    problem = GrammarProblem(grammar, scenes, KITES.parameters, ChainDP())
    with pgmm.inference.problem.isolated(0), poutine.block():
        checked = GrammarAdapter(problem, [*range(300)]).simulate(problem.start)
    weights = {path: p * math.exp(-2 * (3 in path)) for path, p in chances_of_paths(4, 0.8).items()}
    parts = np.average([*map(len, weights)], weights=[*weights.values()])
    assert checked["parts_observed"].double().mean() == pytest.approx(parts, abs=0.12)
    assert checked["features"].double().mean() == pytest.approx(parts + 4, abs=0.4)
    assert checked["triplet_misfit"].square().nanmean() == pytest.approx(3.3, abs=0.7)


def test_the_plot_shows_the_scenes_that_are_sampled():
    figure = plots.samples(SKETCH, 5, seed=2)
    for axes, scene in zip(
        figure.axes, draw_scenes(SKETCH.grammar, SKETCH.parameters, 5, 2), strict=True
    ):
        assert [int(text.get_text()) for text in axes.texts] == scene.nodes
        assert len(axes.collections[0].get_paths()) == len(scene.position) - len(scene.nodes)
    with pytest.raises(pgmm.InputError, match="needs a GrammarModel"):
        plots.samples(pgmm.AspectModel(2))
