"""From a table to fitted programs: the sizes, then the settings, and then the final runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from pgmm._runtime.progress import Progress
from pgmm.inference.degeneracy import refuse_collapse
from pgmm.inference.dyadic.em import DyadicFit
from pgmm.inference.dyadic.finishing import run_final, under_priors, untempered
from pgmm.inference.dyadic.initialiser import (
    RESTART_STEPS,
    Initialiser,
    Settings,
    Sizes,
    for_prediction,
)
from pgmm.inference.dyadic.ranking import RankingInitialiser, RankingTuner, best_size
from pgmm.inference.dyadic.tuning import Trial, Tuner, choose_sizes
from pgmm.inference.methods.base import Method
from pgmm.inference.methods.point import EM, PointMethod
from pgmm.inference.problem import Result
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.families.priors import Priors

TUNING, ROUNDS = "Choosing temperature and smoothing", 4
TUNED_MEMBERS = 4  # an ensemble wants less tempering than one fit, and this many show it
RESTART_BUDGET, MOST_RESTARTS = 8e6, 6  # the first in non-zeros × classes


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the user asked for. A size or ``restarts`` of ``None`` is chosen here.

    A ``method`` of ``None`` is the EM of the search, which goes on in its own precision. A
    ``merit`` takes the place of the likelihood in choosing among the final run's starts.
    """

    sizes: tuple[int | None, ...]
    given: Settings
    max_classes: int
    ensemble: int
    restarts: int | None
    max_steps: int
    tolerance: float
    seed: int
    priors: Priors
    method: Method | None
    merit: Callable[[DyadicFit], float] | None = None

    def restarts_for(self, dyads: Dyads, sizes: Sizes, share: float = 1) -> int:
        """A share of the restarts that were asked for, or that the table's size affords."""
        affordable = RESTART_BUDGET // (len(dyads.count) * max(*sizes, 16))
        wanted = self.restarts or min(max(affordable, 1), MOST_RESTARTS)
        return math.ceil(share * wanted) if max(sizes) > 1 else 1


class TunedFits(NamedTuple):
    """The fits, the likeliest first, and how they were chosen.

    Attributes:
        curve: the held-out perplexity of each size that was tried.
        result: the likeliest fit's final run, if the plan has a method.
    """

    fits: list[DyadicFit]
    sizes: Sizes
    settings: Settings
    curve: dict[Sizes, float]
    held_out_perplexity: float | None
    result: Result | None


def tune_and_fit(
    initialiser: Initialiser, dyads: Dyads, plan: Plan, progress: Progress
) -> TunedFits:
    """Choose what the plan leaves open on held-out observations, and fit all of them."""
    random = np.random.default_rng(plan.seed)
    sizes, settings, curve, perplexity = choose_settings(initialiser, dyads, plan, random, progress)
    sampling = plan.method is not None and not isinstance(plan.method, PointMethod)
    final = untempered(settings, plan.given) if sampling else settings
    runs, first_steps = [], min(RESTART_STEPS, max(plan.max_steps - 1, 0))
    for member in range(plan.ensemble):
        progress("Fitting", member, plan.ensemble)
        restarts, method, result = plan.restarts_for(dyads, sizes), plan.method, None
        fit = initialiser.best_start(
            dyads, sizes, settings, restarts, random, first_steps, plan.merit
        )
        if sampling:
            fit = _converged(initialiser, fit, dyads, settings, plan)
        if plan.priors:
            fit = under_priors(initialiser, fit, dyads, final, plan.priors)
            exact = all(family.exact for family in fit.program.families(dyads.shape))
            method = method if exact else method or EM()
        if method is None:
            fit = _converged(initialiser, fit, dyads, settings, plan)
        else:
            problem = initialiser.problem(fit, dyads, final)
            problem.max_steps, problem.tolerance = plan.max_steps, plan.tolerance
            problem.open_settings = settings.keys() - plan.given.keys() if sampling else ()
            fit, result = run_final(problem, method, plan.seed + member, progress)
            if problem.concentrations:  # a posterior mean needs no softening
                final = final | problem.concentrations | {"prediction_beta": 1.0} | plan.given
        runs.append((for_prediction(fit, dyads, final, dyads), result))
    runs.sort(key=lambda run: -initialiser.merit(run[0], dyads))
    return TunedFits([fit for fit, _ in runs], sizes, final, curve, perplexity, runs[0][1])


def _converged(
    initialiser: Initialiser, fit: DyadicFit, dyads: Dyads, settings: Settings, plan: Plan
) -> DyadicFit:
    """After the rest of EM's steps. Those under other priors count, but are left off the trace."""
    earlier = fit.objectives[:-1]
    fit = initialiser.advance(fit, dyads, settings, plan.max_steps - len(earlier), plan.tolerance)
    if not initialiser.program_type.sites:
        refuse_collapse(initialiser.problem(fit, dyads, settings), fit.parameters)
    return fit if fit.program.priors else fit._replace(objectives=earlier + fit.objectives)


def choose_settings(
    initialiser: Initialiser,
    dyads: Dyads,
    plan: Plan,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Sizes, Settings, dict[Sizes, float], float | None]:
    """The sizes and settings, the sizes' curve, and the held-out perplexity."""
    sizes, perplexity = tuple(size or 1 for size in plan.sizes), None
    curve: dict[Sizes, float] = {}
    settings = initialiser.defaults(dyads, sizes) | plan.given
    left_open = None in plan.sizes or settings.keys() - plan.given.keys()
    kind = RankingTuner if isinstance(initialiser, RankingInitialiser) else Tuner
    if left_open and (tuner := kind.of(initialiser, dyads, plan.given, plan.priors, random)):
        trial = None
        if None in plan.sizes:
            trial, curve = _choose_sizes(tuner, plan, progress)
            sizes = trial.sizes
        if trial is None or plan.ensemble > 1:
            progress(TUNING, 0, ROUNDS)
            members = min(plan.ensemble, TUNED_MEMBERS)
            trial = tuner.start(sizes, plan.restarts_for(dyads, sizes, 1 / 3), members)
        for done, better in enumerate(tuner.search(trial, ROUNDS), 1):
            progress(TUNING, done, ROUNDS)
            trial = better
        settings, perplexity = tuner.for_whole(trial, dyads), math.exp(-trial.score)
    return sizes, settings, curve, perplexity


def _choose_sizes(tuner: Tuner, plan: Plan, progress: Progress) -> tuple[Trial, dict[Sizes, float]]:
    tried, ranks = count(), isinstance(tuner, RankingTuner)
    members = min(plan.ensemble, TUNED_MEMBERS) if ranks else 1

    def attempt(sizes: Sizes) -> Trial:
        progress("Choosing the number of classes", next(tried), None)
        start = tuner.start(sizes, plan.restarts_for(tuner.kept, sizes, 1 / 3), members)
        return [start, *tuner.search(start, 1)][-1]

    largest = tuple(min(most, plan.max_classes) for most in tuner.initialiser.largest(tuner.kept))
    if ranks:
        chosen, trials = best_size(attempt, *largest)
    else:
        chosen, trials = choose_sizes(attempt, tuner.held, plan.sizes, largest)
    return chosen, {trial.sizes: math.exp(-trial.score) for trial in trials}
