"""The momentum of EM, for parameters that are all probabilities."""

import torch
from torch import Tensor

from pgmm._runtime.elementwise import elementwise, normalised

MOST_RATIO = 4.0  # of one probability to its earlier value


def extrapolate_probabilities(_: str, now: Tensor, before: Tensor, share: float) -> Tensor:
    """Each probability repeats a share of its last relative change, so it stays above 0."""

    def moved(now: Tensor, before: Tensor, out: Tensor | None = None) -> Tensor:
        ratio = torch.div(now, before, out=out).clamp_(max=MOST_RATIO)
        return ratio.mul_(share).add_(1 - share).mul_(now)

    return normalised(elementwise(moved, now, before))
