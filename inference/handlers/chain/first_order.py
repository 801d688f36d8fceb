"""A backend for chains whose terms join at most two steps, at states² a step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgmm.inference.handlers.chain import first_order_kernel as kernel
from pgmm.inference.handlers.chain.lattice import Lattice, Semiring, Totals
from pgmm.inference.handlers.chain.torch_backend import REDUCTIONS
from pgmm.models.protocol import IMPOSSIBLE


@dataclass(frozen=True, eq=False)
class FirstOrder:
    """A chain of first order, with edges ``(images or 1, branches or 1, slots, old, new)``.

    Attributes:
        slot: that of each step, so that steps can share a table.
    """

    slot: Tensor
    compiled: bool

    def __call__(
        self,
        lattice: Lattice,
        pairs: Tensor | None,
        _: Tensor | None,
        semiring: Semiring,
        __: float,
    ) -> Totals:
        assert pairs is not None
        reduce, (images, branches) = REDUCTIONS[semiring], lattice.prior.shape
        unary = lattice.unary.reshape(images * branches, len(self.slot), -1)
        tables = torch.arange(pairs.shape[:3].numel()).view(pairs.shape[:3])
        which = tables[..., self.slot].expand(images, branches, -1).flatten(0, 1)
        pairs = pairs.flatten(0, 2).mT
        if self.compiled:
            last = _Passes.apply(unary, pairs, which, semiring)  # type: ignore[no-untyped-call]
        else:
            last, *later = unary.to(device := lattice.device).unbind(1)
            pairs = pairs.to(device)
            for own, table in zip(later, which.to(device).T[1:], strict=True):
                last = reduce((pairs[table] + last[:, None]).mT) + own
        by_branch = reduce(last.cpu().clamp(min=IMPOSSIBLE)).view(images, branches) + lattice.prior
        return Totals(reduce(by_branch), by_branch.detach())


class _Passes(torch.autograd.Function):
    """The forward-backward algorithm, from the tables to the last step's messages."""

    @staticmethod
    def forward(ctx: Any, unary: Tensor, pairs: Tensor, which: Tensor, semiring: int) -> Tensor:
        top = pairs.amax(2)
        tensors = unary, pairs, top, (pairs - top[..., None]).exp(), which
        ctx.steps = kernel.Steps(
            *(np.ascontiguousarray(each.numpy(force=True)) for each in tensors)
        )
        ctx.semiring, ctx.messages = int(semiring), np.empty(unary.shape)
        draw = torch.rand if semiring == Semiring.SAMPLE else torch.zeros
        ctx.uniform = draw(which.shape, dtype=torch.float64).numpy()
        kernel.forward(ctx.steps, ctx.semiring, ctx.messages)
        return torch.tensor(ctx.messages[:, -1])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        unary, pairs = np.zeros_like(ctx.steps.unary), np.zeros_like(ctx.steps.pairs)
        unary[:, -1] = upstream.numpy()
        kernel.backward(ctx.steps, ctx.semiring, ctx.messages, ctx.uniform, unary, pairs)
        return torch.from_numpy(unary), torch.from_numpy(pairs), None, None
