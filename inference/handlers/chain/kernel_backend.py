"""The compiled kernel as a differentiable torch function, run on every core."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.inference.handlers.chain import kernel
from pgmm.inference.handlers.chain.formula_kernel import LANES, prepare
from pgmm.inference.handlers.chain.lattice import Fused, Lattice, Semiring, Totals
from pgmm.models.protocol import Formulas

TASKS = 16  # fixed, so that sums are taken in the same order on any number of cores


class _Nothing(NamedTuple):
    zero: Any


def _one(first: Any, second: Any, third: Any = None, fourth: Any = None, fifth: Any = None) -> Any:
    return (1.0,)


_NO_FORMULAS = Formulas(_Nothing, _one, _one, _one, name="none")


class _Call(NamedTuple):
    run: Callable[..., None]
    inputs: kernel.Inputs


def _unmeasured(images: int, nodes: int, candidates: int) -> Fused:
    attributes, entries = torch.zeros(images, nodes, 1, candidates), torch.zeros(2, 1, 1).bool()
    return Fused(_NO_FORMULAS, attributes, torch.zeros(0, 0), entries)


def solve(
    lattice: Lattice,
    edge_table: Tensor | None,
    clique_table: Tensor | None,
    semiring: Semiring,
    tolerance: float,
) -> Totals:
    """Combine all paths, without the terms below ``tolerance`` times their sum."""
    weights = [getattr(lattice, name) for name in Lattice.DIFFERENTIABLE]
    for table, axes in ((edge_table, 4), (clique_table, 5)):
        weights.append(lattice.unary.new_zeros([0] * axes) if table is None else table)
    images, nodes, candidates = lattice.unary.shape
    fused = lattice.fused or _unmeasured(images, nodes, candidates)
    entries = tuple(tuple(map(tuple, (e | e.T).triu().nonzero().tolist())) for e in fused.entries)
    prepared = prepare(fused.formulas, (fused.attributes.shape[2], fused.guides.shape[1]), entries)
    draw = torch.rand if semiring == Semiring.SAMPLE else torch.zeros
    inputs = kernel.Inputs(
        graph=lattice.graph,
        weights=kernel.LogWeights(*map(_array, weights)),
        discs=_in_lanes(lattice.discs),
        tag=prepared.tag,
        edge_size=prepared.edge_size,
        measures=lattice.fused is not None,
        attributes=_in_lanes(fused.attributes),
        guides=_array(fused.guides),
        semiring=int(semiring),
        uniform=_array(draw(images, nodes + 2, dtype=torch.float64)),
        tolerance=tolerance,
        beam=float(lattice.beam),
    )
    wanted = [torch.is_grad_enabled() and weight.requires_grad for weight in weights]
    call = _Call(kernel.run_for(prepared.variant), inputs)
    return Totals(*_Recursion.apply(call, wanted, *weights))  # type: ignore[no-untyped-call]


class _Recursion(torch.autograd.Function):
    """Takes the gradient while the messages are at hand, as if the images' totals were summed."""

    @staticmethod
    def forward(
        ctx: Any, call: _Call, wanted: list[bool], *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        upstream = np.ones(len(call.inputs.discs) if any(wanted) else 0)
        total, by_branch, ctx.gradient = _run(call, upstream, wanted)
        ctx.call, ctx.wanted = call, wanted
        outputs = torch.from_numpy(total), torch.from_numpy(by_branch)
        ctx.mark_non_differentiable(outputs[1])
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        scale, gradient = upstream[0], ctx.gradient
        if (upstream != scale).any():
            scale, gradient = torch.ones(()), _run(ctx.call, _array(upstream), ctx.wanted)[2]
        pairs = zip(gradient, ctx.wanted, strict=True)
        return None, None, *(torch.from_numpy(part) * scale if on else None for part, on in pairs)


def _run(
    call: _Call, upstream: Array, wanted: list[bool]
) -> tuple[Array, Array, kernel.LogWeights]:
    run, inputs = call
    weights, images = inputs.weights, len(inputs.discs)
    total, by_branch = np.empty(images), np.empty_like(weights.prior)
    gradient = kernel.LogWeights(
        *map(np.zeros_like, weights[:-2]),
        *(np.zeros_like(weights[at] if wanted[at] else weights[at][:0]) for at in (-2, -1)),
    )
    shared = ("weight", "closing", "form") if len(upstream) else ()  # each task sums its own
    size = -(-images // TASKS)

    def task(start: int) -> kernel.LogWeights:
        own = gradient._replace(**{name: np.zeros_like(getattr(weights, name)) for name in shared})
        stop, work = min(start + size, images), kernel.Work.of(inputs)
        run(inputs, work, start, stop, total, by_branch, upstream, own)
        return own

    for own in map_tasks(task, range(0, images, size)):
        for name in shared:
            getattr(gradient, name)[...] += getattr(own, name)
    gradient.form[...] += np.tril(gradient.form, -1).swapaxes(1, 2)
    return total, by_branch, gradient


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float64)


def _in_lanes(tensor: Tensor) -> Array:
    missing = -tensor.shape[-1] % LANES
    return _array(torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor)
