"""What each shard contributes to an E-step: by the kernels, or on a GPU in plain torch."""

import math

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.elementwise import by_rows
from pgmm._runtime.resources import current
from pgmm._runtime.sparse import Shard, add_rows
from pgmm.inference.handlers.collapse import kernel, single_kernel
from pgmm.inference.handlers.collapse.kernel import LANES


def arrays(*tensors: Tensor) -> list[Array]:
    """The tensors as a kernel's arrays. A contiguous tensor shares its memory."""
    return [np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors]


def scaled_log(values: Tensor, factor: float) -> Tensor:
    """factor × log(values)."""
    if values.dtype != torch.float32 or not values.is_cpu:
        return values.log().mul_(factor)
    out = torch.empty_like(values)
    single_kernel.logs(values.numpy(), np.float32(factor * math.log(2)), out.numpy())
    return out


def scale_by_ratio(gradient: Tensor, powers: Tensor, values: Tensor) -> Tensor:
    """From the gradient for ``powers`` to that for ``values``, less a factor β. It is in place."""
    flat = [each.reshape(-1) for each in arrays(gradient, powers, values)]
    by_rows(lambda some: kernel.scale_by_ratio(*(each[some] for each in flat)), gradient.numel())
    return gradient


def pair_statistics(
    shard: Shard, gradient: Tensor, left: Tensor, right: Tensor, scored: bool
) -> tuple[float, float, float]:
    """For s = left[x] · right[y]: Σ n log s and the range of log s. It adds the left gradient."""
    count = shard.count.to(left)
    sums = torch.empty_like(count)
    if current().device == "cpu":
        kernel.row_gradients(*arrays(left, right, shard.starts, shard.y, count, sums, gradient))
    else:
        for pairs, x, y in shard.chunks(left.shape[1]):
            items = right[y]
            sums[pairs] = (left[x] * items).sum(1)
            add_rows(gradient, x, items.mul_((count[pairs] / sums[pairs])[:, None]))
    if not scored or not len(sums):
        return 0.0, 0.0, 0.0
    logs = scaled_log(sums, 1)
    least, most = map(float, logs.aminmax())
    return float(logs.mul_(count).sum(dtype=torch.float64)), least, most


def path_sums(shard: Shard, out: Tensor, levels: Tensor, items: Tensor) -> None:
    """See the kernel of this name."""
    depth, count = levels.shape[1] // out.shape[1], shard.count.to(items)
    if current().device == "cpu":
        kernel.path_sums(*arrays(levels, items, shard.starts, shard.y, count, out))
    else:
        for pairs, x, y in shard.chunks(levels.shape[1]):
            add_rows(out, x, count[pairs, None] * _mixed(levels[x], items[y], depth).log())


def path_gradients(
    shard: Shard, of_levels: Tensor, levels: Tensor, weight: Tensor, items: Tensor
) -> Tensor:
    """See the kernel of this name. Returns the items' gradient."""
    of_items, count = torch.zeros_like(items), shard.count.to(items)
    if current().device == "cpu":
        inputs = levels, items, shard.starts, shard.y, count, weight
        kernel.path_gradients(*arrays(*inputs, of_levels, of_items))
        return of_items
    depth = levels.shape[1] // weight.shape[1]
    for pairs, x, y in shard.chunks(levels.shape[1]):
        share = count[pairs, None] * weight[x] / _mixed(levels[x], items[y], depth)
        share = share.view(len(x), -1, 1, LANES).expand(-1, -1, depth, -1).flatten(1)
        add_rows(of_levels, x, share * items[y])
        add_rows(of_items, y, share * levels[x])
    return of_items


def _mixed(levels: Tensor, items: Tensor, depth: int) -> Tensor:
    return (levels * items).view(len(levels), -1, depth, LANES).sum(2).flatten(1)
