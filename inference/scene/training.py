"""Training the guide on windows whose objects are known, by ``SVI`` with AdamW."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from torch import Tensor
from torch.nn import functional

from pgmm._runtime.work import map_tasks
from pgmm.inference.problem import isolated
from pgmm.inference.scene.boxes import generalised_iou, iou
from pgmm.inference.scene.guide import Guide, cell_centres

HALF_BATCH, RATE, DECAY, DROPOUT = 4, 4e-3, 0.05, 0.1
ASKED = 96  # about how many tokens of a window answer in a step
SPREAD = 0.45  # of the Gaussian around a box's middle, in its half sides
NEAR = 0.05  # that Gaussian's value, from which a token must find the box
TOKENS_OF_A_BOX = 4.0  # the most that one box's tokens weigh together


class Example(NamedTuple):
    """A ``(rows, columns, dimensions)`` window of tokens, with what each should propose.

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
        places = cell_centres(*tokens.shape[:2])[:, None]
        offsets = (places - middle) / (SPREAD * half.clamp(min=1.2))
        centrality, box = (-offsets.square().sum(2) / 2).exp().max(1)
        centrality = centrality * (centrality > NEAR)
        total = torch.zeros(len(boxes)).index_add(0, box, centrality)[box]
        weight = torch.where(centrality > 0, (TOKENS_OF_A_BOX / total).clamp(max=1), background)
        return cls(
            tokens, boxes[box], categories[box], centrality, centrality / total.clamp(min=1), weight
        )


def log_likelihood(guide: Guide, batch: Example, random: np.random.Generator) -> Tensor:
    """For each box: generalised IoU, the class, and a focal loss towards the IoU reached.

    It is an unbiased estimate from a sample of the tokens, those that weigh most coming oftenest.
    """
    chance = batch.share + batch.weight * ASKED / batch.weight.shape[1] / 8 + 1e-9
    chance = chance / chance.sum(1, keepdim=True)
    marks = (torch.arange(ASKED) + torch.tensor(random.random((len(chance), 1)))) / ASKED
    asked = torch.searchsorted(chance.cumsum(1), marks.float()).clamp(max=chance.shape[1] - 1)
    own = torch.arange(len(chance))[:, None], asked
    noise = np.frombuffer(random.bytes(batch.tokens.numel()), np.uint8) >= 256 * DROPOUT
    dropout = torch.from_numpy(noise).view(batch.tokens.shape) / (1 - DROPOUT)
    objectness, boxes, classes = guide(batch.tokens.float(), asked, dropout)

    true, categories, centrality, share, weight = (each[own] for each in batch[1:])
    target = centrality.sqrt() * iou(boxes.detach(), true)
    entropy = functional.binary_cross_entropy_with_logits(objectness, target, reduction="none")
    focal = weight * (objectness.sigmoid() - target).square() * entropy
    named = functional.cross_entropy(classes.mT, categories, reduction="none")
    placed = 2 * (1 - generalised_iou(boxes, true))
    loss: Tensor = (focal + share * (placed + named / 2)) / (ASKED * chance[own])
    return -loss.sum()


def train(
    guide: Guide,
    pools: Sequence[Sequence[Example]],
    steps: int,
    seed: int,
    report: Callable[[int], None],
    rate: float = RATE,
) -> None:
    """Take one cycle of the learning rate, from the guide's present weights.

    A step has two halves, each of one shape and on a thread of its own. The ``pools`` take turns.
    """
    random, weights = np.random.default_rng(seed), [*guide.parameters()]
    turns = cycle([(pool, _by_shape(pool)) for pool in pools if pool])

    def half() -> tuple[Example, np.random.Generator]:
        pool, by_shape = next(turns)
        alike = by_shape[pool[int(random.integers(len(pool)))].tokens.shape]
        chosen = (alike[number] for number in random.integers(len(alike), size=HALF_BATCH))
        return Example(*map(torch.stack, zip(*chosen, strict=True))), random.spawn(1)[0]

    def gradient(task: tuple[Example, np.random.Generator]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(log_likelihood(guide, *task), weights)

    def model() -> None:
        pyro.module("guide", guide)
        halves = half(), half()
        boxes = sum(batch.share.sum() for batch, _ in halves).clamp(min=1)  # type: ignore[union-attr]
        pairs = zip(weights, *map_tasks(gradient, halves), strict=True)
        # A surrogate that has the log likelihood's gradient.
        pyro.factor(
            "boxes", sum((own * (first + second)).sum() for own, first, second in pairs) / boxes
        )

    def schedule(step: int) -> float:
        return min((step + 1) / (0.15 * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2

    adam = {"optimizer": torch.optim.AdamW, "optim_args": {"lr": rate, "weight_decay": DECAY}}
    optimiser: Any = pyro.optim.LambdaLR(adam | {"lr_lambda": schedule}, {"clip_norm": 5.0})  # type: ignore[attr-defined]
    with isolated(seed), torch.enable_grad():
        svi = SVI(model, lambda: None, optimiser, Trace_ELBO(max_plate_nesting=0))
        for step in range(steps):
            report(step)
            svi.step()
            optimiser.step()


def _by_shape(examples: Sequence[Example]) -> dict[torch.Size, list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.tokens.shape].append(example)
    return groups
