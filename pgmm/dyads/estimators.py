"""The four dyadic estimators (Hofmann and Puzicha)."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import pandas as pd

from pgmm._runtime.locks import exclusive
from pgmm.dyads.base import DyadicModel
from pgmm.dyads.effects import effects_table, trend_table
from pgmm.features.tables.texts import Text
from pgmm.inference.dyadic.initialiser import Initialiser
from pgmm.inference.dyadic.initialisers import (
    AspectInitialiser,
    HierarchyInitialiser,
    OneSidedInitialiser,
    TwoSidedInitialiser,
)
from pgmm.inference.dyadic.ranking import RankingInitialiser
from pgmm.inference.methods.base import Method
from pgmm.models.dyadic.factors import DyadicFactor
from pgmm.models.families.priors import Priors

Auto = Literal["auto"]


@dataclass(eq=False, repr=False)
class _Arguments(DyadicModel):
    n_components: int | Auto = "auto"
    _: KW_ONLY
    beta: float | Auto = "auto"
    smoothing: float | Auto = "auto"
    ensemble: int = 1
    restarts: int | Auto = "auto"
    max_components: int = 128
    max_steps: int = 1000
    tolerance: float = 1e-5
    factors: Mapping[str, DyadicFactor] | None = None
    priors: Priors | None = None
    inference: str | Method = "auto"
    seed: int = 0
    random_state: Any = None
    text: Text | str | bool | None = None
    baskets: bool = False
    weighting: str | None = None
    choose_by: str | None = None
    encoding: str | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class AspectModel(_Arguments):
    """Topics: each observation has a class, so each x is a blend of them.

    What is ``"auto"`` is chosen on held-out observations. A further temperature or pseudo-count
    that is ``None`` follows ``beta`` or ``smoothing``.

    Args:
        n_components: the number of classes.
        beta: the inverse temperature of the E-step; 1 is plain EM.
        smoothing: the pseudo-count on each P(y|class).
        ensemble: how many fits are averaged in P(y|x). The classes are those of the likeliest.
        restarts: how many starts each fit chooses from.
        max_components: the most classes that ``"auto"`` tries.
        max_steps, tolerance: EM stops once a step gains less than this for each observation. A
            sampled fit takes a sweep for every four of ``max_steps``.
        factors: the user's own factors, by name.
        priors: distributions by site, which replace the smoothing in the final run.
        inference: ``"em"``, ``"gradient-em"``, ``"map"``, ``"svi"``, ``"gibbs"``, ``"nuts"``,
            or a method of ``pgmm.inference``, for the final run. ``"auto"`` is EM; for texts or
            with covariates it goes on by Gibbs, unless a temperature or smoothing is given.
        seed, random_state: make the fit repeatable. The second, if it is given, takes precedence.
        text: the column that holds a document in each row, ``True`` for a list or folder of them,
            or a ``Text``.
        baskets: whether ``X`` is a list of items for each row, or a file with one on each line.
        weighting: ``"bursts"`` (the default for text), ``"counts"``, ``"presence"`` or ``"tfidf"``.
        choose_by: ``"perplexity"``, ``"coherence"`` (the default for text) or ``"ranking"``.
        encoding: that of the text files that any method reads. It is not saved.
        x_smoothing: the pseudo-count on each P(a|x).
        prediction_beta: the power that softens P(a|x) for prediction; 1 if only ``beta`` is given.
        covariates: what shapes each row's prior: names of further columns of the pairs, or a
            DataFrame whose index is x.
    """

    x_smoothing: float | Auto | None = None
    prediction_beta: float | Auto | None = None
    covariates: Any = None

    name: ClassVar[str] = "aspect"
    initialiser_type: ClassVar[type[Initialiser]] = AspectInitialiser

    def _initialiser(self) -> Initialiser:
        kind = RankingInitialiser if self.choose_by == "ranking" else AspectInitialiser
        return kind(dict(self.factors or {}))

    @property
    def covariate_effects_(self) -> pd.DataFrame:
        """What a level, or one standard deviation, adds to each class's prior log odds."""
        if (covariates := self._fitted.initialiser.covariates) is None:
            raise AttributeError("this model was fitted without covariates")
        effects = self.program_.effects[1:]  # type: ignore[attr-defined]
        return pd.DataFrame((effects - effects.mean(1, keepdim=True)).numpy(), covariates.names)

    @exclusive()
    def effects(self) -> pd.DataFrame:
        """The change in each class's expected share, with its 90% interval, for each term.

        A number's or a date's is for one standard deviation, and a level's against the average row.
        """
        return effects_table(self._fitted)

    @exclusive()
    def trend(self, column: str) -> pd.DataFrame:
        """Each class's expected share, with its 90% interval, along a date or a number."""
        return trend_table(self._fitted, column)


@dataclass(eq=False, repr=False, kw_only=True)
class OneSidedClustering(_Arguments):
    """Clusters of x. It takes ``AspectModel``'s arguments but ``x_smoothing`` and ``covariates``.

    Args:
        beta: the inverse temperature for a row of the mean length.
        prediction_beta: the same for the memberships that are reported and predicted with.
    """

    prediction_beta: float | Auto | None = None

    name: ClassVar[str] = "one-sided"
    initialiser_type: ClassVar[type[Initialiser]] = OneSidedInitialiser


@dataclass(eq=False, repr=False, kw_only=True)
class TwoSidedClustering(_Arguments):
    """Clusters of x and of y. It takes the arguments of ``OneSidedClustering``.

    Args:
        smoothing: how many observations at φ = 1 the prior on each association is worth.
        y_components: the number of clusters of y; by default as ``n_components``.
        y_beta: the inverse temperature for a column of the mean length.
    """

    y_components: int | Auto | None = None
    y_beta: float | Auto | None = None
    prediction_beta: float | Auto | None = None

    name: ClassVar[str] = "two-sided"
    initialiser_type: ClassVar[type[Initialiser]] = TwoSidedInitialiser


@dataclass(eq=False, repr=False, kw_only=True)
class HierarchicalClustering(_Arguments):
    """Clusters of x as the leaves of a tree. It takes the arguments of ``OneSidedClustering``.

    Args:
        n_components: the number of leaves.
        level_beta: the inverse temperature for the level of each observation.
        x_smoothing: the pseudo-count on each P(a|x,c).
    """

    level_beta: float | Auto | None = None
    x_smoothing: float | Auto | None = None
    prediction_beta: float | Auto | None = None

    name: ClassVar[str] = "hierarchical"
    initialiser_type: ClassVar[type[Initialiser]] = HierarchyInitialiser


ESTIMATORS: dict[str, Any] = {
    kind.name: kind
    for kind in (AspectModel, OneSidedClustering, TwoSidedClustering, HierarchicalClustering)
}
