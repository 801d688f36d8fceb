"""Summing out a cluster for each member of a plate, in one pass that the threads share."""

import math
from functools import reduce
from typing import Any

import numpy as np
import torch
from pyro.ops.provenance import get_provenance, track_provenance
from torch import Tensor

from pgmm._runtime.elementwise import by_rows, elementwise, empty_like

LEAST_LOG = -46.0  # of a membership over the largest; smaller ones become 0: denormals are slow


def sum_by_member(tables: list[Tensor], beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(1/β) log Σ_k exp(β logits), the logits, and the memberships. Only the first has a gradient.

    Args:
        tables: the ``(members, classes)`` terms that add up to the logits.
        beta: ``(members, 1)``.
    """
    kind = reduce(torch.promote_types, (table.dtype for table in tables))
    sums = _SumByMember.apply(beta.to(kind), *(table.to(kind) for table in tables))  # type: ignore[no-untyped-call]
    total, logits, shares = sums  # filled in place, which Pyro's drawings cannot follow
    return track_provenance(total, get_provenance(tables)), logits, shares


class _SumByMember(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, beta: Tensor, *tables: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape = tables[0].shape
        log_prob, logits, shares = (empty_like(beta, each) for each in (beta.shape, shape, shape))

        def task(rows: slice) -> None:
            total = logits[rows].copy_(tables[-1][rows])
            for table in tables[-2::-1]:
                total += table[rows]
            top = total.amax(1, keepdim=True)
            own = torch.sub(total, top.nan_to_num(), out=shares[rows]).mul_(beta[rows])
            np.exp(powers := own.clamp_(min=LEAST_LOG - 1).numpy(), out=powers)  # the quicker
            torch.threshold_(own, math.exp(LEAST_LOG), 0.0)
            sums = own.sum(1, keepdim=True)
            own /= sums
            torch.addcdiv(top, sums.log_(), beta[rows], out=log_prob[rows])

        by_rows(task, *shape)
        ctx.save_for_backward(beta, shares, *tables)
        ctx.mark_non_differentiable(logits, shares)
        ctx.set_materialize_grads(False)
        return log_prob.squeeze(1).clone(), logits, shares

    @staticmethod
    def backward(ctx: Any, weight: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        beta, shares, *tables = ctx.saved_tensors
        if weight is None:
            return (None,) * (1 + len(tables))
        if torch.is_grad_enabled():  # for a second derivative
            shares = (beta * sum(tables)).softmax(1)
        return None, *[elementwise(torch.mul, shares, weight[:, None])] * len(tables)
