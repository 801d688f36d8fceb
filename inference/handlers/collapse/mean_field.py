"""The mean-field bound for clusters on both sides, which cannot be summed out exactly."""

import torch
from torch import Tensor

from pgmm.inference.handlers.collapse.draws import drawn_shares
from pgmm.inference.handlers.drawing import is_drawing
from pgmm.models.protocol import CoupledSite


def mean_field(
    site: CoupledSite,
    unary: list[Tensor],
    beta: list[Tensor],
    columns: Tensor,
    sweeps: int,
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Raise the bound by updating the rows, and then ``sweeps`` times the columns and the rows.

    Args:
        unary, beta: each side's own log potentials, and its temperatures.
        columns: the columns' memberships to start from.

    Returns:
        The bound, in which each entropy is divided by its β, and each side's logits and
        memberships. The bound's gradient holds the memberships fixed.
    """
    kind, update = unary[0].dtype, _drawn if is_drawing() else tempered_softmax
    columns = columns.to(kind)
    of_columns = columns.log() / beta[1]
    with torch.no_grad():
        for sweep in range(sweeps + 1):
            rows = update(of_rows := site.row_logits(unary[0], columns), beta[0])
            if sweep < sweeps:
                columns = update(of_columns := site.column_logits(unary[1], rows), beta[1])
    bound = site.expected_log_prob(rows, columns)
    for own, memberships, each in zip(unary, (rows, columns), beta, strict=True):
        entropy = -memberships * memberships.clamp(min=torch.finfo(kind).tiny).log()
        expected = memberships * own.masked_fill(memberships == 0, 0)
        bound = bound + (expected + entropy / each).sum(dtype=torch.float64)
    return bound, [of_rows, of_columns], [rows, columns]


def _drawn(logits: Tensor, _: Tensor) -> Tensor:
    """Given one side's classes the other's are independent, so these updates are Gibbs sampling."""
    return drawn_shares(logits, torch.ones(len(logits), dtype=torch.long))


def tempered_softmax(logits: Tensor, beta: Tensor) -> Tensor:
    """Memberships in proportion to exp(β logits). Tiny ones become 0: denormals are slow."""
    memberships = (beta * logits).softmax(1)
    return torch.threshold_(memberships, 1e-20, 0.0)
