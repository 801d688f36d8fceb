"""The kernels as torch functions with gradients, which are the expected counts."""

import math
from typing import Any

import numpy as np
import torch
from pyro.ops.provenance import get_provenance, track_provenance
from torch import Tensor
from torch.autograd.function import once_differentiable

from pgmm._runtime.elementwise import by_rows, empty_like
from pgmm.inference.handlers.collapse import kernel, shard_sums, single_kernel
from pgmm.inference.handlers.collapse.kernel import LANES
from pgmm.inference.handlers.collapse.shard_sums import arrays, scale_by_ratio, scaled_log
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.models.protocol import CountTable, PathSite


def tempered_pairs(left: Tensor, right: Tensor, x: Tensor, y: Tensor, beta: float) -> Tensor:
    """(1/β) log Σ_a (left[x, a] right[y, a])^β for each pair."""
    kind = torch.promote_types(left.dtype, right.dtype)
    tables = padded(left.to(kind)), padded(right.to(kind))
    return _TemperedPairs.apply(*tables, x.long(), y.long(), beta)  # type: ignore[no-any-return, no-untyped-call]


def tempered_total(left: Tensor, right: Tensor, dyads: CountTable, beta: float) -> Tensor:
    """The same, added up over a table's counts, and then the least and the most of any pair."""
    kind = torch.promote_types(left.dtype, right.dtype)
    return _TemperedTotal.apply(padded(left.to(kind)), padded(right.to(kind)), dyads, beta)  # type: ignore[no-any-return, no-untyped-call]


def tempered_paths(paths: PathSite, beta: float) -> Tensor:
    """Σ_y n(x,y) log of D times the power mean of P(a|x,c) P(y|a) over a path's D nodes.

    A plain tempered sum would grow with D, and draw every row to the deepest leaf. The result is
    ``(rows, leaves)``.
    """
    depth, leaves = paths.nodes.shape
    rows, columns = paths.table.shape
    if paths.levels.shape != (rows, depth, leaves) or paths.items.shape[1] != columns:
        raise UnsupportedProgramError(
            f"expected levels {(rows, depth, leaves)} and {columns} items, "
            f"got {tuple(paths.levels.shape)} and {paths.items.shape[1]}"
        )
    levels, items = paths.levels.to(paths.items), paths.items.T.contiguous()
    sums = _TemperedPaths.apply(levels, items, paths.nodes, paths.table, beta)  # type: ignore[no-untyped-call]
    sums = track_provenance(sums, get_provenance([levels, items]))  # the kernels fill it in place
    lengths = 1 + (paths.nodes.diff(dim=0) != 0).sum(0).to(sums)
    return sums - (1 / beta - 1) * paths.table.row_totals.to(sums).outer(lengths.log())  # type: ignore[no-any-return]


def sum_of_logs(values: Tensor) -> float:
    """Σ log values, without a gradient."""
    if values.dtype == torch.float32:
        flat = values.detach().numpy().ravel("K")
        total = sum(by_rows(lambda some: single_kernel.sum_of_logs(flat[some]), len(flat)))
        if math.isfinite(total):
            return total * math.log(2)
    return float(values.detach().log().sum())


def padded(table: Tensor, value: float = 0) -> Tensor:
    """With a multiple of the kernels' lanes as its last size."""
    missing = -table.shape[-1] % LANES
    wider = torch.nn.functional.pad(table, (0, missing), value=value) if missing else table
    return wider.contiguous()


def _power(values: Tensor, beta: float) -> Tensor:
    if values.dtype != torch.float32 or beta >= 1:
        return values.detach() ** beta
    out = empty_like(values := values.contiguous())
    given, powers = values.detach().numpy().ravel(), out.numpy().ravel()

    def task(some: slice) -> None:
        single_kernel.powers(given[some], np.float32(beta), powers[some])

    by_rows(task, len(given))
    return out


