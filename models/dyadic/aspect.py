"""The aspect model: a class for each observation. Identical pairs share one scaled site."""

from dataclasses import dataclass
from typing import ClassVar

import pyro
import torch
from torch import Tensor

from pgmm.models.dyadic.distributions import Lookup, Mixture, TableFactor, numpy_generator
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.factors import DyadFactor, Labels, XFactor, YFactor, tabulate
from pgmm.models.dyadic.program import DyadicProgram, Forward, Memberships, TableShape, enumerated
from pgmm.models.families.base import Family, Parameters
from pgmm.models.families.proportions import Proportions


@dataclass(frozen=True, eq=False)
class Aspects(DyadicProgram):
    """The asymmetric aspect model, P(y|x) = Σ_a P(a|x) P(y|a) (equation 1).

    Attributes:
        classes: K.
        smoothing, x_smoothing: the pseudo-counts on each P(y|a) and on each P(a|x).
    """

    classes: int
    smoothing: float = 0.1
    x_smoothing: float = 0.1

    sites: ClassVar[tuple[str, ...]] = "aspect_given_x", "y_given_aspect"
    smoothed: ClassVar = {"smoothing": "y_given_aspect", "x_smoothing": "aspect_given_x"}
    accepts: ClassVar[tuple[type, ...]] = XFactor, YFactor, DyadFactor
    cluster_sites: ClassVar[tuple[str, ...]] = ()

    def __call__(self, dyads: Dyads) -> None:
        parameters = self.sample_parameters(dyads.shape)  # Dirichlets
        with dyads.plate() as (x, y):
            choice = Lookup(parameters["aspect_given_x"], x)  # a ~ Categorical(P(a|x))
            aspect = pyro.sample("aspect", choice, infer=enumerated())
            pyro.sample("y", Lookup(parameters["y_given_aspect"], aspect), obs=y)  # P(y|a)
            self.add_factors(dyads, x, y, aspect)

    def add_factors(self, dyads: Dyads, x: Tensor, y: Tensor, aspect: Tensor) -> None:
        """Declare the user's factors. Those on one side stay tables, which keeps them fast."""
        for name, factor in self.factors.items():
            if isinstance(factor, DyadFactor):
                pair = Labels(dyads.x_labels, x), Labels(dyads.y_labels, y)
                pyro.factor(f"factor.{name}", factor.function(*pair, aspect).to(dyads.count))
            else:
                on_x = isinstance(factor, XFactor)
                labels, index = (dyads.x_labels, x) if on_x else (dyads.y_labels, y)
                table = tabulate(factor, labels, self.classes).to(dyads.count)
                pyro.sample(f"factor.{name}", TableFactor(table, index), obs=aspect)

    def default_families(self, shape: TableShape) -> list[Family]:
        items = Proportions("y_given_aspect", (self.classes, shape[1]), self.smoothing)
        return [*self.row_families(shape), items]

    def row_families(self, shape: TableShape) -> list[Family]:
        return [Proportions("aspect_given_x", (shape[0], self.classes), self.x_smoothing)]

    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        weights = memberships.get("aspect", parameters["aspect_given_x"])
        return Mixture(weights, parameters["y_given_aspect"])


@dataclass(frozen=True, eq=False)
class SymmetricAspects(Aspects):
    """The symmetric aspect model, P(x,y) = Σ_a P(a) P(x|a) P(y|a).

    Its priors add ``x_smoothing`` to every count n(x, a), so EM takes the same steps as it does
    for ``Aspects``.
    """

    sites: ClassVar[tuple[str, ...]] = "aspect_probability", "x_given_aspect", "y_given_aspect"
    smoothed: ClassVar = {"smoothing": "y_given_aspect"}

    def __call__(self, dyads: Dyads) -> None:
        parameters = self.sample_parameters(dyads.shape)  # Dirichlets
        with dyads.plate() as (x, y):
            choice = Lookup(parameters["aspect_probability"])  # a ~ Categorical(P(a))
            aspect = pyro.sample("aspect", choice, infer=enumerated())
            pyro.sample("x", Lookup(parameters["x_given_aspect"], aspect), obs=x)  # P(x|a)
            pyro.sample("y", Lookup(parameters["y_given_aspect"], aspect), obs=y)  # P(y|a)
            self.add_factors(dyads, x, y, aspect)

    def row_families(self, shape: TableShape) -> list[Family]:
        return [
            Proportions("aspect_probability", (self.classes,), shape[0] * self.x_smoothing),
            Proportions("x_given_aspect", (self.classes, shape[0]), self.x_smoothing),
        ]

    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        return super().mixture(to_asymmetric(parameters)[0], memberships)

    def draw_counts(self, run: Forward, totals: Tensor) -> Tensor:
        """This form draws x too, so only the number and the sum of the totals count."""
        x_probability = to_asymmetric(run.parameters)[1].detach().numpy()
        drawn = numpy_generator().multinomial(int(totals.sum()), x_probability)
        return super().draw_counts(run, torch.from_numpy(drawn))


def to_symmetric(parameters: Parameters, x_probability: Tensor) -> Parameters:
    """The parameters of ``SymmetricAspects`` from those of ``Aspects`` and P(x), by Bayes' rule."""
    joint = parameters["aspect_given_x"].T * x_probability
    return {
        "aspect_probability": joint.sum(1),
        "x_given_aspect": joint / joint.sum(1, keepdim=True),
        "y_given_aspect": parameters["y_given_aspect"],
    }


def to_asymmetric(parameters: Parameters) -> tuple[Parameters, Tensor]:
    """The parameters of ``Aspects``, and P(x), from those of ``SymmetricAspects``."""
    prior = parameters["aspect_probability"]
    joint = parameters["x_given_aspect"].T * prior
    total = joint.sum(1, keepdim=True)
    aspect_given_x = torch.where(total > 0, joint / total, prior)
    items = parameters["y_given_aspect"]
    return {"aspect_given_x": aspect_given_x, "y_given_aspect": items}, total[:, 0]
