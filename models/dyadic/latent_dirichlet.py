"""The aspect model with priors whose own parameters are sites: latent Dirichlet allocation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pgmm._runtime.errors import InputError
from pgmm.models.dyadic.aspect import Aspects
from pgmm.models.dyadic.bursts import BurstyMultinomial, Repeats
from pgmm.models.dyadic.covariates import EFFECT_SPREAD
from pgmm.models.dyadic.distributions import Lookup, Mixture
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.program import Forward, Memberships, TableShape, enumerated
from pgmm.models.families.base import Family, Parameters, sample_all
from pgmm.models.families.priors import check_priors, resolve
from pgmm.models.families.proportions import Proportions

LEAST_CONCENTRATION = 1e-8  # survives the subtraction of 1
# The mean and the standard deviation of each concentration's logarithm.
LOG_CONCENTRATIONS = {
    "x_concentration": (-1.0, 2.0),
    "y_concentration": (-2.0, 2.0),
    "urn_concentration": (5.0, 3.0),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentDirichlet(Aspects):
    """P(a|x) ~ Dirichlet(K α softmax(features @ effects)), and P(y|a) ~ Dirichlet(η).

    α, η and the effects are the sites ``x_concentration``, ``y_concentration`` and ``effects``.
    The fields ``x_smoothing``, ``smoothing`` and ``effects`` hold the values of those sites under
    which ``families`` describes the rest.

    Attributes:
        features: a line for each row, which starts with 1; without them the Dirichlet is even.
    """

    features: Tensor | None = None
    effects: Tensor | None = None

    sites: ClassVar[tuple[str, ...]] = (
        *Aspects.sites,
        "x_concentration",
        "y_concentration",
        "effects",
    )
    smoothed: ClassVar = {}

    def sample_parameters(self, shape: TableShape) -> Parameters:
        priors = self.hyperpriors.items()
        upper = {site: pyro.sample(site, prior.to_event()).double() for site, prior in priors}
        return upper | sample_all(self.at(upper).families(shape))

    @cached_property
    def hyperpriors(self) -> dict[str, Any]:
        """The prior of each site that has no family. Its entries are independent."""
        found: dict[str, Distribution] = {
            site: dist.LogNormal(*torch.tensor(moments, dtype=torch.float64))
            for site, moments in LOG_CONCENTRATIONS.items()
            if site in self.sites
        }
        if self.effects is not None:
            found["effects"] = dist.Normal(torch.zeros_like(self.effects), EFFECT_SPREAD)
        for site in found.keys() & self.priors.keys():
            shape = found[site].batch_shape
            if (own := resolve(site, self.priors[site], shape)).event_shape:
                raise InputError(f"the prior of {site!r} must be on each entry, as Normal(0, 1) is")
            found[site] = own.expand(shape)
        return found

    def at(self, values: Parameters) -> Self:
        """The program whose ``families`` have these concentrations and effects."""
        own: dict[str, Any] = {
            "x_smoothing": values.get("x_concentration", self.x_smoothing),
            "smoothing": values.get("y_concentration", self.smoothing),
        }
        return replace(self, **own, effects=values.get("effects", self.effects))

    def base_measure(self, site: str) -> Tensor | None:
        if site != "aspect_given_x" or self.features is None or self.effects is None:
            return None
        return self.classes * (self.features @ self.effects).softmax(1)

    def concentrations(self, site: str, shape: TableShape) -> Tensor:
        """Those of a site's Dirichlets, as one line if they share it."""
        own, size = self.x_smoothing, self.classes
        if site == "y_given_aspect":
            own, size = self.smoothing, shape[1]
        base = self.base_measure(site)
        if base is None or len(base) != shape[0]:  # in the second case only names are wanted
            base = torch.ones(size, dtype=torch.float64)
        return (own * base).clamp(min=LEAST_CONCENTRATION)

    def families(self, shape: TableShape) -> list[Family]:
        """The user's ``priors`` are all on the sites above these."""
        return self.default_families(shape)

    def default_families(self, shape: TableShape) -> list[Family]:
        sizes = {
            "aspect_given_x": (shape[0], self.classes),
            "y_given_aspect": (self.classes, shape[1]),
        }
        return [
            Proportions(k, size, self.concentrations(k, shape) - 1) for k, size in sizes.items()
        ]

    def row_families(self, shape: TableShape) -> list[Family]:
        """With these pseudo-counts, an M-step gives the mean under the rows' Dirichlets."""
        counts = self.concentrations("aspect_given_x", shape)
        return [Proportions("aspect_given_x", (shape[0], self.classes), counts)]

    def __post_init__(self) -> None:
        if self.priors:
            check_priors(self.priors, self.hyperpriors)


@dataclass(frozen=True, eq=False, kw_only=True)
class Topics(LatentDirichlet):
    """The model of texts: a background of general words, and words that come in bursts.

    A fresh word is the background's with one chance for all rows, and otherwise an aspect's. The
    other words repeat earlier ones of their row, and tell nothing more about its aspects.
    """

    sites: ClassVar[tuple[str, ...]] = (
        *LatentDirichlet.sites,
        "background_probability",
        "y_given_background",
        "urn_concentration",
    )

    def __call__(self, dyads: Dyads) -> None:
        parameters = self.sample_parameters(dyads.shape)
        weights, items = mixture = self.with_background(parameters)
        with dyads.distinct.plate() as (x, y):  # a row's first use of a word is fresh
            aspect = pyro.sample("aspect", Lookup(weights, x), infer=enumerated())
            pyro.sample("y", Lookup(items, aspect), obs=y)
        repeats = Repeats(mixture, parameters["urn_concentration"], dyads)
        pyro.sample("repeats", repeats, obs=torch.empty(0))

    def with_background(self, parameters: Parameters) -> Mixture:
        """P(y|x) as a mixture whose last class is the background."""
        general, topical = parameters["background_probability"]
        aspects = parameters["aspect_given_x"]
        weights = torch.cat([topical * aspects, general.expand(len(aspects), 1)], 1)
        items = torch.vstack([parameters["y_given_aspect"], parameters["y_given_background"]])
        return Mixture(weights, items)

    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        """Each aspect takes its part of the background, which leaves P(y|x) as it is."""
        weights, items = super().mixture(parameters, memberships)
        general, topical = parameters["background_probability"]
        return Mixture(weights, topical * items + general * parameters["y_given_background"])

    def default_families(self, shape: TableShape) -> list[Family]:
        return [
            *super().default_families(shape),
            Proportions("background_probability", (2,), 0.0),
            Proportions("y_given_background", (shape[1],), 0.0),
        ]

    def draw_counts(self, run: Forward, totals: Tensor) -> Tensor:
        mixture, urn = self.mixture(run.parameters, {}), run.parameters["urn_concentration"]
        return pyro.sample("table", BurstyMultinomial(mixture, totals, urn))