class _TemperedTotal(torch.autograd.Function):
    """A pass by rows and one by columns, so that no two shards write to the same place."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, dyads: CountTable, beta: float) -> Tensor:
        ctx.powers, ctx.dyads = (_power(left, beta), _power(right, beta)), dyads
        ctx.save_for_backward(left, right)
        of_left, (own, shared) = empty_like(left), ctx.powers
        parts = dyads.shards.map(shard_sums.pair_statistics, of_left, (own,), shared, True)
        totals, least, most = zip(*parts, strict=True)
        ctx.of_left = scale_by_ratio(of_left, own, left)
        figures = math.fsum(totals), np.min(least), np.max(most)
        return torch.tensor(figures, dtype=torch.float64) / beta

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), gradients = ctx.powers, [ctx.of_left, None]
        if ctx.needs_input_grad[1]:
            shards, of_right = ctx.dyads.transposed.shards, empty_like(right)
            [*shards.map(shard_sums.pair_statistics, of_right, (right,), left, False)]
            gradients[1] = scale_by_ratio(of_right, right, ctx.saved_tensors[1])
        scale = float(weight[0])
        return *(g if g is None or scale == 1 else g * scale for g in gradients), None, None


class _TemperedPairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, x: Tensor, y: Tensor, beta: float) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.inputs, ctx.sums = (
            (_power(left, beta), _power(right, beta), x, y),
            left.new_zeros(len(x)),
        )
        kernel.pair_products(*arrays(*ctx.inputs, ctx.sums))
        return scaled_log(ctx.sums, 1 / beta)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.zeros_like(table) for table in ctx.inputs[:2]]
        kernel.pair_gradients(*arrays(*ctx.inputs, weight / ctx.sums, *gradients))
        for tables in zip(gradients, ctx.inputs, ctx.saved_tensors, strict=False):
            scale_by_ratio(*tables)
        return *gradients, None, None, None


class _TemperedPaths(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, levels: Tensor, items: Tensor, nodes: Tensor, dyads: CountTable, beta: float
    ) -> Tensor:
        def in_blocks(table: Tensor) -> Tensor:
            return torch.unflatten(table, -1, (-1, LANES)).transpose(-2, -3).flatten(-3)

        # The leaves that fill the last block lie at node 0, with no weight in the result.
        levels, ctx.nodes = in_blocks(padded(levels, 1)), in_blocks(padded(nodes))
        ctx.values, ctx.depth = (levels, items), len(nodes)
        ctx.powers = _power(levels, beta), _power(items, beta)
        along_paths = ctx.powers[1].gather(1, ctx.nodes.expand(len(items), -1))
        ctx.along_paths, ctx.shards = along_paths, dyads.shards
        sums = empty_like(levels, (len(levels), levels.shape[1] // ctx.depth))
        [*dyads.shards.map(shard_sums.path_sums, sums, ctx.powers[:1], along_paths)]
        return sums[:, : nodes.shape[1]].div(beta)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        noticed = weight.abs() > weight.abs().amax(1, True) * torch.finfo(weight.dtype).eps
        by_row, along_paths = (ctx.powers[0], padded(weight * noticed)), None
        of_levels = empty_like(ctx.powers[0])
        for shared in ctx.shards.map(  # each shard makes a whole table of items
            shard_sums.path_gradients,
            of_levels,
            by_row,
            ctx.along_paths,
            fewest_pairs=8 * len(ctx.along_paths),
        ):
            along_paths = shared if along_paths is None else along_paths.add_(shared)
        assert along_paths is not None
        nodes = ctx.nodes.expand(along_paths.shape)
        of_items = torch.zeros_like(ctx.values[1]).scatter_add_(1, nodes, along_paths)
        for tables in zip((of_levels, of_items), ctx.powers, ctx.values, strict=True):
            scale_by_ratio(*tables)
        by_level = of_levels.unflatten(1, (-1, ctx.depth, LANES)).transpose(1, 2).flatten(2)
        return by_level[..., : weight.shape[1]], of_items, None, None, None
