"""Structure learning on scenes drawn from a known grammar."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic import GEOMETRIES, planted, random_features, sampled_features

from pgmm import InputError
from pgmm.grammar.keypoint_learning import _against_clutter
from pgmm.inference.grammar.pursuit.alignment import Alignment, pose_gains
from pgmm.inference.grammar.pursuit.search import Search
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.pursuit.structure import StructureFit, _refitted
from pgmm.inference.grammar.pursuit.trials import FIRST_PHOTOS
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.models import GaussianAppearance, NodeFactor
from pgmm.models.grammar.background import Background

pytestmark = pytest.mark.slow


def pursue(components, photos, max_aspects=4, **settings):
    scenes, generator = components.background.encode(photos), torch.Generator().manual_seed(0)
    words = Words.learn(scenes, 60, components.appearance, generator)
    components = replace(components, part_covariance=words.pooled_covariance)
    aspects = Search(components, scenes, words, Pursuit(**settings), generator).run(max_aspects)
    return StructureFit.of(components, aspects, scenes, Pursuit().dp, 6)


@pytest.mark.parametrize(
    ("pose", "sizes"),
    [
        ("upright", [7, 5]),
        pytest.param("any", [6, 4], marks=pytest.mark.slow),
        pytest.param("upright", [8], marks=pytest.mark.slow),
    ],
)
def test_the_planted_aspects_nodes_and_shapes_are_recovered(pose, sizes):
    grammar, truth = planted(sizes, GEOMETRIES[pose])
    fit = pursue(grammar.components, sampled_features(grammar, truth, 200))
    assert sorted(fit.grammar.chains.sizes) == sorted(sizes)

    distance, row = torch.cdist(fit.em.parameters["appearance.mean"], truth["appearance.mean"]).min(
        1
    )
    assert distance.max() < 0.4 and sorted(row.tolist()) == [*range(sum(sizes))]
    shares = fit.em.parameters["aspect_probability"]
    for number, rows in enumerate(row.split(fit.grammar.chains.sizes)):
        [aspect] = grammar.chains.aspect_of[rows].unique().tolist()
        assert abs(shares[number] - truth["aspect_probability"][aspect]) < 0.1
        true_shape = grammar.templates[aspect].normalised().position[grammar.chains.node_of[rows]]
        agreement = (fit.grammar.templates[number].position * true_shape.conj()).mean()
        assert (agreement.abs() if pose == "any" else agreement.real) > 0.98


def framed(grammar, truth, count):
    """Photos whose object lies at about one place and size, among 20 features of clutter."""
    rng, [template], photos = np.random.default_rng(0), grammar.templates, []
    nodes = len(template)
    for _ in range(count):
        photo = random_features(rng, 20 + nodes, 8)
        place = torch.view_as_real(template.position).numpy() + rng.normal(0, 0.05, (nodes, 2))
        photo.position[:nodes] = (100, 50) + rng.normal(0, 2, 2) + 35 * place
        photo.radius[:] = photo.unit * rng.lognormal(-3, 0.5, len(photo))  # as the background's
        photo.radius[:nodes] = 35 * template.log_size.exp().numpy() * rng.lognormal(0, 0.1, nodes)
        photo.descriptor[:nodes] = rng.normal(truth["appearance.mean"].numpy(), 0.1**0.5)
        photos.append(photo)
    return photos


@pytest.mark.parametrize("count", [30, FIRST_PHOTOS + 1])
@pytest.mark.parametrize("opening", ["frame", "triplet"])
def test_either_opening_alone_recovers_a_framed_object(opening, count):
    grammar, truth = planted([6], GEOMETRIES["upright"])
    fit = pursue(grammar.components, framed(grammar, truth, count), 1, openings=(opening,))
    usual = fit.em.parameters["observed_probability"][:, 0] > 0.8  # a few photos allow chance nodes
    distances = torch.cdist(fit.em.parameters["appearance.mean"][usual], truth["appearance.mean"])
    assert sorted(distances.argmin(1).tolist()) == [*range(6)] and distances.amin(1).max() < 0.5


@pytest.mark.parametrize("openings", [(), ("frames",), "frame"])
def test_unknown_openings_are_refused(openings):
    with pytest.raises(InputError, match="openings must be some of"):
        Pursuit(openings=openings)


def test_growth_stops_at_once_on_pure_clutter():
    grammar, _ = planted([3], GEOMETRIES["upright"])
    rng = np.random.default_rng(0)
    fit = pursue(grammar.components, [random_features(rng, 30, 8) for _ in range(80)])
    assert fit.grammar.chains.sizes == (3,) and fit.score < 0


def test_a_users_factor_changes_the_structure_that_is_learnt():
    grammar, truth = planted([7], GEOMETRIES["upright"])
    unwanted = truth["appearance.mean"][2]
    veto = NodeFactor(lambda part: -50.0 * ((part.appearance - unwanted).norm(dim=-1) < 1.6))
    components = replace(grammar.components, factors={"veto": veto})
    fit = pursue(components, sampled_features(grammar, truth, 150))
    assert fit.grammar.chains.sizes == (6,)
    assert (fit.em.parameters["appearance.mean"] - unwanted).norm(dim=1).min() > 1.6


@pytest.mark.parametrize("share", [0.05, 0.15])
def test_stray_matches_neither_move_nor_widen_a_templates_node(share):
    [template], rng = planted([8], GEOMETRIES["upright"])[0].templates, np.random.default_rng(0)
    layouts, matched = template.layouts(), torch.arange(8).repeat(64, 1)

    def refitted(position):
        columns = position, layouts.log_size, layouts.angle
        return _refitted(template, Alignment(torch.arange(64), matched, torch.zeros(64), *columns))

    strays = torch.from_numpy((rng.random((64, 8)) < share) * rng.uniform(1, 3, (64, 8)))
    clean, spoilt = refitted(layouts.position), refitted(layouts.position + strays)
    assert (spoilt.position - clean.position).abs().max() < 0.03
    assert (spoilt.position_spread / clean.position_spread).max() < 1.7


def test_a_node_that_stays_with_the_frame_gains_nothing_from_the_pose():
    [template] = planted([8], GEOMETRIES["upright"])[0].templates
    layouts, matched = template.layouts(), torch.arange(8).repeat(64, 1)
    moves = 0.5 * torch.randn(64, 1, dtype=torch.complex128) * (torch.arange(8) != 5)
    scenes = replace(layouts, position=layouts.position + moves)
    aligned = Alignment.of(template, scenes, matched, torch.ones(64, dtype=torch.bool), False)
    gain, error = pose_gains(template, aligned, scenes, False)
    assert gain[5] + error[5] < 0 and ((gain > 1.5) == (torch.arange(8) != 5)).all()


def test_one_aspect_is_grown_from_objects_that_face_both_ways():
    grammar, truth = planted([7], GEOMETRIES["upright"])
    both = replace(grammar.components.background, mirror=lambda looks: looks[:, ::-1].copy())
    grammar = replace(grammar.with_components(background=both), mirrors=True)
    fit = pursue(grammar.components, sampled_features(grammar, truth, 120))
    assert fit.grammar.chains.sizes == (7,)
    assert 0.3 < fit.mirrored[fit.alignments[0].images].double().mean() < 0.7
    assert fit.em.parameters["aspect_probability"][0] > truth["aspect_probability"][0] - 0.12


def test_under_a_uniform_background_the_object_is_learnt_and_not_the_commonest_look():
    grammar, truth = planted([6], GEOMETRIES["upright"])
    rng, photos = np.random.default_rng(0), framed(grammar, truth, 60)
    empty = [random_features(rng, 26, 8) for _ in range(60)]
    for photo in photos + empty:  # as straight edges are: everywhere, and all alike
        photo.descriptor[-12:] = rng.normal(1.5, 0.2, (12, 8))
    density = Background.fit(photos, 8, uniform=True)
    scenes, null = _against_clutter(density.encode(photos), density.encode(empty), 0)
    words = Words.learn(scenes, 30, GaussianAppearance(), generator := torch.Generator())
    components = replace(
        grammar.components, background=density, part_covariance=words.pooled_covariance
    )
    [nodes] = Search(components, scenes, words, Pursuit(), generator).run(1, null=null)
    learnt = torch.from_numpy(density.basis.restore(nodes.mean.numpy()))
    assert torch.cdist(truth["appearance.mean"], learnt).amin(1).max() < 0.5
    assert (learnt - 1.5).norm(dim=1).min() > 1
