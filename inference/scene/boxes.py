"""Overlaps of boxes ``(x0, y0, x1, y1)`` that broadcast, and non-maximum suppression."""

import torch
from torch import Tensor

SAME, ALIKE = 0.5, 0.6  # IoUs: from which a box is suppressed, and from which it votes


def area(boxes: Tensor) -> Tensor:
    """Width times height."""
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def common_area(first: Tensor, second: Tensor) -> Tensor:
    """That of the intersection."""
    low, high = first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:])
    return area(torch.cat([low, high], -1))


def iou(first: Tensor, second: Tensor) -> Tensor:
    """The intersection over the union."""
    common = common_area(first, second)
    return common / (area(first) + area(second) - common).clamp(min=1e-9)


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Less the share of their hull that neither covers (Rezatofighi and others, 2019)."""
    low, high = first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])
    union = area(first) + area(second) - common_area(first, second)
    return iou(first, second) + union / area(torch.cat([low, high], -1)).clamp(min=1e-9) - 1


def distinct(boxes: Tensor, scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The best box of each object, and ``(objects, boxes)`` weights of those that agree with it."""
    kept, left = list[int](), scores.clone()
    while len(kept) < most and len(left) and left.max() > 0:
        kept.append(best := int(left.argmax()))
        left[iou(boxes[best], boxes) > SAME] = left[best] = 0
    index = torch.tensor(kept, dtype=torch.long)
    votes = (iou(boxes[index, None], boxes) > ALIKE) * scores**2
    return index, votes / votes.sum(1, keepdim=True)
