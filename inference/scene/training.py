"""Training the guide on windows whose objects are known, by ``SVI`` with AdamW."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from torch import Tensor
from torch.nn import functional

from pgmm.inference.problem import isolated
from pgmm.inference.scene.boxes import generalised_iou, iou
from pgmm.inference.scene.guide import WINDOW, Guide, cell_centres

BATCH, RATE, DECAY = 8, 4e-3, 0.05
SPREAD = 0.45  # of the Gaussian around a box's middle, in its half sides
NEAR = 0.05  # that Gaussian's value, from which a token must find the box
TOKENS_OF_A_BOX = 4.0  # the most that one box's tokens weigh together


class Example(NamedTuple):
    """A window of tokens, with what each should propose.

    Attributes:
        centrality: from 0 to 1, how near each token is to the middle of its box.
        share: its part in that box's loss, so that large and small boxes weigh alike.
        weight: that of its objectness.
    """

    tokens: Tensor
    boxes: Tensor
    categories: Tensor
    centrality: Tensor
    share: Tensor
    weight: Tensor

    @classmethod
    def of(cls, tokens: Tensor, boxes: Tensor, categories: Tensor, background: Tensor) -> "Example":
        """From whole boxes, which may reach outside, and the weight of each token as background."""
        far = torch.tensor([[-99.0, -99, -98, -98]])
        boxes, categories = torch.cat([far, boxes]), functional.pad(categories, (1, 0))
        middle, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
        offsets = (cell_centres(WINDOW, WINDOW)[:, None] - middle) / (SPREAD * half.clamp(min=1.2))
        centrality, box = (-offsets.square().sum(2) / 2).exp().max(1)
        centrality = centrality * (centrality > NEAR)
        total = torch.zeros(len(boxes)).index_add(0, box, centrality)[box]
        weight = torch.where(centrality > 0, (TOKENS_OF_A_BOX / total).clamp(max=1), background)
        return cls(
            tokens, boxes[box], categories[box], centrality, centrality / total.clamp(min=1), weight
        )


def log_likelihood(guide: Guide, batch: Example) -> Tensor:
    """For each box: generalised IoU, the class, and a focal loss towards the IoU reached."""
    objectness, boxes, classes = guide(batch.tokens.float())
    target = batch.centrality.sqrt() * iou(boxes.detach(), batch.boxes)
    entropy = functional.binary_cross_entropy_with_logits(objectness, target, reduction="none")
    focal = batch.weight * (objectness.sigmoid() - target).square() * entropy
    named = functional.cross_entropy(classes.mT, batch.categories, reduction="none")
    placed = 2 * (1 - generalised_iou(boxes, batch.boxes))
    loss: Tensor = focal + batch.share * (placed + named / 2)
    return -loss.sum() / batch.share.sum().clamp(min=1)


def train(
    guide: Guide, examples: Sequence[Example], steps: int, seed: int, report: Callable[[int], None]
) -> None:
    """Take one cycle of the learning rate, from the guide's present weights."""

    def model(batch: Example) -> None:
        pyro.module("guide", guide)
        pyro.factor("boxes", log_likelihood(guide, batch))

    def rate(step: int) -> float:
        return min((step + 1) / (0.15 * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2

    adam = {"optimizer": torch.optim.AdamW, "optim_args": {"lr": RATE, "weight_decay": DECAY}}
    optimiser: Any = pyro.optim.LambdaLR(adam | {"lr_lambda": rate}, {"clip_norm": 5.0})  # type: ignore[attr-defined]
    with isolated(seed), torch.enable_grad():
        svi = SVI(model, lambda _: None, optimiser, Trace_ELBO(max_plate_nesting=0))
        guide.train()
        for step in range(steps):
            report(step)
            chosen = (examples[n] for n in torch.randint(len(examples), (BATCH,)).tolist())
            svi.step(Example(*map(torch.stack, zip(*chosen, strict=True))))
            optimiser.step()
    guide.eval()
