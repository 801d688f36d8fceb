"""What the four models share: parameters with priors, the user's factors, and drawing."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import pandas as pd
import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm._runtime.elementwise import pick
from pgmm._runtime.errors import InputError
from pgmm.models.dyadic.axes import axes_of
from pgmm.models.dyadic.distributions import Mixture, MixtureMultinomial
from pgmm.models.dyadic.dyads import COLUMNS, ROWS, Dyads
from pgmm.models.dyadic.factors import DyadicFactor, XFactor, YFactor, tabulate
from pgmm.models.families.base import Family, Parameters, sample_all
from pgmm.models.families.priors import Priors, PriorShapeError, apply_priors, check_priors
from pgmm.models.protocol import PAIRS

TableShape = tuple[int, int]
Memberships = Mapping[str, Tensor]
"""For each cluster site, a distribution over its values for every x or y."""

SIDES: dict[str, tuple[str, type[XFactor | YFactor]]] = {
    "cluster": (ROWS, XFactor),
    "y_cluster": (COLUMNS, YFactor),
}


def enumerated() -> Any:
    """The ``infer`` argument of a discrete latent site."""
    return {"enumerate": "parallel"}


class Forward(Messenger):
    """Runs a dyadic program up to its observations, which are hidden with the plate of pairs.

    Attributes:
        parameters: the value of each continuous site.
        memberships: each cluster that was drawn, as a one-hot row, by the usual name of its site.
        observed: the distribution of each observed site, given all those.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parameters: Parameters = {}
        self.memberships: dict[str, Tensor] = {}
        self.observed: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        plates = [frame.name for frame in msg["cond_indep_stack"]]
        if msg["is_observed"]:
            self.observed[msg["name"]], msg["stop"] = msg["fn"], True
        elif site_is_subsample(msg):
            msg["stop"] = msg["name"] == PAIRS
        elif msg["infer"].get("enumerate") and PAIRS in plates:
            msg["value"], msg["stop"] = torch.zeros(msg["fn"].batch_shape, dtype=torch.long), True
        else:
            if msg["infer"].get("enumerate"):
                msg["name"] = "y_cluster" if COLUMNS in plates else "cluster"
            msg["continuation"] = self._keep

    def _keep(self, msg: Any) -> None:
        if msg["infer"].get("enumerate"):
            classes = len(msg["fn"].enumerate_support(expand=False))
            self.memberships[msg["name"]] = torch.eye(classes).double()[msg["value"]]
        else:
            self.parameters[msg["name"]] = msg["value"]


@dataclass(frozen=True, eq=False)
class DyadicProgram(ABC):
    """A Pyro program, called with ``Dyads``.

    Every smoothing is a pseudo-count η under the prior Dirichlet(1 + η), whose mode adds η.
    ``priors`` replaces those, by site.
    """

    factors: Mapping[str, DyadicFactor] = field(default_factory=dict, kw_only=True)
    priors: Priors = field(default_factory=dict, kw_only=True)

    sites: ClassVar[tuple[str, ...]] = ()
    smoothed: ClassVar[Mapping[str, str]] = {}  # the site of each estimable pseudo-count
    accepts: ClassVar[tuple[type, ...]] = (XFactor,)
    cluster_sites: ClassVar[tuple[str, ...]] = ("cluster",)

    def __post_init__(self) -> None:
        for name, factor in self.factors.items():
            if not isinstance(factor, self.accepts):
                kinds = " or ".join(kind.__name__ for kind in self.accepts)
                raise InputError(
                    f"the factor {name!r} is a {type(factor).__name__}; "
                    f"{type(self).__name__} takes {kinds}"
                )
        if self.priors != {}:
            check_priors(self.priors, [family.name for family in self.default_families((1, 1))])

    @abstractmethod
    def __call__(self, dyads: Dyads) -> None:
        """Score a table."""

    @abstractmethod
    def default_families(self, shape: TableShape) -> list[Family]:
        """The groups of parameters for a table of this shape, under the conjugate priors."""

    @abstractmethod
    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        """P(y|x, S), the slides' "Putting it all together"."""

    def families(self, shape: TableShape) -> list[Family]:
        """The groups of parameters for a table of this shape."""
        if not self.priors:
            return self.default_families(shape)
        if shape not in self._families:
            self._families[shape] = apply_priors(self.default_families(shape), self.priors)
        return self._families[shape]

    @cached_property
    def _families(self) -> dict[TableShape, list[Family]]:
        return {}

    def bound_to(self, dyads: Dyads) -> Self:
        """The program that is to run on this table, if it keeps one."""
        return self

    def axes(self, site: str) -> tuple[str, ...]:
        """The names of a continuous site's axes."""
        return axes_of(site)

    def base_measure(self, site: str) -> Tensor | None:
        """What multiplies a site's concentration, if that is not the same throughout."""
        return None

    def concentrated(self, concentrations: dict[str, float]) -> Self:
        """With Dirichlet(α) in place of each of these settings' Dirichlet(1 + η)."""
        pseudo_counts: dict[str, Any] = {name: value - 1 for name, value in concentrations.items()}
        return replace(self, **pseudo_counts)

    def row_families(self, shape: TableShape) -> list[Family]:
        """The default groups that belong to single rows, and so are fitted anew for new ones."""
        return []

    def for_new_rows(self, columns: int) -> Self:
        """Without the priors that differ from row to row: new rows get the defaults instead."""
        kept = {}
        for name, prior in self.priors.items():
            with suppress(PriorShapeError):
                apply_priors(self.row_families((1, columns)), {name: prior})
                kept[name] = prior
        return self if len(kept) == len(self.priors) else replace(self, priors=kept)

    def statistics(
        self, dyads: Dyads, counts: Parameters, memberships: Memberships
    ) -> dict[str, Tensor]:
        """Each family's sufficient statistics, given how often each probability was used."""
        return counts

    def sample_parameters(self, shape: TableShape) -> Parameters:
        """Declare the continuous sites."""
        return sample_all(self.families(shape))

    def draw(self, totals: Tensor, columns: int) -> Dyads:
        """A program that draws a table whose rows have these totals. Factors play no part.

        The scoring program itself runs forward, and gives the parameters and the clusters.
        """
        shape = len(totals), columns
        with Forward() as run:
            replace(self, factors={})(self.blank_table(shape))
        x, y, count = self.draw_counts(run, totals)
        return Dyads(x, y, count.double(), *map(pd.RangeIndex, shape))

    def blank_table(self, shape: TableShape) -> Dyads:
        """One from which the program takes only sizes."""
        first = torch.zeros(1, dtype=torch.long)
        return Dyads(first, first, torch.ones(1).double(), *map(pd.RangeIndex, shape))

    def draw_counts(self, run: Forward, totals: Tensor) -> Tensor:
        """x, y and the count of each pair. The class of each observation is drawn in bulk."""
        mixture = self.mixture(run.parameters, run.memberships)
        return pyro.sample("table", MixtureMultinomial(mixture, totals))

    def add_cluster_factors(
        self, site: str, labels: pd.Index, members: Any, cluster: Tensor, prior: Tensor
    ) -> None:
        """Declare the user's factors on a cluster site, inside its plate."""
        for name, factor in self.factors.items():
            if isinstance(factor, SIDES[site][1]):
                table = tabulate(factor, labels, len(prior)).to(prior)
                pyro.factor(f"factor.{name}", pick(table, members, cluster))
