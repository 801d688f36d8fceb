"""Telling a mode from a singularity, where a scale falls to zero and the density is unbounded."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.plan import Sources
from pgmm.inference.conjugacy.reading import ScoredSite, read
from pgmm.inference.problem import Problem
from pgmm.models.families.base import Parameters

ROUNDINGS = 8  # of a value: a scale under this many fits only its rounding
COLLAPSED, NARROW = 1e-8, 1e-2  # scales, as shares of the usual gap between two values


def refuse_collapse(problem: Problem, parameters: Parameters, scales: bool = True) -> None:
    """Raise an error that names the site, if a scale has collapsed or a value has run away."""
    if lost := [site for site, value in parameters.items() if not value.isfinite().all()]:
        raise InputError(f"{lost[0]!r} is no longer finite; give it a prior that holds it")
    if found := scales and collapsed_scale(problem, parameters):
        raise InputError(
            f"{found}, where the log joint has no maximum; give it a prior that keeps it from "
            "zero, such as InverseGamma, or use fewer classes"
        )


def at_fault(problem: Problem, parameters: Parameters) -> str:
    """Words that name the first site which is impossible whatever the discrete ones are, if any."""
    with suppress(InputError):
        for (name, _), term in read(problem.model, lambda s, _: parameters[s]).terms.items():
            if term.table.isnan().any() or not term.table.isfinite().any():
                return f", as at the site {name!r}"
    return ""


@torch.enable_grad()
def collapsed_scale(problem: Problem, parameters: Parameters) -> str | None:
    """In words, a fitted scale that has shrunk onto some of the values that it describes."""
    values = {site: value.detach().requires_grad_() for site, value in parameters.items()}
    reading, sources = read(problem.model, lambda site, _: values[site]), Sources(values)

    def is_falling(scales: Tensor) -> bool:
        """Whether the log joint gains over a nat for each factor of e by which they shrink."""
        gradient, direction = (
            torch.autograd.grad(each, [*values.values()], retain_graph=True, materialize_grads=True)
            for each in (problem.log_joint(values), scales.log().mean())
        )
        return bool(sum(((s + d) * d).sum() for s, d in zip(gradient, direction, strict=True)) < 0)

    for (name, _), term in reading.terms.items():
        if (scale := _scale_of(term.distribution)) is not None and (sites := sources(scale)):
            collapsed = _collapsed(term, scale, name in values, is_falling)
            if len(collapsed):
                names, least = " and ".join(map(repr, sorted(sites))), collapsed.min().item()
                return f"{names} collapsed: the scale of {name!r} fell to {least:.1g}"
    return None


def _scale_of(distribution: Any) -> Tensor | None:
    """That of a location-scale family; for a multivariate one, of each entry given the earlier."""
    if not hasattr(distribution, "loc"):
        return None
    if hasattr(distribution, "scale_tril"):
        return distribution.scale_tril.diagonal(dim1=-2, dim2=-1)  # type: ignore[no-any-return]
    scale = getattr(distribution, "scale", None)
    return scale if isinstance(scale, Tensor) else None


def _collapsed(
    term: ScoredSite, scale: Tensor, latent: bool, is_falling: Callable[[Tensor], bool]
) -> Tensor:
    """The scales that are too narrow for the values, and have one of them at their peak.

    Gradient steps creep towards a singularity, so one that is still falling onto repeats counts.
    """
    value, centre = term.arguments["value"].detach(), term.distribution.loc.detach()
    value = value.log() if term.kind == "LogNormal" else value
    gaps = value[value.isfinite()].unique().diff()
    gap = float(gaps.median()) if len(gaps) and not latent else 0.0
    rounding = ROUNDINGS * torch.finfo(scale.dtype).eps * value.abs()
    least = rounding.clamp(min=COLLAPSED * gap or ROUNDINGS * torch.finfo(torch.float64).eps)
    scale, value, centre = torch.broadcast_tensors(scale, value, centre)
    if term.distribution.event_shape:
        at_peak = term.table.detach()[..., None] > 0
    else:
        at_peak = (value - centre).abs() <= 10 * scale + least
    if (collapsed := at_peak & (scale < least)).any():
        return scale[collapsed]
    narrow = at_peak & (scale < NARROW * gap)
    repeats = len(value[narrow].unique()) <= min(
        len(centre[narrow].unique()), int(narrow.sum()) - 1
    )
    return scale[narrow if repeats and is_falling(scale[narrow]) else collapsed]
