"""From the user's data and arguments to a fitted model, with warnings about what went wrong."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.progress import Progress
from pgmm._runtime.threads import own_threads
from pgmm.dyads.arguments import why_not_sampled
from pgmm.dyads.fitted import FittedDyads, Rows, normalised
from pgmm.dyads.fitting import fit_table
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.features.tables.covariates import Covariates, by_label
from pgmm.features.tables.inputs import as_table
from pgmm.features.tables.table import Pairs, Table
from pgmm.inference.dyadic.covariate_initialiser import CovariateInitialiser
from pgmm.inference.dyadic.em import information
from pgmm.inference.dyadic.initialiser import Initialiser
from pgmm.inference.dyadic.initialisers import AspectInitialiser
from pgmm.inference.dyadic.learning import Plan
from pgmm.inference.dyadic.own_initialiser import initialiser_for
from pgmm.inference.dyadic.own_sites import read_sites
from pgmm.inference.dyadic.ranking import RankingInitialiser
from pgmm.inference.methods.base import NotConvergedWarning, warn_unless_converged
from pgmm.models.dyadic.dyads import Dyads

COLLAPSED = 1e-5  # nats that the classes tell about y
# Squared Hellinger distances. Between them, clusters are copies if a row cannot tell them apart.
SAME, DISTINCT = 1e-6, 2e-3
CRITERIA = "perplexity", "coherence", "ranking"
SHOWN = 5  # groups


def train(
    initialiser: Initialiser | None,
    data: Pairs | Table,
    arguments: Mapping[str, Any],
    progress: Progress,
) -> FittedDyads:
    """Check, learn and report. Without an initialiser, the arguments hold a user's program."""
    preprocessor = _preprocessor(initialiser, arguments).fitted_to(table := as_table(data))
    dyads = _training_dyads(table, preprocessor)
    initialiser, arguments = _completed(initialiser, arguments, dyads, table.new)
    by_coherence = _chooses_by_coherence(arguments, preprocessor)
    arguments = {**arguments, "weighting": preprocessor.weighting}
    with own_threads():
        initialiser, plan, learnt, curve = fit_table(
            initialiser, dyads, arguments, by_coherence, progress
        )
    measure = initialiser.measure
    record = {
        "sizes": [*learnt.sizes],
        "curve": [{"sizes": [*k], measure: value} for k, value in learnt.curve.items()],
        "held_out_perplexity": learnt.held_out_perplexity if measure == "perplexity" else None,
        "columns": [*data.columns] if isinstance(data, Pairs) else [*table.columns],
        "inference": "gibbs" if learnt.fits[0].draws else plan.method.name if plan.method else "em",
    } | ({"coherence_curve": curve} if curve else {})
    draws = learnt.result.draws if learnt.result else {}
    fitted = FittedDyads(
        initialiser, dyads, learnt.settings, Rows(learnt.fits), record, draws, preprocessor
    )
    if learnt.result:
        warn_unless_converged(learnt.result)
    elif not all(fit.converged for fit in learnt.fits):
        fault = "the chain did not settle" if learnt.fits[0].draws else "EM did not converge"
        steps = max(len(fit.objectives) - 1 for fit in learnt.fits)
        message = f"{fault} in {steps} steps; raise max_steps (--max-steps)"
        warnings.warn(message, NotConvergedWarning, stacklevel=4)
    _warn(fitted, plan)
    return fitted


def _preprocessor(initialiser: Initialiser | None, arguments: Mapping[str, Any]) -> Preprocessor:
    """Texts come in bursts by default, where the model and its arguments allow that."""
    preprocessor, obstacle = Preprocessor.of(arguments), "another model than aspects"
    if isinstance(initialiser, AspectInitialiser):
        obstacle = "factors" if initialiser.factors else why_not_sampled(arguments) or ""
    if obstacle and preprocessor.weighting == "bursts":
        raise InputError(f"the weighting bursts does not go with {obstacle}; weight by presence")
    by_default = preprocessor.text and not (obstacle or arguments["weighting"])
    return replace(preprocessor, weighting="bursts") if by_default else preprocessor


def _training_dyads(table: Table, preprocessor: Preprocessor) -> Dyads:
    dyads = Dyads.of(preprocessor.weighted(table, np.arange(table.shape[1])))
    if not dyads.shape[1]:
        raise InputError(f"0 feature(s) (shape={dyads.shape}) while a minimum of 1 is required.")
    if not dyads.total:
        raise InputError(f"the table, of shape {dyads.shape}, has no count above 0; give some")
    return dyads


