"""What a file keeps of a user's program: its sites, their values and P(y|x), but no code."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.dyadic.em import DyadicFit
from pgmm.inference.dyadic.own_program import OwnProgram, bound
from pgmm.inference.dyadic.own_sites import OwnSites, read_sites
from pgmm.models.dyadic.dyads import Dyads


def describe_own(fit: DyadicFit) -> dict[str, Any]:
    """The entries that stand for a built-in program's fields."""
    assert isinstance(fit.program, OwnProgram)
    weights, items = fit.program.mixture(fit.parameters, fit.memberships)
    return {"weights": weights, "items": items, **asdict(fit.program.layout)}


def layout_in(header: Mapping[str, Any]) -> OwnSites:
    """The sites of a user's program, as a file's header gives them."""
    plain = header["members"][0]["program"]
    return OwnSites(**plain | {"axes": {k: tuple(v) for k, v in plain["axes"].items()}})


def restore_own(
    function: Any, layout: OwnSites, training: Dyads, saved: Mapping[str, Tensor], fit: DyadicFit
) -> DyadicFit:
    """Give the fit its program. A function must predict what the saved one did."""
    weights, items = saved["weights"], saved["items"]
    [memberships] = fit.memberships.values()
    shapes = (len(weights), items.shape[1]), memberships.shape, weights.shape[1]
    if shapes != (training.shape, (training.shape[0], layout.classes), len(items)):
        raise ValueError("the arrays do not fit the table")
    if function is None:
        stored = bound(None, layout, training, items)
        return fit._replace(program=stored, memberships=fit.memberships | {"weights": weights})
    program, found = bound(function, layout, training), read_sites(function, training)
    same = (found.site, found.classes, found.axes) == (layout.site, layout.classes, layout.axes)
    if not same or not all(
        map(_close, program.mixture(fit.parameters, fit.memberships), (weights, items))
    ):
        raise OtherProgramError(
            f"was fitted with another program, whose sites were {[*layout.axes]} and "
            f"{layout.site!r}, of {layout.classes} classes; give that one, or none"
        )
    return fit._replace(program=program)


class OtherProgramError(InputError):
    """The file is sound, and the program is not its own."""


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first.double(), second.double(), 1e-4)
