"""The scene program against stock Pyro and planted weights, and the guide's geometry."""

from itertools import product

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from torch.testing import assert_close

from pgmm.detection.truth import intersection_over_union
from pgmm.features.extractors.dinov2 import _by_tiles
from pgmm.inference.scene.boxes import distinct, generalised_iou, iou
from pgmm.inference.scene.guide import WINDOW, Guide, cell_centres, extents
from pgmm.inference.scene.posterior import SceneModel, matches
from pgmm.inference.scene.training import Example, log_likelihood, sample
from pgmm.models.families.base import prior_modes
from pgmm.models.scene.program import Candidates, Known, scene_families, score_candidates

PLANTED = {
    "scene.presence": [-0.7, 0.6, 1.2, 0.9, 0.0, 0.3, 0.4, -0.5, -0.2],
    "scene.naming": [0.2, 0.4, 0.05, 0.7],
    "scene.membership": [1.0, 0.8],
    "scene.owner": [-1.0, 1.2, 1.5, -2.5],
    "scene.box": [0.7, -2.0],
}


def planted(odds):
    values = PLANTED | {"scene.category_odds": odds}
    weights = {site: torch.tensor(each).double() for site, each in values.items()}
    return SceneModel(
        scene_families(len(odds), {"scene.membership": dist.Normal(0.0, 3.0)}), weights
    )


def candidates(count, categories=3, factors=1.0):
    naming, presence = (2 * torch.randn(count, categories, 4)).log_softmax(1), torch.randn(count, 9)
    presence[:, 0] = 1
    parts = presence, naming, 2 * torch.randn(count, categories), factors * torch.randn(count)
    return Candidates(*(each.double() for each in parts))


@pytest.mark.parametrize("odds", [[0.0], [0.5, -2.0, 0.0]])
def test_the_posterior_is_stock_pyros_and_that_of_brute_force(odds):
    scene, given = planted(odds), candidates(7, len(odds))
    found, weights = scene.categories(given).exp(), [*scene.weights.values()]
    model = poutine.condition(score_candidates, scene.weights)
    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    stock = elbo.compute_marginals(model, lambda *_: None, scene.families, given)
    assert_close(found, stock["category"].probs)
    for own, (presence, naming, likeness, factor) in zip(
        found, zip(*given, strict=True), strict=True
    ):
        named, joint = (naming.exp() ** weights[1]).prod(1), torch.zeros(len(odds) + 1).double()
        for is_object, category, is_member in product((0, 1), range(len(odds)), (0, 1)):
            chances = (presence @ weights[0]).sigmoid(), (1 + 0.8 * likeness[category]).sigmoid()
            term = named[category] / named.sum()
            for happens, chance in zip((is_object, is_member), chances, strict=True):
                term = term * (chance if happens else 1 - chance)
            if is_object and is_member:
                joint[category] += term * (factor + odds[category]).exp()
            else:
                joint[-1] += term
        assert_close(own, joint / joint.sum())


def test_unchecked_classes_make_names_doubtful_and_leave_presence_as_it_is():
    scene, given = planted([0.0] * 3), candidates(9, factors=0)
    given = given._replace(likeness=given.likeness * 0 + 40)
    model = poutine.condition(score_candidates, scene.weights)
    elbo, checked = TraceEnum_ELBO(max_plate_nesting=1), scene.categories(given).exp()
    found = elbo.compute_marginals(model, lambda *_: None, scene.families, given, 0.6)["category"]
    assert_close(found.probs[:, :3], 0.7 * checked[:, :3] + 0.1 * (1 - checked[:, 3:]))


def test_planted_weights_are_recovered():
    scene, given = planted([0.0] * 3), candidates(6000, factors=0)
    looks, signs, pulls = 2 * torch.randn(3000), torch.randn(20_000, 4), torch.randn(3000) / 4
    signs[:, 0], errors = (
        1,
        0.7 * pulls + np.exp(-2) * torch.distributions.StudentT(4).sample([3000]),
    )
    assert_close(scene.owners(signs.double()), signs.double() @ scene.weights["scene.owner"])
    known = Known(
        given,
        scene.categories(given).exp().multinomial(1)[:, 0],
        *(each.double() for each in (looks, (1 + 0.8 * looks).sigmoid().bernoulli(), signs)),
        scene.owners(signs.double()).sigmoid().bernoulli().long(),
        *(each.double() for each in (pulls, errors, torch.zeros(()))),
    )
    assert_close(SceneModel.fit(scene.families, known).weights, scene.weights, atol=0.12, rtol=0.05)


def test_with_nothing_known_the_weights_are_the_priors():
    families, none = scene_families(3, {}), torch.zeros(0).double()
    known = Known(
        Candidates.none(3),
        none.long(),
        none,
        none,
        none.view(0, 4),
        none.long(),
        none,
        none,
        none.sum(),
    )
    found = SceneModel.fit(families, known)
    assert_close(found.weights, prior_modes(families), atol=0.01, rtol=0)
    assert found.categories(Candidates.none(3)).shape == (0, 4)


def test_a_true_box_is_given_to_one_candidate():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30], [20, 0, 24, 10]])
    true = torch.tensor([[20.0, 0, 30, 10], [1, 1, 10, 10], [20, 20, 30, 31]])
    assert matches(boxes, true).tolist() == [1, -1, 2, -1]
    assert matches(boxes, true[:0]).tolist() == [-1] * 4


