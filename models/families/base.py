"""A group of parameters: its sites, their priors, and what an M-step needs of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.distributions import Distribution

Parameters = dict[str, Tensor]
"""Values by the name of their Pyro site."""


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """A group of parameters. The names of its sites start with ``name``.

    With a method ``draw(statistics)``, which samples its posterior, Gibbs needs no NUTS for it.
    """

    name: str

    exact: ClassVar[bool] = True
    """Whether :meth:`maximise` gives the mode, rather than a guess at it."""

    @abstractmethod
    def sample(self) -> Parameters:
        """Declare the group's sites, with their priors, in the running program."""

    @abstractmethod
    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        """The posterior mode given expected sufficient statistics, or else the prior's mode."""

    @abstractmethod
    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        """The expected complete-data log likelihood, up to a constant."""

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        """The statistics of two sets of data together."""
        return first + second

    def under(self, site: str, prior: Distribution) -> "Family | None":
        """The same group with another prior on a site, if that prior is conjugate."""
        return None

    def after(self, parameters: Parameters, counts: Tensor) -> "Family":
        """The same group with its prior's mode at these values, if its prior can be moved.

        Each row's prior is then worth ``counts`` more observations.
        """
        return self


def is_within(site: str, group: str) -> bool:
    """Whether ``group`` names the site: ``triplet`` names ``triplet.mean``, and so does that."""
    return site == group or site.startswith(f"{group}.")


def sample_all(families: Iterable[Family]) -> Parameters:
    """Declare the sites of several groups in the running program."""
    return {site: value for family in families for site, value in family.sample().items()}


def prior_modes(families: Iterable[Family]) -> Parameters:
    """A value for every site of several groups."""
    return {site: value for family in families for site, value in family.maximise().items()}


LEAST_PSEUDO_COUNT = 1e-10
"""What a smoothing of zero becomes, so that empty rows and columns stay finite."""
