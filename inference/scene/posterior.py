"""The scene program's posterior over categories, and the mode of its weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pgmm.inference.methods.point import MAP
from pgmm.inference.ownership.words import token_posterior
from pgmm.inference.problem import Problem
from pgmm.inference.scene.boxes import SAME, iou
from pgmm.models.families.base import Parameters
from pgmm.models.scene.program import NAMING, PRESENCE, Candidates, score_candidates

SHAPES = {
    "presence_bias": (1,),
    "presence_weight": (len(PRESENCE),),
    "naming_weight": (len(NAMING),),
}


def category_posterior(weights: Parameters, candidates: Candidates) -> Tensor:
    """``(candidates, categories + 1)`` log probabilities. The last is of none."""
    if not len(candidates.presence):  # Pyro has no empty plate
        return candidates.naming.new_zeros(0, candidates.naming.shape[1] + 1)
    return token_posterior(score_candidates, weights, candidates).logits["category"].log_softmax(1)


def fit_weights(candidates: Sequence[Candidates], truth: Sequence[Tensor]) -> Parameters:
    """The mode, given the true category of some photos' candidates."""
    every = Candidates(*map(torch.cat, zip(*candidates, strict=True)))
    known = torch.cat([*truth])
    if not len(known):  # a candidate that is surely none moves no weight
        every = Candidates(*(each.new_zeros(1, *each.shape[1:]) for each in every))
        every.presence[:, 0], known = -99, torch.tensor([every.naming.shape[1]])
    problem = Problem(score_candidates, every, known)
    problem.start = {site: torch.zeros(shape).double() for site, shape in SHAPES.items()}
    return MAP(start=problem.start).run(problem).parameters


def true_categories(boxes: Tensor, true: Tensor, categories: Tensor, none: int) -> Tensor:
    """Each true box goes to the first candidate that covers it, as in VOC's evaluation."""
    found, overlaps = torch.full((len(boxes),), none), iou(boxes[:, None], true)
    for number, own in enumerate(overlaps if len(true) else ()):
        if own[best := own.argmax()] >= SAME:
            found[number], overlaps[:, best] = categories[best], 0
    return found
