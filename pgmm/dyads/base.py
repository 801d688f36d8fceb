"""The estimator of any dyadic program, which the four built-in ones extend."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning, whole_number
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive_methods
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.threads import own_threads
from pgmm.dyads import listings
from pgmm.dyads.arguments import given_settings, make_plan, method_of, seed_of, with_prediction_beta
from pgmm.dyads.attributes import FittedAttributes
from pgmm.dyads.coherence import coherence_figures
from pgmm.dyads.files import save_fitted
from pgmm.dyads.growing import grown
from pgmm.dyads.listings import recommendations
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.dyads.scoring import evaluate_table, plain_number
from pgmm.dyads.training import covariate_names, train
from pgmm.features.tables.columns import Columns, Layout
from pgmm.features.tables.inputs import as_table
from pgmm.features.tables.table import Pairs, Table, any_text, find_labels
from pgmm.features.tables.texts import Text
from pgmm.inference.dyadic.initialiser import Initialiser
from pgmm.inference.methods.base import Method
from pgmm.inference.problem import Problem
from pgmm.io.prior_files import prior_names
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.factors import DyadicFactor
from pgmm.models.families.priors import Priors

Side = Literal["x", "y"]

MOST_CELLS = 2**28  # of a dense table of probabilities
# The arguments that are not JSON values.
OBJECTS = "program", "factors", "priors", "inference", "covariates", "text", "random_state"


@exclusive_methods
class DyadicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FittedAttributes):  # type: ignore[misc]
    """A Pyro program of your own as an estimator, with the methods of the built-in ones.

    ``X`` is a sparse matrix, an array, a DataFrame, a list of pairs, a ``Table`` or a path. The
    other arguments are those of ``AspectModel``.

    Args:
        program: a function of ``Dyads`` with one enumerated site: in ``dyads.plate()`` for a
            class of each observation, or in ``pyro.plate("rows", ...)`` for a class of each x.
    """

    name: ClassVar[str] = "own"
    initialiser_type: ClassVar[type[Initialiser] | None] = None
    factors: Mapping[str, DyadicFactor] | None
    priors: Priors | None

    def __init__(
        self,
        program: Callable[[Dyads], Any] | None = None,
        *,
        beta: float | Literal["auto"] = 1.0,
        prediction_beta: float | Literal["auto"] | None = None,
        ensemble: int = 1,
        restarts: int | Literal["auto"] = "auto",
        max_steps: int = 1000,
        tolerance: float = 1e-5,
        inference: str | Method = "em",
        seed: int = 0,
        random_state: Any = None,
        text: Text | str | bool | None = None,
        baskets: bool = False,
        weighting: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self.random_state, self.text = random_state, text
        self.baskets, self.weighting, self.encoding = baskets, weighting, encoding
        self.program, self.beta, self.prediction_beta = program, beta, prediction_beta
        self.ensemble, self.restarts, self.max_steps = ensemble, restarts, max_steps
        self.tolerance, self.inference, self.seed = tolerance, inference, seed

    def fit(self, X: Any, y: object = None, *, progress: Progress = silent) -> Self:
        """Choose the settings that were left open, and learn the parameters."""
        initialiser = self._initialiser() if self.initialiser_type else None
        columns = Columns(covariates=covariate_names(getattr(self, "covariates", None)))
        arguments = self.get_params(deep=False) | {"seed": seed_of(self.seed, self.random_state)}
        data = Preprocessor.of(arguments).read(
            X, Layout(columns, encoding=self.encoding, training=True)
        )
        self._model = replace(
            train(initialiser, data, arguments, progress), title=type(self).__name__
        )
        plain = {k: v for k, v in arguments.items() if k not in (*OBJECTS, "encoding")}
        asked = self.inference if self.inference == "auto" else self._model.record["inference"]
        self._arguments = plain | {"inference": asked}
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Add these pairs, and go on with EM, or the chain, from where it was. The first call fits.

        Classes keep their numbers. A matrix without labels holds new rows.
        """
        if method_of(self.inference).name != "em":
            raise InputError("partial_fit takes steps of EM; leave out inference, or use fit")
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        if not (batch := self._table(X)).counts.nnz:
            raise InputError(f"the table, of shape {batch.shape}, has no count above 0; give some")
        _count_unseen(batch.unknown, "words are left out, as the first fit fixed the vocabulary")
        sizes = dict(
            zip(("n_components", "y_components"), self._fitted.record["sizes"], strict=False)
        )
        arguments = {"max_components": 1, **self._arguments, **sizes, "priors": None}
        plan = make_plan(
            with_prediction_beta(arguments, self._fitted.initialiser), (*sizes.values(),)
        )
        with own_threads():
            self._model = grown(self._fitted, batch, plan)
        return self

    def predict_proba(self, X: Any = None) -> Array:
        """``(rows, classes)``, inferred from the rows' own counts; without ``X``, from training.

        The rows of a list of pairs are its sorted distinct x, which ``assign`` shows.
        """
        rows = self._fitted.rows if X is None else self._fitted.fold_in(self._align(X))
        return rows.memberships.numpy().copy()

    def transform(self, X: Any) -> Any:
        """The class memberships of ``predict_proba``, as a scikit-learn transformer gives them."""
        table = self._table(X)
        memberships = self.predict_proba(table)
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (output or get_config()["transform_output"]) == "pandas" and table.named[0]:
            return pd.DataFrame(memberships, table.x_labels)  # pairs have other rows than X has
        return memberships

    def predict(self, X: Any = None) -> Array:
        """The likeliest class of each row."""
        return self.predict_proba(X).argmax(1)  # type: ignore[no-any-return]

    def fit_predict(self, X: Any, y: object = None) -> Array:
        """Fit, and give the likeliest class of each row."""
        return self.fit(X).predict()

    def assign(self, X: Any = None, *, side: Side = "x") -> pd.DataFrame:
        """The label, likeliest class, its probability and its name, for each x or for each y."""
        fitted, table = self._fitted, None if X is None else self._table(X)
        names = fitted.names(_checked_side(side))
        if side == "x":
            labels = self.x_labels_ if table is None else table.x_labels
            return listings.assignments(labels, torch.from_numpy(self.predict_proba(table)), names)
        memberships, shares = listings.y_memberships(fitted)
        if table is None:
            return listings.assignments(self.y_labels_, memberships, names)
        columns = fitted.find_columns(table)
        _count_unseen((columns < 0).sum(), "y are unseen, and get the largest class")
        labels = table.y_labels if table.named[1] else self.y_labels_
        return listings.assignments(labels, torch.vstack([memberships, shares])[columns], names)

    def conditional(self, X: Any = None, y: Any = None) -> Any:
        """P(y|x). An unseen x gets P(y), and an unseen y gets 0.

        Pairs, or labels as ``(x, y)``, give a value for each. A table gives a DataFrame for its
        rows, folded in; so does no argument, for the training rows.
        """
        found = self._query(X, y)
        if isinstance(found, Pairs):
            return self._at(
                found, joint=False, single=y is not None and np.ndim(X) + np.ndim(y) == 0
            )
        fitted, labels = self._fitted, self.x_labels_ if found is None else found.x_labels
        if len(labels) * self.n_features_in_ > MOST_CELLS:
            raise InputError(f"the table would have over {MOST_CELLS} cells; ask for pairs instead")
        rows = fitted.rows if found is None else fitted.fold_in(self._align(found))
        return pd.DataFrame(rows.dense(torch.arange(len(labels))).numpy(), labels, self.y_labels_)

    def joint(self, X: Any = None, y: Any = None) -> Any:
        """P(x, y), for pairs or for the whole training table. Unseen labels get 0."""
        found = self._query(X, y)
        if isinstance(found, Pairs):
            return self._at(
                found, joint=True, single=y is not None and np.ndim(X) + np.ndim(y) == 0
            )
        if found is not None:
            raise InputError("P(x) is known only for the training rows; give pairs, or no argument")
        return self.conditional().mul(self._fitted.x_share.numpy(), axis=0)

    @any_text()
    def predict_pairs(self, X: Any) -> pd.DataFrame:
        """x, y and P(y|x) for each pair in order, or for each non-zero of a table."""
        found = self._recognise(X)
        if isinstance(found, Pairs):
            pairs, values = found, self._at(found, joint=False, single=False)
        elif found.new or len(found.texts):
            return listings.own_pairs(self._fitted, found, self._fitted.fold_in(self._align(found)))
        else:
            pairs, (x, y) = found.pairs(), found.counts.nonzero()
            rows, columns = self._fitted.find_rows(found), self._fitted.find_columns(found)
            values = self._at_positions(rows[x], columns[y], joint=False)
        return pd.DataFrame(
            {"x": pairs.x, "y": pairs.y, "probability": values}, dtype=object
        ).infer_objects()

    def evaluate(self, X: Any) -> dict[str, float]:
        """The perplexity, and how many observations were scored and were unseen.

        An unseen y is left out. Each half of an unseen x is predicted from its other half.
        """
        return evaluate_table(self._fitted, self._table(X))

    def perplexity(self, X: Any) -> float:
        """The perplexity of the pairs, exp(-score)."""
        figures = self.evaluate(X)
        _count_unseen(figures["unseen_y"], "observations have an unseen y, and are left out")
        return figures["perplexity"]

    def score(self, X: Any, y: object = None) -> float:
        """The mean log P(y|x) of the observations."""
        return -float(np.log(self.perplexity(X)))

    def top(
        self, n: int = 10, *, names: Any = None, intervals: bool = False, side: Side = "x"
    ) -> pd.DataFrame:
        """The ``n`` items that characterise each class, or each node of a hierarchy.

        Args:
            names: labels for the columns of a bare matrix, such as a vectoriser's feature names.
            intervals: whether each share gets the ``low`` and ``high`` of its 90% interval.
            side: ``"y"`` for the two-sided model's clusters of y.
        """
        fitted, count = self._fitted, whole_number("n", n, 1)
        if names is not None:
            if len(names) != self.n_features_in_:
                raise InputError(f"expected {self.n_features_in_} names, got {len(names)}")
            labels = pd.Index(np.array(names, object), dtype=object)
            fitted = replace(fitted, training=replace(fitted.training, y_labels=labels))
        return listings.top_items(fitted, count, self._own_side(side), intervals)

    def rename(self, names: Mapping[int, str], *, side: Side = "x") -> Self:
        """Name some classes, by number. An empty name gives a class its top items again."""
        fitted, side = self._fitted, self._own_side(side)
        count, given = len(fitted.names(side)), dict(fitted.given_names.get(side, {}))
        if not (isinstance(names, Mapping) and all(isinstance(n, str) for n in names.values())):
            raise InputError(f'names must be text by number, as in {{0: "sport"}}, not {names!r}')
        for number, name in names.items():
            given[whole_number("a cluster's number", number, 0, count - 1)] = " ".join(name.split())
        given = {number: name for number, name in given.items() if name}
        self._model = replace(fitted, given_names=fitted.given_names | {side: given})
        return self

    def coherence(self, n: int = 10) -> dict[str, Any]:
        """The ``npmi`` of the classes' ``n`` top items, also ``by_class``, and ``diversity``."""
        return coherence_figures(self._fitted, whole_number("n", n, 2))

    def recommend(self, n: int = 10, x: Any = None, *, X: Any = None) -> pd.DataFrame:
        """The ``n`` likeliest y that a row has not had, each with its P(y|x).

        Args:
            x: the rows to recommend for; by default all.
            X: other rows than training's, which are inferred from their own observations.
        """
        fitted, count = self._fitted, whole_number("n", n, 1)
        rows, dyads = fitted.rows, fitted.training
        if X is not None:
            rows = fitted.fold_in(dyads := self._align(table := self._table(X)))
            dyads = replace(dyads, x_labels=table.x_labels)
        labels = dyads.x_labels if x is None else np.atleast_1d(np.array(x, object))
        if ((chosen := find_labels(labels, dyads.x_labels)) < 0).any():
            known = "a training x; give a new row's pairs as X" if X is None else "in X"
            raise InputError(f"{labels[int(chosen.argmin())]!r} is not {known}")
        return recommendations(fitted, rows, dyads, torch.tensor(chosen), count)

    def sample(self, count: int | None = None, *, seed: int = 0) -> pd.DataFrame:
        """Draw this many observations, by default as many as in training, as x, y and count."""
        count = round(self.dyads_.total) if count is None else whole_number("count", count, 0)
        return listings.drawn_pairs(self._fitted, count, seed)

    def problem(self, X: Any = None, *, tempered: bool = False) -> Problem:
        """The program on the training table or on ``X``, for an inference method.

        It starts at the fitted values. If ``tempered``, its objective is that of the fit.
        Otherwise a posterior estimates the concentrations whose smoothing was left open.
        """
        left = [*self._fitted.settings.keys() - given_settings(self._arguments)]
        return self._fitted.problem(None if X is None else self._align(X), tempered, left)

    def summary(self) -> dict[str, Any]:
        """What was learnt and how, as JSON values."""
        fitted, fits = self._fitted, self._fitted.rows.fits
        return {
            "kind": "dyads",
            "model": self.name,
            "x": len(self.x_labels_),
            "y": len(self.y_labels_),
            "pairs": len(self.dyads_.count),
            "observations": plain_number(self.dyads_.total),
            "shares": (fitted.x_share @ fitted.rows.memberships).tolist(),
            "names": self.names_,
            "nouns": [*fitted.nouns],
            "ensemble": len(fits),
            "settings": self.settings_,
            "steps": self.n_iter_,
            "converged": self.converged_,
            "factors": sorted(fitted.initialiser.factors),
            "priors": prior_names(self.program_.priors),
            "seed": int(self._arguments["seed"]),
            **fitted.preprocessor.described(),
            **fitted.record,
            **({"covariates": [*fitted.covariate_names]} if fitted.covariate_names else {}),
        }

    def save(self, path: PathName) -> None:
        """Write one safetensors file, which holds the training pairs too."""
        fitted = self._fitted
        plain = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in self._arguments.items()
        }
        save_fitted(path, fitted, self.summary(), plain)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _initialiser(self) -> Initialiser:
        assert self.initialiser_type
        return self.initialiser_type(dict(self.factors or {}))

    def _own_side(self, side: str) -> Side:
        if _checked_side(side) == "y" and "y_cluster" not in self._fitted.rows.fits[0].memberships:
            raise InputError("only the two-sided model has clusters of y; leave out the side")
        return _checked_side(side)

    def _recognise(self, X: Any) -> Pairs | Table:
        usual = tuple(self._fitted.record["columns"])
        columns = Columns(usual=usual, usual_covariates=self._fitted.covariate_names)
        layout = Layout(columns, encoding=self.encoding)
        return self._fitted.preprocessor.read(X, layout, self.y_labels_)

    def _table(self, X: Any) -> Table:
        table = as_table(self._recognise(X))
        return self._fitted.preprocessor.weighted(table, self._fitted.find_columns(table))

    def _align(self, X: Any) -> Dyads:
        table = self._table(X)
        dyads = self._fitted.align(table)
        unseen = self._fitted.unseen_total(table)
        _count_unseen(unseen, "observations have an unseen y, and are left out")
        return dyads

    def _query(self, X: Any, y: Any) -> Pairs | Table | None:
        if y is None:
            return None if X is None else self._recognise(X)
        x, y = np.broadcast_arrays(*(np.atleast_1d(np.array(side, object)) for side in (X, y)))
        return Pairs(x, y, np.ones(len(x)))

    def _at(self, pairs: Pairs, *, joint: bool, single: bool) -> Any:
        x, y = find_labels(pairs.x, self.x_labels_), find_labels(pairs.y, self.y_labels_)
        values = self._at_positions(x, y, joint=joint)
        return float(values[0]) if single else values

    def _at_positions(self, x: Array, y: Array, *, joint: bool) -> Array:
        _count_unseen((x < 0).sum(), f"pairs have an unseen x, and get {0 if joint else 'P(y)'}")
        _count_unseen((y < 0).sum(), "pairs have an unseen y, and get 0")
        values = self._fitted.conditional(x, y)
        if joint:
            values = values * np.where(x < 0, 0, self._fitted.x_share.numpy()[x])
        return values


def _checked_side(side: Any) -> Side:
    if side not in ("x", "y"):
        raise InputError(f'side must be "x" or "y", not {side!r}')
    return "x" if side == "x" else "y"


def _count_unseen(count: float, consequence: str) -> None:
    if count:
        warnings.warn(f"{plain_number(count)} {consequence}", PgmmWarning, stacklevel=5)
