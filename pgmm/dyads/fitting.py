"""The ways from a table to its fits: tempered EM alone, or followed by Gibbs sampling."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from pgmm._runtime.errors import InputError
from pgmm._runtime.progress import Progress
from pgmm.dyads.arguments import make_plan, why_not_sampled, with_prediction_beta
from pgmm.dyads.coherence import from_most_coherent_start, most_coherent
from pgmm.dyads.limits import within_limits
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.inference.dyadic.initialiser import Initialiser
from pgmm.inference.dyadic.initialisers import HierarchyInitialiser
from pgmm.inference.dyadic.learning import Plan, TunedFits, tune_and_fit
from pgmm.inference.dyadic.ranking import RankingInitialiser
from pgmm.inference.dyadic.sampling import SampledInitialiser, sample_fits, with_sampled_members
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.families.base import is_within
from pgmm.models.families.priors import check_priors


class Outcome(NamedTuple):
    """The fits, with what made them. ``coherences`` are of any sizes that were compared by that."""

    initialiser: Initialiser
    plan: Plan
    learnt: TunedFits
    coherences: list[dict[str, float]]


def fit_table(
    initialiser: Initialiser,
    dyads: Dyads,
    arguments: Mapping[str, Any],
    by_coherence: bool,
    progress: Progress,
) -> Outcome:
    """Bursts are sampled, and so are covariates where the arguments and the counts allow it."""
    bursts, whole = arguments["weighting"] == "bursts", not dyads.count.frac().any()
    if bursts and not whole:
        raise InputError("bursts are of whole counts, and these have fractions; weight by counts")
    if bursts or (initialiser.covariates and whole and not why_not_sampled(arguments)):
        return _sampled(initialiser, dyads, arguments, by_coherence, progress)
    outcome = _tempered(initialiser, dyads, arguments, by_coherence, progress)
    plain = not (outcome.plan.method or outcome.plan.priors or outcome.plan.given)
    if isinstance(initialiser, RankingInitialiser) and whole and plain and not initialiser.factors:
        learnt = with_sampled_members(outcome.learnt, dyads, outcome.plan, progress)
        return outcome._replace(learnt=learnt)
    return outcome


def _tempered(
    initialiser: Initialiser,
    dyads: Dyads,
    arguments: Mapping[str, Any],
    by_coherence: bool,
    progress: Progress,
) -> Outcome:
    (plan, working), curve = _checked_plan(initialiser, arguments, dyads), list[Any]()
    several = by_coherence and arguments["weighting"] == "bursts"
    if by_coherence and plan.sizes[0] is None:
        plan, curve = most_coherent(initialiser, working, plan, several, progress)
    if several:
        plan = from_most_coherent_start(initialiser, working, plan)
    return Outcome(initialiser, plan, tune_and_fit(initialiser, working, plan, progress), curve)


def _sampled(
    initialiser: Initialiser,
    dyads: Dyads,
    arguments: Mapping[str, Any],
    by_coherence: bool,
    progress: Progress,
) -> Outcome:
    start, bursts = dyads, arguments["weighting"] == "bursts"
    sampler = SampledInitialiser(
        initialiser.factors, covariates=initialiser.covariates, bursts=bursts
    )
    check_priors(arguments["priors"] or {}, sampler.sites_with_priors)
    asked = make_plan(arguments, initialiser.largest(dyads))
    if bursts:  # a chain that starts from a fit to tf-idf weights ends with topics that read better
        weights = Preprocessor(weighting="tfidf").fitted_to(table := dyads.table())
        count = Dyads.of(weights.weighted(table, np.arange(dyads.shape[1]))).count
        start = replace(dyads, count=count)
    first = {**arguments, "inference": "em", "priors": None}
    _, plan, learnt, curve = _tempered(initialiser, start, first, by_coherence, progress)
    plan = replace(plan, priors=asked.priors, method=asked.method)
    return Outcome(sampler, plan, sample_fits(sampler, learnt, dyads, plan, progress), curve)


def _checked_plan(
    initialiser: Initialiser, arguments: Mapping[str, Any], dyads: Dyads
) -> tuple[Plan, Dyads]:
    """What was asked for, within the limits, and the table in the precision for that."""
    plan = make_plan(with_prediction_beta(arguments, initialiser), initialiser.largest(dyads))
    named = plan.priors if isinstance(plan.priors, Mapping) else ()
    depths = [name for name in named if is_within(str(name), "level_probability")]  # of the tree
    check_priors(plan.priors, [*initialiser.program_type.sites, *depths])
    precision = _precision(dyads, plan) if initialiser.program_type.sites else torch.float64
    working = replace(dyads, count=dyads.count.to(precision))
    return within_limits(plan, working, isinstance(initialiser, HierarchyInitialiser)), working


def _precision(dyads: Dyads, plan: Plan) -> torch.dtype:
    """float32 is twice as quick on a large table, where its rounding is under the tolerance."""
    moderate = dyads.row_totals.max() < 1e6 and dyads.count.mean() > 1e-3
    large = len(dyads.count) >= 10_000
    return torch.float32 if large and moderate and plan.tolerance >= 3e-6 else torch.float64
