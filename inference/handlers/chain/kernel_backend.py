"""The compiled kernel as a differentiable torch function, run on every core."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.inference.handlers.chain import geometry_kernel, kernel
from pgmm.inference.handlers.chain.lattice import Fused, Lattice, Semiring, Totals
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.scenes import Parts
from pgmm.models.grammar.shape import Shape
from pgmm.models.grammar.triplet_vector import TripletVectorGeometry

TASKS = 16  # fixed, so that sums are taken in the same order on any number of cores

# By exact type: a subclass may measure something else.
KINDS = {
    (ConditionalGeometry, False): geometry_kernel.UPRIGHT,
    (ConditionalGeometry, True): geometry_kernel.CONDITIONAL,
    (TripletVectorGeometry, False): geometry_kernel.UPRIGHT_VECTOR,
    (TripletVectorGeometry, True): geometry_kernel.VECTOR,
}


def is_built_in(shape: Shape) -> bool:
    """Whether the kernel knows its geometry."""
    return (type(shape.geometry), shape.geometry.rotation_invariant) in KINDS


def fuse(shape: Shape, parts: Parts) -> Fused | None:
    """The kernel's view of a geometry on the candidates, or ``None`` if it does not know it."""
    kind = KINDS.get((type(shape.geometry), shape.geometry.rotation_invariant))
    if kind is None:
        return None
    background = parts.gather(parts.scenes.size_background)
    attributes = parts.x, parts.y, parts.log_size, parts.angle.cos(), parts.angle.sin(), background
    turn = shape.guides[:, 3:]
    guides = torch.cat([shape.guides[:, :3], turn.cos(), turn.sin()], 1)
    fused = Fused(kind, torch.stack(attributes, 2), guides)
    return None if fused.attributes.requires_grad or guides.requires_grad else fused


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
    images, nodes, _ = lattice.unary.shape
    fused = lattice.fused or Fused(
        geometry_kernel.NO_GEOMETRY, torch.zeros(images, 0, 0, 0), torch.zeros(0, 0)
    )
    draw = torch.rand if semiring == Semiring.SAMPLE else torch.zeros
    problem = kernel.Problem(
        graph=lattice.graph,
        weights=kernel.Weights(*map(_array, weights)),
        discs=_in_lanes(lattice.discs),
        kind=fused.kind,
        attributes=_in_lanes(fused.attributes),
        guides=_array(fused.guides),
        semiring=int(semiring),
        uniform=_array(draw(images, nodes + 2, dtype=torch.float64)),
        tolerance=tolerance,
    )
    wanted = [torch.is_grad_enabled() and weight.requires_grad for weight in weights]
    return Totals(*_Recursion.apply(problem, wanted, *weights))  # type: ignore[no-untyped-call]


class _Recursion(torch.autograd.Function):
    """Takes the gradient while the messages are at hand, as if the images' totals were summed."""

    @staticmethod
    def forward(
        ctx: Any, problem: kernel.Problem, wanted: list[bool], *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        upstream = np.ones(len(problem.discs) if any(wanted) else 0)
        total, by_branch, ctx.gradient = _run(problem, upstream, wanted)
        ctx.problem, ctx.wanted = problem, wanted
        outputs = torch.from_numpy(total), torch.from_numpy(by_branch)
        ctx.mark_non_differentiable(outputs[1])
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        scale, gradient = upstream[0], ctx.gradient
        if (upstream != scale).any():
            scale, gradient = torch.ones(()), _run(ctx.problem, _array(upstream), ctx.wanted)[2]
        pairs = zip(gradient, ctx.wanted, strict=True)
        return None, None, *(torch.from_numpy(part) * scale if on else None for part, on in pairs)


def _run(
    problem: kernel.Problem, upstream: Array, wanted: list[bool]
) -> tuple[Array, Array, kernel.Weights]:
    weights, images = problem.weights, len(problem.discs)
    total, by_branch = np.empty(images), np.empty_like(weights.prior)
    gradient = kernel.Weights(
        *map(np.zeros_like, weights[:-2]),
        *(np.zeros_like(weights[at] if wanted[at] else weights[at][:0]) for at in (-2, -1)),
    )
    shared = ("weight", "closing", "form")  # each task adds these up by itself
    size = -(-images // TASKS)

    def task(start: int) -> kernel.Weights:
        own = gradient._replace(**{name: np.zeros_like(getattr(weights, name)) for name in shared})
        kernel.run(problem, start, min(start + size, images), total, by_branch, upstream, own)
        return own

    for own in map_tasks(task, range(0, images, size)):
        for name in shared:
            getattr(gradient, name)[...] += getattr(own, name)
    return total, by_branch, gradient


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float64)


def _in_lanes(tensor: Tensor) -> Array:
    missing = -tensor.shape[-1] % geometry_kernel.LANES
    return _array(torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor)
