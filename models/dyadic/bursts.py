"""Items that come in bursts: a row repeats what it has had, as Pólya's urn does."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.limits import check_memory
from pgmm.models.dyadic.distributions import Mixture, MixtureMultinomial, numpy_generator
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.lazy import LazyDistribution
from pgmm.models.protocol import RepeatSite


class Repeats(LazyDistribution):
    """What turns the probability of each row's distinct items into that of all its observations.

    After n observations, the next is drawn from the mixture with the chance γ / (γ + n), and
    otherwise repeats an earlier one. The row is then Dirichlet-multinomial, with the concentrations
    γ P(y|x). The counts are in ``dyads``, and the observed value is empty.
    """

    def __init__(self, mixture: Mixture, concentration: Tensor, dyads: Dyads) -> None:
        self.mixture, self.concentration, self.dyads = mixture, concentration, dyads
        super().__init__((), (0,))

    def log_prob(self, value: Tensor) -> Tensor:
        """In plain torch, which takes memory for every pair and class. ``Collapse`` does not."""
        repeated, (weights, items) = self.dyads.repeated, self.mixture
        chances = (weights[repeated.x] * items.T[repeated.y]).sum(1)
        return repeats_by_row(self.dyads, chances, self.concentration).sum()

    def structure(self, value: Tensor) -> RepeatSite:
        """The site's structure at this value, as ``Collapse`` reads it."""

        def total(chances: Tensor) -> Tensor:
            return repeats_by_row(self.dyads, chances, self.concentration).sum()

        return RepeatSite(*self.mixture, self.concentration, self.dyads.repeated, total)


def repeats_by_row(dyads: Dyads, chances: Tensor, concentration: Tensor) -> Tensor:
    """Each row's term of ``Repeats``, given P(y|x) for the pairs of ``dyads.repeated``."""
    repeated, concentration = dyads.repeated, concentration.double()
    own = concentration * chances.double()
    of_rows = (
        dyads.distinct.row_totals * concentration.log()
        + concentration.lgamma()
        - (concentration + dyads.row_totals.double()).lgamma()
    )
    return of_rows.index_add(0, repeated.x, (own + repeated.count).lgamma() - (own + 1).lgamma())


class BurstyMultinomial(MixtureMultinomial):
    """Given the total of each row, a sparse table drawn from a mixture by the urn."""

    def __init__(self, mixture: Mixture, totals: Tensor, concentration: Tensor) -> None:
        self.concentration = concentration
        super().__init__(mixture, totals)

    def log_prob(self, value: Tensor) -> Tensor:
        x, y, count = value.unbind()
        own = self.concentration * (self.mixture.weights[x] * self.mixture.items.T[y]).sum(1)
        of_rows = self.concentration.lgamma() - (self.concentration + self.totals).lgamma()
        return of_rows.sum() + ((own + count).lgamma() - own.lgamma()).sum()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        random, totals = numpy_generator(), self.totals.long().numpy()
        check_memory(64 * int(totals.sum()), "a table with bursts", "draw fewer observations")
        x = np.repeat(np.arange(len(totals)), totals)
        first, own = (totals.cumsum() - totals)[x], np.arange(len(x))
        # A place below 0 stands for the mixture, and any other for an earlier observation.
        place = random.uniform(-float(self.concentration), own - first)
        source = np.where(place < 0, own, first + place.clip(0).astype(np.int64))
        while ((earlier := source[source]) != source).any():
            source = earlier
        fresh = source == own
        sizes = torch.from_numpy(np.bincount(x[fresh], minlength=len(totals)))
        rows, items, counts = MixtureMultinomial(self.mixture, sizes).sample(sample_shape).numpy()
        rows, items, y = np.repeat(rows, counts), np.repeat(items, counts), np.zeros_like(x)
        y[fresh] = items[np.argsort(rows + random.random(len(rows)))]
        columns = self.mixture.items.shape[1]
        cells, count = np.unique(x * columns + y[source], return_counts=True)
        return torch.from_numpy(np.stack([*np.divmod(cells, columns), count]))