def _completed(
    initialiser: Initialiser | None, arguments: Mapping[str, Any], dyads: Dyads, numbered: bool
) -> tuple[Initialiser, Mapping[str, Any]]:
    """The initialiser and the arguments, with what a user's program or covariates imply."""
    if initialiser is None:
        layout = read_sites(arguments["program"], dyads)
        initialiser = initialiser_for(arguments["program"], layout)
        sizes = dict.fromkeys(("n_components", "max_components"), layout.classes)
        arguments = {**arguments, **sizes, "priors": None}
    described = arguments.get("covariates") is not None
    if arguments.get("choose_by") == "ranking" and (
        described or not isinstance(initialiser, RankingInitialiser)
    ):
        raise InputError("ranking chooses for the aspect model without covariates; leave it out")
    if described:
        covariates = _covariates(arguments["covariates"], dyads, numbered)
        initialiser = CovariateInitialiser(initialiser.factors, covariates=covariates)
    return initialiser, arguments


def _chooses_by_coherence(arguments: Mapping[str, Any], preprocessor: Preprocessor) -> bool:
    if (choose_by := arguments.get("choose_by")) not in (None, *CRITERIA):
        raise InputError(f"choose_by must be one of {[*CRITERIA]}, not {choose_by!r}")
    return choose_by == "coherence" if choose_by else bool(preprocessor.text)


def covariate_names(given: Any) -> tuple[str, ...]:
    """The columns that are to be read with the pairs."""
    if given is None or isinstance(given, pd.DataFrame | pd.Series):
        return ()
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise InputError(
            f"covariates must be names of columns, or a DataFrame whose index is x, not {given!r}"
        )
    return tuple(names)


def _covariates(given: Any, dyads: Dyads, numbered: bool) -> Covariates:
    if numbered and not covariate_names(given) and len(given) == dyads.shape[0]:
        given = given if {*given.index} == {*dyads.x_labels} else given.set_axis(dyads.x_labels)
    values = dyads.covariates if covariate_names(given) else by_label(pd.DataFrame(given))
    if values is None or values.empty:
        raise InputError(
            "the table has no further columns; give covariates as a DataFrame whose index is x"
        )
    return Covariates.of(values, dyads.x_labels)


def _warn(fitted: FittedDyads, plan: Plan) -> None:
    sizes, warn = fitted.record["sizes"], partial(warnings.warn, category=PgmmWarning, stacklevel=5)
    if min(sizes) > 1 and information(fitted.rows.fits[0], fitted.training) < COLLAPSED:
        warn("the classes came out alike: x tells nothing about y here, or beta is too low")
    elif fitted.initialiser.measure != "rank" and (copies := describe_copies(fitted)):
        warn(copies)
    if fitted.training.row_totals.max() < 1.5 and (fitted.training.count < 0.5).any():
        warn("no row adds up to two observations, so little can be learnt; give counts, not shares")
    if None in plan.sizes and not fitted.record["curve"]:
        warn("too few observations to choose the number of classes, so it is 1; give it (-k)")
    if (None, plan.max_classes) in zip(plan.sizes, sizes, strict=True):
        warn(f"over {plan.max_classes} classes may predict better; raise max_components (--max-k)")


def describe_copies(fitted: FittedDyads) -> str | None:
    """A warning's text, if some classes have the same P(y|class)."""
    fit, (weights, items) = fitted.rows.fits[0], fitted.rows.mixtures[0]
    members = fitted.rows.memberships.T * fitted.x_share + 1e-300
    if len(items) != len(members):  # a tree's leaf blends the nodes on its path
        items = normalised(members) @ weights @ items
    rows, columns = (fitted.training.total / size for size in fitted.training.shape)
    sides = [("classes", "-k", items, rows if "cluster" in fit.memberships else 1)]
    if "y_cluster" in fit.memberships:
        given_y = normalised(fit.parameters["association"].T * members.sum(1))
        sides.append(("clusters of y", "--ky", given_y, columns))
    for name, option, distributions, length in sides:
        if groups := _groups(distributions, length):
            distinct = len(distributions) - sum(len(group) - 1 for group in groups)
            return (
                f"some {name} are copies of each other ({', '.join(map(str, groups[:SHOWN]))}), so "
                f"only {distinct} of the {len(distributions)} differ; give fewer ({option})"
            )
    return None


def _groups(distributions: Tensor, length: float) -> list[list[int]]:
    """``length`` observations tell two apart by about 4 × length × their distance, in nats."""
    roots, limit = distributions.sqrt(), min(max(1 / (4 * length), SAME), DISTINCT)
    count, labels = connected_components((1 - roots @ roots.T < limit).numpy(), directed=False)
    groups = ((labels == label).nonzero()[0].tolist() for label in range(count))
    return [group for group in groups if len(group) > 1]
