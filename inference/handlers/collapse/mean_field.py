"""The mean-field bound for clusters on both sides, which cannot be summed out exactly."""

from dataclasses import replace

import torch
from torch import Tensor

from pgmm.models.dyadic.distributions import Blocks


def mean_field(
    blocks: Blocks,
    counts: Tensor,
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
    dyads = blocks.dyads if counts is blocks.dyads.count else replace(blocks.dyads, count=counts)
    kind = unary[0].dtype
    totals, share = blocks.dyads.row_totals.to(kind), blocks.y_share.to(kind)
    rate, columns = blocks.association.detach().to(kind), columns.to(kind)
    of_columns = columns.log() / beta[1]
    with torch.no_grad():
        for sweep in range(sweeps + 1):
            by_row = dyads.times(columns)
            of_rows = unary[0] + by_row @ rate.log().T - totals.outer(rate @ (share @ columns))
            rows = tempered_softmax(of_rows, beta[0])
            if sweep < sweeps:
                events = dyads.transposed.times(rows) @ rate.log()
                of_columns = unary[1] + events - share.outer(totals @ rows @ rate)
                columns = tempered_softmax(of_columns, beta[1])
    exposure = torch.outer(totals @ rows, share @ columns)
    bound = blocks.log_prob_of_blocks(rows.T @ by_row, exposure, dyads)
    for own, memberships, each in zip(unary, (rows, columns), beta, strict=True):
        entropy = -memberships * memberships.clamp(min=torch.finfo(kind).tiny).log()
        expected = memberships * own.masked_fill(memberships == 0, 0)
        bound = bound + (expected + entropy / each).sum(dtype=torch.float64)
    return bound, [of_rows, of_columns], [rows, columns]


def tempered_softmax(logits: Tensor, beta: Tensor) -> Tensor:
    """Memberships in proportion to exp(β logits). Tiny ones become 0: denormals are slow."""
    memberships = (beta * logits).softmax(1)
    return torch.threshold_(memberships, 1e-20, 0.0)
