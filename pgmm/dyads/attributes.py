"""What a fitted dyadic estimator shows of itself."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pgmm._runtime.arrays import Array
from pgmm.dyads.fitted import FittedDyads
from pgmm.inference.dyadic.initialiser import in_float64
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.program import DyadicProgram
from pgmm.models.families.base import Parameters


class FittedAttributes(BaseEstimator):  # type: ignore[misc]
    """A fitted dyadic estimator's attributes. An ensemble's are its likeliest member's."""

    _model: FittedDyads

    @property
    def x_labels_(self) -> pd.Index:
        """The training rows' labels."""
        return self.dyads_.x_labels

    @property
    def y_labels_(self) -> pd.Index:
        """The training columns' labels."""
        return self.dyads_.y_labels

    @property
    def n_features_in_(self) -> int:
        """The number of y."""
        return len(self.y_labels_)

    @property
    def feature_names_in_(self) -> Array:
        """``y_labels_`` under scikit-learn's name, where they are all text."""
        if not all(isinstance(label, str) for label in self.y_labels_):
            raise AttributeError("the training columns had no names")
        return self.y_labels_.to_numpy(object)

    @property
    def n_components_(self) -> int:
        """The number of classes."""
        return int(self._fitted.record["sizes"][0])

    @property
    def components_(self) -> Array:
        """P(y|class), with a row for each class, or for each node of a hierarchy."""
        return self._fitted.rows.mixtures[0].items.numpy().copy()

    @property
    def names_(self) -> list[str]:
        """The name of each class or node: one that was given, or else its top items."""
        return self._fitted.names()

    @property
    def labels_(self) -> Array:
        """The likeliest class of each training row."""
        return self._fitted.rows.memberships.argmax(1).numpy()

    @property
    def settings_(self) -> dict[str, float]:
        """The temperatures and pseudo-counts, given or chosen."""
        return dict(self._fitted.settings)

    @property
    def curve_(self) -> pd.DataFrame:
        """The held-out perplexity or rank, or the coherence, of each number of classes tried."""
        if by_coherence := self._fitted.record.get("coherence_curve"):
            return pd.DataFrame(by_coherence)
        names = ["classes", "y_classes"][: len(self._fitted.record["sizes"])]
        measure = self._fitted.initialiser.measure
        points = [[*point["sizes"], point[measure]] for point in self._fitted.record["curve"]]
        return pd.DataFrame(points, columns=[*names, measure])

    @property
    def trace_(self) -> Array:
        """The objective at each step of the final run."""
        return np.array(self._fitted.rows.fits[0].objectives)

    @property
    def n_iter_(self) -> int:
        """The number of steps of the final run."""
        return len(self.trace_) - 1

    @property
    def converged_(self) -> bool:
        """Whether every final run met the tolerance."""
        return all(fit.converged for fit in self._fitted.rows.fits)

    @property
    def program_(self) -> DyadicProgram:
        """The Pyro program, to be called with ``dyads_``."""
        return self._fitted.rows.fits[0].program

    @property
    def dyads_(self) -> Dyads:
        """The training pairs."""
        return self._fitted.training

    @property
    def parameters_(self) -> Parameters:
        """The learnt values of the program's continuous sites, for ``poutine.condition``."""
        return in_float64(self._fitted.rows.fits[0])

    @property
    def draws_(self) -> Parameters:
        """``(chains, draws, *shape)`` samples, after a fit by a method that gives a posterior.

        The default fit of texts or with covariates keeps those of its small sites.
        """
        kept = self._fitted.rows.fits[0].draws or {}
        return self._fitted.draws or {site: values[None] for site, values in kept.items()}

    @property
    def handler_(self) -> Collapse:
        """The handler at the temperatures of the fit."""
        fitted = self._fitted
        handler = fitted.initialiser.handler(self.dyads_, fitted.settings, self.dyads_)
        return replace(handler, columns=fitted.rows.fits[0].memberships.get("y_cluster"))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    @property
    def _fitted(self) -> FittedDyads:
        check_is_fitted(self)
        return self._model
