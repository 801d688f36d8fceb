"""The kernels as torch functions with gradients, which are the expected counts."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pgmm.features.attributed import Array
from pgmm.inference.dyadic import kernel, single_kernel
from pgmm.inference.dyadic.vector_kernel import LANES
from pgmm.inference.hiding import UnsupportedProgramError
from pgmm.models.dyadic.distributions import Mixture, Paths
from pgmm.models.dyadic.dyads import Dyads


def mixture_at(mixture: Mixture, x: Tensor, y: Tensor) -> Tensor:
    """P(y|x) at these pairs only."""
    left, right = (_padded(table) for table in (mixture.weights, mixture.items.T))
    out = left.new_zeros(len(x))
    kernel.pair_products(*_arrays(left, right.to(left), x, y, out))
    return out


def ensemble_at(mixtures: list[Mixture], x: Tensor, y: Tensor) -> Tensor:
    """The mean of several P(y|x) at these pairs."""
    return torch.stack([mixture_at(mixture, x, y) for mixture in mixtures]).mean(0)


def tempered_pairs(left: Tensor, right: Tensor, x: Tensor, y: Tensor, beta: float) -> Tensor:
    """(1/β) log Σ_a (left[x, a] right[y, a])^β for each pair."""
    kind = torch.promote_types(left.dtype, right.dtype)
    tables = _padded(left.to(kind)), _padded(right.to(kind))
    return _TemperedPairs.apply(*tables, x.long(), y.long(), beta)  # type: ignore[no-any-return, no-untyped-call]


def tempered_paths(paths: Paths, beta: float) -> Tensor:
    """Σ_y n(x,y) log of D times the power mean of P(a|x,c) P(y|a) over a path's D nodes.

    A plain tempered sum would grow with D, and draw every row to the deepest leaf. The result is
    ``(rows, leaves)``.
    """
    depth, leaves = paths.nodes.shape
    rows, columns = paths.dyads.shape
    if paths.levels.shape != (rows, depth, leaves) or paths.items.shape[1] != columns:
        raise UnsupportedProgramError(
            f"expected levels {(rows, depth, leaves)} and {columns} items, "
            f"got {tuple(paths.levels.shape)} and {paths.items.shape[1]}"
        )
    levels, items = paths.levels.to(paths.items), paths.items.T.contiguous()
    sums = _TemperedPaths.apply(levels, items, paths.nodes, paths.dyads, beta)  # type: ignore[no-untyped-call]
    lengths = 1 + (paths.nodes.diff(dim=0) != 0).sum(0).to(sums)
    return sums - (1 / beta - 1) * paths.dyads.row_totals.to(sums).outer(lengths.log())  # type: ignore[no-any-return]


def sum_of_logs(values: Tensor) -> float:
    """Σ log values, without a gradient."""
    if values.dtype == torch.float32:
        total = single_kernel.sum_of_logs(values.detach().numpy().ravel("K"))
        if math.isfinite(total):
            return total * math.log(2)
    return float(values.detach().log().sum())


def _padded(table: Tensor, value: float = 0) -> Tensor:
    missing = -table.shape[-1] % LANES
    padded = torch.nn.functional.pad(table, (0, missing), value=value) if missing else table
    return padded.contiguous()


def _arrays(*tensors: Tensor) -> list[Array]:
    return [np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors]


def _flat(*tensors: Tensor) -> list[Array]:
    return [array.reshape(-1) for array in _arrays(*tensors)]


def _power(values: Tensor, beta: float) -> Tensor:
    if values.dtype != torch.float32 or beta >= 1:
        return values**beta
    out = values.new_empty(values.shape)
    single_kernel.powers(values.detach().numpy().ravel(), np.float32(beta), out.numpy().ravel())
    return out


def _scaled_log(values: Tensor, factor: float) -> Tensor:
    if values.dtype != torch.float32:
        return values.log().mul_(factor)
    out = torch.empty_like(values)
    single_kernel.logs(values.numpy(), np.float32(factor * math.log(2)), out.numpy())
    return out


class _TemperedPairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, x: Tensor, y: Tensor, beta: float) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.inputs, ctx.sums = (
            (_power(left, beta), _power(right, beta), x, y),
            left.new_zeros(len(x)),
        )
        kernel.pair_products(*_arrays(*ctx.inputs, ctx.sums))
        return _scaled_log(ctx.sums, 1 / beta)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.zeros_like(table) for table in ctx.inputs[:2]]
        kernel.pair_gradients(*_arrays(*ctx.inputs, weight / ctx.sums, *gradients))
        for tables in zip(gradients, ctx.inputs, ctx.saved_tensors, strict=False):
            kernel.scale_by_ratio(*_flat(*tables))
        return *gradients, None, None, None


class _TemperedPaths(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, levels: Tensor, items: Tensor, nodes: Tensor, dyads: Dyads, beta: float
    ) -> Tensor:
        def in_blocks(table: Tensor) -> Tensor:
            return torch.unflatten(table, -1, (-1, LANES)).transpose(-2, -3).flatten(-3)

        # The leaves that fill the last block lie at node 0, with no weight in the result.
        levels, ctx.nodes = in_blocks(_padded(levels, 1)), in_blocks(_padded(nodes))
        ctx.values, ctx.depth = (levels, items), len(nodes)
        ctx.powers = _power(levels, beta), _power(items, beta)
        along_paths = ctx.powers[1].gather(1, ctx.nodes.expand(len(items), -1))
        ctx.inputs = ctx.powers[0], along_paths, dyads.row_starts, dyads.y, dyads.count.to(items)
        out = items.new_zeros(len(levels), len(ctx.nodes) // ctx.depth)
        kernel.path_sums(*_arrays(*ctx.inputs, out))
        return out[:, : nodes.shape[1]].div(beta)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        of_levels, along_paths = (torch.zeros_like(table) for table in ctx.inputs[:2])
        noticed = weight.abs() > weight.abs().amax(1, True) * torch.finfo(weight.dtype).eps
        kernel.path_gradients(
            *_arrays(*ctx.inputs, _padded(weight * noticed), of_levels, along_paths)
        )
        nodes = ctx.nodes.expand(along_paths.shape)
        of_items = torch.zeros_like(ctx.values[1]).scatter_add_(1, nodes, along_paths)
        for tables in zip((of_levels, of_items), ctx.powers, ctx.values, strict=True):
            kernel.scale_by_ratio(*_flat(*tables))
        by_level = of_levels.unflatten(1, (-1, ctx.depth, LANES)).transpose(1, 2).flatten(2)
        return by_level[..., : weight.shape[1]], of_items, None, None, None
