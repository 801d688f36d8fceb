"""A user's plain Pyro function, with what the dyadic estimators ask of a program."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.reading import unwrapped
from pgmm.inference.dyadic.own_sites import OwnSites, enumerated_run, in_double
from pgmm.models.dyadic.distributions import (
    Mixture,
    MixtureMultinomial,
    RowMultinomial,
    numpy_generator,
)
from pgmm.models.dyadic.dyads import ROWS, Dyads
from pgmm.models.dyadic.program import DyadicProgram, Forward, Memberships, TableShape
from pgmm.models.families.base import Family, Parameters
from pgmm.models.protocol import PAIRS

NO_CODE = "a file holds no code, so this needs the program; use pgmm.load(path, program=...)"
OWN_MIXTURE = "give the program a method mixture(parameters, memberships)"
CHECKED_PAIRS = 500


@dataclass(frozen=True, eq=False)
class OwnProgram(DyadicProgram):
    """Bound to one table. Without its ``function``, it knows only the ``items`` that were saved."""

    function: Callable[[Dyads], Any] | None
    layout: OwnSites
    dyads: Dyads
    items: Tensor | None = None

    def __call__(self, dyads: Dyads) -> None:
        if self.function is None:
            raise InputError(NO_CODE)
        in_double(self.function)(dyads)

    def bound_to(self, dyads: Dyads) -> Self:
        if self.function is None:
            raise InputError(NO_CODE)
        return replace(self, dyads=dyads)

    def default_families(self, shape: TableShape) -> list[Family]:
        return []

    def axes(self, site: str) -> tuple[str, ...]:
        return self.layout.axes[site]

    def blank_table(self, shape: TableShape) -> Dyads:
        return self.dyads

    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        if self.items is not None:
            return Mixture(memberships["weights"], self.items)
        if own := getattr(self.function, "mixture", None):
            return Mixture(*own(parameters, memberships))
        return self._read_mixture(parameters, memberships)

    def _read_mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        raise NotImplementedError

    def draw_saved(self, memberships: Memberships, totals: Tensor) -> Dyads:
        """Without the function, from the mixture alone, if that is the whole story."""
        if not self.layout.multinomial:
            raise InputError(NO_CODE)
        weights, items = self.mixture({}, memberships)
        if self.layout.by_rows:
            weights = torch.eye(len(items)).to(items)[weights.multinomial(1)[:, 0]]
        x, y, count = MixtureMultinomial(Mixture(weights, items), totals).sample()
        return Dyads(x, y, count.double(), *map(pd.RangeIndex, self.dyads.shape))


@dataclass(frozen=True, eq=False)
class _Probe(Dyads):
    """The table, whose plate runs over other pairs."""

    pairs: tuple[Tensor, Tensor]

    @contextmanager
    def plate(self, subsample_size: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        with pyro.plate(PAIRS, len(self.pairs[0])):
            yield self.pairs


@dataclass(frozen=True, eq=False)
class OwnAspects(OwnProgram):
    """A class for each observation."""

    cluster_sites: ClassVar[tuple[str, ...]] = ()

    def _read_mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        """One run on a pair for each x, a pair for each y, and some real pairs to check them."""
        dyads, (rows, columns) = self.dyads, self.dyads.shape
        some = torch.linspace(0, len(dyads.x) - 1, min(len(dyads.x), CHECKED_PAIRS)).long()
        x = torch.cat([torch.arange(rows), torch.zeros(columns).long(), dyads.x[some]])
        y = torch.cat([torch.zeros(rows).long(), torch.arange(columns), dyads.y[some]])
        probe = _Probe(dyads.x, dyads.y, dyads.count, dyads.x_labels, dyads.y_labels, (x, y))
        sides = torch.zeros(2, self.layout.classes, len(x), dtype=torch.float64)
        sites = enumerated_run(self, probe, parameters, PAIRS)
        if not any(site["value"] is y for site in sites):
            raise InputError(f"no site has obs=y, with the y of dyads.plate(); {OWN_MIXTURE}")
        for site in sites:
            if not site["infer"].get("is_auxiliary"):  # a factor only steers the fit
                sides[int(site["value"] is y)] += site["fn"].log_prob(site["value"])
        of_x, of_y = sides[0, :, :rows], sides[1, :, rows : rows + columns]
        expected = torch.stack([of_x[:, dyads.x[some]], of_y[:, dyads.y[some]]])
        if not torch.allclose(sides[..., rows + columns :], expected, 1e-4, 1e-5):
            raise InputError(
                f"y depends on x other than through the site {self.layout.site!r}, so P(y|x) is "
                f"no mixture of its classes; {OWN_MIXTURE}"
            )
        return Mixture(memberships.get("aspect", of_x.softmax(0).T), of_y.softmax(1))


@dataclass(frozen=True, eq=False)
class OwnClusters(OwnProgram):
    """A class for each x."""

    def _read_mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        sites = {s["name"]: s["fn"] for s in enumerated_run(self, self.dyads, parameters, ROWS)}
        counts, (rows, columns) = sites.get(self.layout.counts), self.dyads.shape
        if counts is None:
            raise InputError(
                "no site observes dyads.dense() or has a RowMultinomial, so P(y|x) is unknown; "
                + OWN_MIXTURE
            )
        if isinstance(counts, RowMultinomial):
            means: Any = counts.items[counts.cluster]
        else:  # the mean of a row without observations says nothing
            means = getattr(counts, "concentration", getattr(counts, "probs", None))
            means = counts.mean if means is None else means
        means = means.expand(self.layout.classes, rows, columns)
        some = self.dyads.row_totals.topk(min(rows, 8)).indices
        items = means[:, some] / means[:, some].sum(-1, keepdim=True)
        if not torch.allclose(items, items[:, :1], 1e-4, 1e-9):
            raise InputError(
                f"{self.layout.counts!r} gives each row its own P(y|{self.layout.site}); "
                + OWN_MIXTURE
            )
        return Mixture(memberships["cluster"], items[:, 0].double())

    def draw_counts(self, run: Forward, totals: Tensor) -> Tensor:
        """A distribution that is not told the rows' totals draws its own."""
        if self.layout.multinomial or self.layout.counts is None:
            return super().draw_counts(run, totals)
        counts = run.observed[self.layout.counts]
        if isinstance(bursty := unwrapped(counts), dist.DirichletMultinomial):
            own = bursty.concentration.expand(self.dyads.shape).double()
            chances = dist.Dirichlet(own).sample().numpy()
            table = torch.from_numpy(numpy_generator().multinomial(totals.long().numpy(), chances))
        else:
            table = counts.sample().long()
        return torch.vstack([table.nonzero().T, table[table > 0]])


def bound(function: Any, layout: OwnSites, dyads: Dyads, items: Tensor | None = None) -> OwnProgram:
    """The adapter for this kind of function."""
    return (OwnClusters if layout.by_rows else OwnAspects)(function, layout, dyads, items)
