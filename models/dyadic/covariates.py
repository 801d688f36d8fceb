"""The aspect model in which what is known of a row shapes its prior (Mimno and McCallum)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pyro
import pyro.distributions as dist
from torch import Tensor

from pgmm.models.dyadic.aspect import Aspects
from pgmm.models.dyadic.program import TableShape
from pgmm.models.families.base import Family
from pgmm.models.families.proportions import Proportions

EFFECT_SPREAD = 2.0  # the prior's, on the log odds


@dataclass(frozen=True, eq=False, kw_only=True)
class CovariateAspects(Aspects):
    """A row's pseudo-counts are shared out by softmax(features @ effects), instead of evenly.

    Attributes:
        offset: what is added to them; -1 makes them the Dirichlet's concentrations.
    """

    features: Tensor
    effects: Tensor
    offset: float = 0.0

    @cached_property
    def _base(self) -> Tensor:
        return self.classes * (self.features @ self.effects).softmax(1)

    def base_measure(self, site: str) -> Tensor | None:
        return self._base if site == "aspect_given_x" else None

    def concentrated(self, concentrations: dict[str, float]) -> Self:
        other = super().concentrated(concentrations)
        own = concentrations.get("x_smoothing")
        return other if own is None else replace(other, x_smoothing=own, offset=-1.0)

    def row_families(self, shape: TableShape) -> list[Family]:
        own = self._base if len(self.features) == shape[0] else 1  # or only names are wanted
        counts = self.x_smoothing * own + self.offset
        return [Proportions("aspect_given_x", (shape[0], self.classes), counts)]


def regression(features: Tensor, counts: Tensor) -> None:
    """The program of the effects: a multinomial regression of each row's aspects."""
    zeros = features.new_zeros(features.shape[1], counts.shape[1])
    effects = pyro.sample("effects", dist.Normal(zeros, EFFECT_SPREAD).to_event(2))
    pyro.factor("aspects", (counts * (features @ effects).log_softmax(1)).sum())
