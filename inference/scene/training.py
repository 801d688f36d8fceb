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

from pgmm._runtime.cuda_graphs import GraphedGradient
from pgmm._runtime.resources import current
from pgmm._runtime.work import map_tasks
from pgmm.inference.problem import isolated
from pgmm.inference.scene.boxes import generalised_iou, iou
from pgmm.inference.scene.guide import Guide, cell_centres, reach_of

HALF_BATCH, RATE, DECAY, DROPOUT = 4, 6e-3, 0.05, 0.1
ASKED = 96  # about how many tokens of a window answer in a step
SPREAD = 0.45  # of the Gaussian around a box's middle, in its half sides
NEAR = 0.05  # that Gaussian's value, from which a token must find the box
TOKENS_OF_A_BOX = 4.0  # the most that one box's tokens weigh together
CORE = 0.5  # of a box's half sides, within which a token is taken to be on its object
NO_OUTLINE = -2


class Example(NamedTuple):
    """A ``(rows, columns, dimensions)`` window of tokens, with what each should propose.

    Attributes:
        centrality: from 0 to 1, how near each token is to the middle of its box.
        share: its part in that box's loss, so that large and small boxes weigh alike.
        weight: that of its objectness.
        outline: the number of its box, if that has an outline, and else ``NO_OUTLINE``.
        owners: at a few places in its cell, the number of the outline that lies there, or -1.
    """

    tokens: Tensor
    boxes: Tensor
    categories: Tensor
    centrality: Tensor
    share: Tensor
    weight: Tensor
    outline: Tensor
    owners: Tensor

    @classmethod
    def of(
        cls, tokens: Tensor, boxes: Tensor, categories: Tensor, background: Tensor, owners: Tensor
    ) -> "Example":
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
        share, outlined = centrality / total.clamp(min=1), torch.isin(box - 1, owners)
        outline = torch.where(outlined & (box > 0), box - 1, NO_OUTLINE).to(owners.dtype)
        return cls(tokens, boxes[box], categories[box], centrality, share, weight, outline, owners)

    def mirrored(self) -> "Example":
        """Its tokens in the other order from left to right. Each keeps its look."""
        rows, columns = self.tokens.shape[:2]
        boxes, *others = (x.unflatten(0, (rows, columns)).flip(1).flatten(0, 1) for x in self[1:])
        x0, y0, x1, y1 = boxes.T
        boxes = torch.stack([columns - x1, y0, columns - x0, y1], 1)
        return Example(self.tokens.flip(1), boxes, *others)


class Pool(NamedTuple):
    """Examples of one source, and whether their tokens are to be mirrored half of the time."""

    examples: Sequence[Example]
    mirrors: bool = False


def sample(batch: Example, random: np.random.Generator) -> tuple[Tensor, ...]:
    """The arguments of ``log_likelihood``. The tokens that weigh most are asked most often."""
    chance = batch.share + batch.weight * ASKED / batch.weight.shape[1] / 8 + 1e-9
    chance = chance / chance.sum(1, keepdim=True)
    marks = (torch.arange(ASKED) + torch.tensor(random.random((len(chance), 1)))) / ASKED
    asked = torch.searchsorted(chance.cumsum(1), marks.float()).clamp(max=chance.shape[1] - 1)
    own = torch.arange(len(chance))[:, None], asked
    noise = np.frombuffer(random.bytes(batch.tokens.numel()), np.uint8) >= 256 * DROPOUT
    kept = torch.from_numpy(noise).view(batch.tokens.shape)
    return asked, chance[own], kept, batch.tokens, *(x[own] for x in batch[1:-1]), batch.owners


def log_likelihood(
    guide: Guide, asked: Tensor, chance: Tensor, kept: Tensor, *example: Tensor
) -> Tensor:
    """For each object: generalised IoU, Dice, the class, and a focal loss towards the IoU reached.

    It is an unbiased estimate from the tokens that were ``asked``, each by its ``chance``.
    Dropout spares the inputs that are ``kept``.
    """
    tokens, true, categories, centrality, share, weight, outline, owners = example
    objectness, boxes, classes, masks, rough = guide(tokens.float(), asked, kept / (1 - DROPOUT))
    target = centrality.sqrt() * iou(boxes.detach(), true)
    entropy = functional.binary_cross_entropy_with_logits(objectness, target, reduction="none")
    focal = weight * (objectness.sigmoid() - target).square() * entropy
    named = functional.cross_entropy(classes.mT, categories, reduction="none")
    fits = generalised_iou(rough, true) + generalised_iou(boxes, true)
    fits = fits + _dice(masks.sigmoid(), true, outline, owners)
    loss: Tensor = (focal + share * (4 * (1 - fits / 3) + named / 2)) / (ASKED * chance)
    return -loss.sum()


def _dice(masks: Tensor, boxes: Tensor, outline: Tensor, owners: Tensor) -> Tensor:
    """Each mask's with its outline. Without one, it holds its box's middle and nothing outside."""
    with torch.no_grad():
        half = (boxes[..., 2:] - boxes[..., :2]) / 2
        reach = reach_of(boxes[..., :2] + half, half, masks.shape[2:])
    masks = masks.flatten(2)
    with torch.no_grad():
        own = masks / masks.amax(2, keepdim=True).clamp(min=1e-6)
        own, places = torch.where(reach < CORE, 1, own * (reach <= 1)), owners.unbind(2)
        true = sum((each[:, None] == outline[..., None]).float() for each in places) / len(places)
        true = torch.where(outline[..., None] == NO_OUTLINE, own, true)
    return 2 * (masks * true).sum(2) / (masks.square().sum(2) + true.square().sum(2) + 0.01)


def train(
    guide: Guide,
    pools: Sequence[Pool],
    steps: int,
    seed: int,
    report: Callable[[int], None],
    rate: float = RATE,
) -> None:
    """Take one cycle of the learning rate, from the guide's present weights.

    A step has two halves, each of one shape, and on the CPU each on a thread of its own.
    The ``pools`` take turns.
    """
    random, weights = np.random.default_rng(seed), [*guide.parameters()]
    turns = cycle([(*pool, _by_shape(pool.examples)) for pool in pools if pool.examples])
    device = current().device
    on_gpu = None if device == "cpu" else GraphedGradient(log_likelihood, guide, device)

    def half() -> tuple[Example, np.random.Generator]:
        pool, mirrors, by_shape = next(turns)
        alike = by_shape[pool[int(random.integers(len(pool)))].tokens.shape]
        chosen = [alike[number] for number in random.integers(len(alike), size=HALF_BATCH)]
        chosen[::2] = [each.mirrored() if mirrors else each for each in chosen[::2]]
        return Example(*map(torch.stack, zip(*chosen, strict=True))), random.spawn(1)[0]

    def gradient(task: tuple[Example, np.random.Generator]) -> tuple[Tensor, ...]:
        if on_gpu:
            return on_gpu(*sample(*task))
        return torch.autograd.grad(log_likelihood(guide, *sample(*task)), weights)

    def model() -> None:
        pyro.module("guide", guide)
        halves = half(), half()
        boxes = sum(batch.share.sum() for batch, _ in halves).clamp(min=1)  # type: ignore[union-attr]
        pairs = zip(weights, *(map if on_gpu else map_tasks)(gradient, halves), strict=True)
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