def owners_in(boxes, rows, columns):
    """The last box has an outline, which fills it."""
    places = cell_centres(rows, columns)
    inside = ((places > boxes[-1, :2]) & (places < boxes[-1, 2:])).all(1)
    return torch.where(inside, len(boxes) - 1, -1).short()[:, None].repeat(1, 4)


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 11)), min_size=1, max_size=9))
def test_the_box_of_a_sure_mask_is_that_around_its_tokens(cells):
    rows, columns = torch.tensor(cells).T
    mask = torch.full((9, 12), -30.0).index_put((rows, columns), torch.tensor(30.0))
    expected = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert_close(extents(mask), torch.tensor(expected).float())


def test_a_mirrored_example_is_the_example_of_the_mirrored_scene():
    tokens, weights = torch.randn(7, 9, 3), torch.rand(7, 9)
    boxes = torch.tensor([[0.2, 1.1, 2.9, 3.2], [4.1, 2.2, 8.4, 6.3]])
    other = torch.stack([9 - boxes[:, 2], boxes[:, 1], 9 - boxes[:, 0], boxes[:, 3]], 1)
    first, second = (
        Example.of(grid, own, torch.arange(2), weight.flatten(), owners_in(own, 7, 9))
        for grid, own, weight in [
            (tokens, boxes, weights),
            (tokens.flip(1), other, weights.flip(1)),
        ]
    )
    assert_close(first.mirrored(), second)


def test_the_loss_on_sampled_tokens_is_on_average_that_on_all(monkeypatch):
    monkeypatch.setattr("pgmm.inference.scene.training.DROPOUT", 0)
    tokens = torch.nn.functional.normalize(torch.randn(14, 18, 8), dim=2)
    boxes, random = torch.tensor([[1.2, 1.2, 2.9, 2.9], [5, 4, 15, 13]]), np.random.default_rng(0)
    example = Example.of(tokens, boxes, torch.arange(2), torch.rand(252), owners_in(boxes, 14, 18))
    batch = Example(*(each[None] for each in example))
    guide = Guide(8, 2).requires_grad_(False)
    sampled = np.mean([log_likelihood(guide, *sample(batch, random)) for _ in range(50)])
    monkeypatch.setattr("pgmm.inference.scene.training.ASKED", 8000)
    assert sampled == pytest.approx(float(log_likelihood(guide, *sample(batch, random))), rel=0.02)


sides = st.tuples(*[st.floats(0, 9)] * 2, *[st.floats(10, 19)] * 2)


@given(st.lists(sides, min_size=1, max_size=8), st.floats(0, 30))
def test_the_boxes_that_are_kept_differ_and_stand_for_all_the_others(listed, shift):
    boxes = torch.tensor(listed).double() + shift * (torch.arange(len(listed)) % 2)[:, None]
    overlaps = iou(boxes[:, None], boxes)
    expected = [[intersection_over_union(a, b) for b in boxes.tolist()] for a in boxes.tolist()]
    assert_close(overlaps, torch.tensor(expected, dtype=torch.float64))
    assert (generalised_iou(boxes[:, None], boxes) <= overlaps + 1e-9).all()
    kept, votes = distinct(boxes, torch.linspace(1, 0.1, len(boxes)).double(), 99)
    assert kept[0] == 0 and (overlaps[kept][:, kept].triu(1) <= 0.5).all()
    assert (overlaps[kept].amax(0) > 0.5).all()
    assert_close(votes.sum(1), torch.ones(len(kept)).double())


@pytest.mark.parametrize(
    ("shape", "corner"), [((14, 18), (3, 9)), ((12, 50), (5, 29)), ((41, 37), (21, 14))]
)
def test_an_untrained_guide_boxes_like_tokens_wherever_the_windows_fall(shape, corner):
    grid, (top, left) = torch.eye(8)[0].repeat(*shape, 1), corner
    grid[top : top + 3, left : left + 5] = torch.eye(8)[1]
    boxes = Guide(8, 2).eval().propose(grid)[0].boxes.view(*shape, 4)
    assert iou(boxes[top + 1, left + 2], torch.tensor([left, top, left + 5, top + 3])) > 0.7


def test_each_box_weighs_alike_in_an_example_whatever_its_size():
    boxes = torch.tensor([[1.2, 1.2, 1.9, 1.9], [5, 4, 15, 14], [14, -30, 20, -20]])
    tokens, owners = torch.zeros(WINDOW, WINDOW, 1), owners_in(boxes, WINDOW, WINDOW)
    example = Example.of(tokens, boxes, torch.arange(3), torch.ones(WINDOW**2), owners)
    shares = example.categories.bincount(example.share, 3)
    assert shares.tolist() == pytest.approx([1, 1, 0])
    middle = (cell_centres(WINDOW, WINDOW) == torch.tensor([9.5, 8.5])).all(1)
    assert example.boxes[middle].tolist() == boxes[1:2].tolist()


@given(st.integers(1, 50), st.integers(1, 50))
def test_tiles_put_each_patch_in_its_place_at_a_linear_cost(rows, columns):
    def forward(pixels):
        seen.append(pixels.shape[:2])
        tokens = np.vstack([np.zeros((3, 1)), pixels[::2, ::2, :1].reshape(-1, 1)])  # registers too
        return tokens, -tokens

    forward.patch, seen = 2, []
    numbers = np.arange(rows * columns).reshape(rows, columns)
    tokens, attention = _by_tiles(forward, np.kron(numbers, np.ones((2, 2)))[..., None])
    assert tokens[1:, 0].tolist() == (-attention[:, 0]).tolist() == numbers.ravel().tolist()
    assert np.max(seen) <= 32 and len(seen) <= (rows / 13 + 1) * (columns / 13 + 1)
