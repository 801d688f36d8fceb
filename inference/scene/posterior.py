"""The scene program's posterior over categories and owners, and the mode of its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pgmm.inference.methods.point import MAP
from pgmm.inference.ownership.words import token_posterior
from pgmm.inference.problem import Problem
from pgmm.inference.scene.boxes import SAME, iou
from pgmm.models.families.base import Family, Parameters, prior_modes
from pgmm.models.scene.program import (
    GROUP,
    Candidates,
    Known,
    observe_scenes,
    score_candidates,
    share_tokens,
)


@dataclass(frozen=True, eq=False)
class SceneModel:
    """The program's continuous sites, their values, and what those were fitted to, if anything."""

    families: Sequence[Family]
    weights: Parameters
    known: Known | None = None

    @classmethod
    def fit(cls, families: Sequence[Family], known: Known | None) -> "SceneModel":
        """At the posterior's mode."""
        problem = Problem(observe_scenes, families, known)
        problem.start, problem.tolerance = prior_modes(families), 1e-3
        return cls(families, MAP(start=problem.start).run(problem).parameters, known)

    def log_joint(self, weights: Parameters) -> Tensor:
        """Of some weights and what is known."""
        return Problem(observe_scenes, self.families, self.known).log_joint(weights)

    def categories(self, candidates: Candidates) -> Tensor:
        """``(candidates, categories + 1)`` log probabilities. The last is of none."""
        if not len(candidates.presence):  # Pyro has no empty plate
            return candidates.naming.new_zeros(0, candidates.naming.shape[1] + 1)
        given = self.families, candidates, float(self.known.unchecked) if self.known else 0.0
        posterior = token_posterior(score_candidates, self.weights, *given)
        return posterior.logits["category"].log_softmax(1)

    def owners(self, signs: Tensor) -> Tensor:
        """The log odds that each token is its candidate's."""
        if not len(signs):
            return signs.new_zeros(0)
        logits = token_posterior(share_tokens, self.weights, self.families, signs).logits["owner"]
        return logits[:, 1] - logits[:, 0]

    def boxes(self, proposed: Tensor, outlined: Tensor) -> Tensor:
        """The likeliest, given the guide's boxes and those around the tokens' posterior.

        Only labels can show that a box ends before the tokens that its object owns do.
        """
        boxes = proposed.lerp(outlined, self.weights[f"{GROUP}.box"][0].clamp(0, 1))
        if self.known and len(self.known.errors):
            return boxes
        return torch.cat([boxes.minimum(outlined)[:, :2], boxes.maximum(outlined)[:, 2:]], 1)


def matches(boxes: Tensor, true: Tensor) -> Tensor:
    """Each true box goes to the first candidate that covers it, as in VOC. The others get -1."""
    found, overlaps = torch.full((len(boxes),), -1), iou(boxes[:, None], true)
    for number, own in enumerate(overlaps if len(true) else ()):
        if own[best := own.argmax()] >= SAME:
            found[number], overlaps[:, best] = best, 0
    return found
