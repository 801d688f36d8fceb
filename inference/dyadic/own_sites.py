"""What a run or two show of a user's dyadic program."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.reading import unwrapped
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.inference.problem import Problem, default_dtype, isolated, validation
from pgmm.models.dyadic.axes import CLUSTER
from pgmm.models.dyadic.distributions import RowMultinomial
from pgmm.models.dyadic.dyads import ROWS, Dyads
from pgmm.models.families.base import Parameters
from pgmm.models.protocol import PAIRS

MISFITS = IndexError, KeyError, RuntimeError, ValueError  # of a program on another table's shape


@dataclass(frozen=True)
class OwnSites:
    """It is plain enough to be kept in a file.

    Attributes:
        site, classes, by_rows: the enumerated site, its size, and whether each x has one value.
        axes: the names of each continuous site's axes.
        counts: the site that observes each row's counts, and ``kind`` its distribution's name.
        fixed: whether the program runs only on the training table's rows.
    """

    site: str
    classes: int
    by_rows: bool
    axes: dict[str, tuple[str, ...]]
    counts: str | None
    kind: str | None
    fixed: bool

    @property
    def multinomial(self) -> bool:
        """Whether observations are independent given the classes."""
        return not self.by_rows or self.kind in ("RowMultinomial", "Multinomial")


def in_double(function: Callable[[Dyads], Any]) -> Callable[[Dyads], None]:
    """So that the program's own ``torch.ones`` has the precision of the counts."""

    def run(dyads: Dyads) -> None:
        with default_dtype(torch.float64):
            function(dyads)

    return run


def enumerated_run(
    program: Callable[[Dyads], Any], dyads: Dyads, parameters: Parameters, plate: str | None
) -> list[Any]:
    """The sites in a plate, or all of them, as stock Pyro enumerates them."""
    given = poutine.enum(poutine.condition(program, parameters), first_available_dim=-2)
    with poutine.block(), validation(False), torch.no_grad():
        nodes: Any = poutine.trace(given).get_trace(dyads).nodes
    return [
        site
        for name, site in nodes.items()
        if site["type"] == "sample" and not site_is_subsample(site) and name not in parameters
        if plate is None or plate in (frame.name for frame in site["cond_indep_stack"])
    ]


def read_sites(function: Any, dyads: Dyads) -> OwnSites:
    """Refuse a program that is neither a model of aspects nor of clusters of x."""
    if not callable(function):
        raise InputError(f"program must be a Pyro function of dyads, not {function!r}")
    program = in_double(function)
    start = Problem(Collapse()(program), dyads).start
    with isolated(0):
        sites = enumerated_run(program, dyads, start, None)
    latent = {s["name"]: s for s in sites if s["infer"].get("enumerate") and not s["is_observed"]}
    plates = [[frame.name for frame in site["cond_indep_stack"]] for site in latent.values()]
    if plates not in ([[PAIRS]], [[ROWS]]):
        raise InputError(
            f"the program enumerates {[*latent]} in the plates {plates}; it needs one such site, "
            f"in dyads.plate() or in pyro.plate({ROWS!r}, ...). Problem takes other programs"
        )
    [(name, own)], by_rows, counts, kind = latent.items(), plates == [[ROWS]], None, None
    for site in sites if by_rows else ():
        if isinstance(site["fn"], RowMultinomial) or site["value"].shape == dyads.shape:
            counts, kind = site["name"], type(unwrapped(site["fn"])).__name__
    longer, classes = _with_another_row(program, dyads), len(own["value"])
    axes = {}
    for site, value in start.items():
        free, found = {CLUSTER: classes, "y": dyads.shape[1]}, []
        for axis, size in enumerate(value.shape):
            is_x = size == dyads.shape[0] and (longer is None or longer[site].shape[axis] > size)
            label = next((k for k, n in free.items() if n == size), f"{site}_axis_{axis}")
            found.append(label := "x" if is_x and "x" not in found else label)
            free.pop(label, None)
        axes[site] = tuple(found)
    return OwnSites(name, classes, by_rows, axes, counts, kind, longer is None)


def _with_another_row(program: Callable[[Dyads], None], dyads: Dyads) -> Parameters | None:
    rows, one = dyads.shape[0], torch.ones(1).long()
    x, y, count = ([dyads.x, rows * one], [dyads.y, 0 * one], [dyads.count, one.double()])
    labels = pd.Index([*dyads.x_labels, -rows - 1], dtype=object, tupleize_cols=False)
    longer = replace(dyads, x=torch.cat(x), y=torch.cat(y), count=torch.cat(count), x_labels=labels)
    with suppress(*MISFITS):
        return Problem(Collapse()(program), longer).start
    return None


def orderings(layout: OwnSites, dyads: Dyads) -> torch.Tensor:
    """The log number of each row's orderings, if the program's likelihood counts them all."""
    totals = dyads.row_totals
    if layout.kind in (None, "RowMultinomial"):
        return torch.zeros_like(totals)
    return (totals + 1).lgamma() - dyads.x.bincount((dyads.count + 1).lgamma(), len(totals))
