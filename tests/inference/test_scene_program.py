"""The scene program against stock Pyro and planted weights, and the guide's geometry."""

import numpy as np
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
from pgmm.inference.scene.guide import WINDOW, Guide, cell_centres
from pgmm.inference.scene.posterior import category_posterior, fit_weights, true_categories
from pgmm.inference.scene.training import Example
from pgmm.models.scene.program import Candidates, score_candidates

WEIGHTS = {
    "presence_bias": torch.tensor([-0.7]).double(),
    "presence_weight": torch.tensor([0.6, 0.9, 0.0, 0.4, -0.5, -0.2]).double(),
    "naming_weight": torch.tensor([0.2, 0.9, 0.3]).double(),
}


def candidates(count, categories=3, factors=1.0):
    naming = (2 * torch.randn(count, categories, 3)).log_softmax(1)
    parts = torch.randn(count, 6), naming, factors * torch.randn(count)
    return Candidates(*(each.double() for each in parts))


@pytest.mark.parametrize("categories", [1, 3])
def test_the_posterior_is_stock_pyros_and_that_of_brute_force(categories):
    given = candidates(7, categories)
    found = category_posterior(WEIGHTS, given).exp()
    model = poutine.condition(score_candidates, WEIGHTS)
    stock = TraceEnum_ELBO(max_plate_nesting=1).compute_marginals(model, lambda _: None, given)
    assert_close(found, stock["category"].probs)
    for own, (presence, naming, factor) in zip(found, zip(*given, strict=True), strict=True):
        odds = (WEIGHTS["presence_bias"] + presence @ WEIGHTS["presence_weight"] + factor).exp()
        named = (naming.exp() ** WEIGHTS["naming_weight"]).prod(1)
        joint = torch.cat([odds * named / named.sum(), torch.ones(1)])
        assert_close(own, joint / joint.sum())


def test_planted_weights_are_recovered():
    given = candidates(4000, factors=0)
    truth = category_posterior(WEIGHTS, given).exp().multinomial(1)[:, 0]
    assert_close(fit_weights([given], [truth]), WEIGHTS, atol=0.12, rtol=0)


def test_without_candidates_the_weights_are_the_priors():
    found = fit_weights([candidates(0)], [torch.zeros(0).long()])
    assert found["naming_weight"].tolist() == pytest.approx([0.25, 0.5, 0], abs=0.01)
    assert category_posterior(found, candidates(0)).shape == (0, 4)


def test_a_true_box_is_given_to_one_candidate():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30], [20, 0, 24, 10]])
    true = torch.tensor([[20.0, 0, 30, 10], [1, 1, 10, 10], [20, 20, 30, 31]])
    assert true_categories(boxes, true, torch.tensor([0, 1, 2]), 3).tolist() == [1, 3, 2, 3]
    assert true_categories(boxes, true[:0], torch.tensor([]), 3).tolist() == [3] * 4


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
    boxes = Guide(8, 2).eval().propose(grid).boxes.view(*shape, 4)
    assert iou(boxes[top + 1, left + 2], torch.tensor([left, top, left + 5, top + 3])) > 0.7


def test_each_box_weighs_alike_in_an_example_whatever_its_size():
    boxes = torch.tensor([[1.2, 1.2, 1.9, 1.9], [5, 4, 15, 14], [14, -30, 20, -20]])
    example = Example.of(torch.zeros(1), boxes, torch.arange(3), torch.ones(WINDOW**2))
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
