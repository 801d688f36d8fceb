"""Fitting ``LatentDirichlet`` by Gibbs sampling. The fit is the mean of its own posterior."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor

from pgmm._runtime.progress import Progress, silent
from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem
from pgmm.inference.dyadic.hyperparameters import hyperparameter_updates
from pgmm.inference.dyadic.initialiser import ROUGH, Settings, for_prediction, in_float64
from pgmm.inference.dyadic.initialisers import AspectInitialiser
from pgmm.inference.dyadic.learning import Plan, TunedFits
from pgmm.inference.dyadic.scanning import Scanned
from pgmm.inference.dyadic.shares import drawn_share
from pgmm.inference.dyadic.temperatures import filled_rows
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.inference.loops import gibbs
from pgmm.inference.problem import EStep, isolated
from pgmm.inference.sweep import Sweep, sweep_of
from pgmm.inference.updates import Options, Update, family_updates
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.latent_dirichlet import LOG_CONCENTRATIONS, LatentDirichlet, Topics
from pgmm.models.families.base import Parameters
from pgmm.models.families.priors import Priors
from pgmm.models.families.proportions import Proportions

SWEEPS = 250  # of a chain that no max_steps is given for
WARMUP_SHARE = 0.3
FEWEST_SWEEPS = 100  # that leave enough draws for an interval
SCANNED = 20  # the most observations of the mean pair
FIRST_CONCENTRATION, FIRST_BACKGROUND = 0.1, 0.8
MEMBER_SWEEPS = 60  # a longer chain drifts, which blurs its means
ROW_PRIOR = 0.15  # what a sampled member's prior on a row is worth, as a share of the mean row


class LatentDirichletProblem(DyadicProblem):
    """Its concentrations are sites, so nothing has to be estimated for a posterior."""

    program: LatentDirichlet

    no_mode = (
        "this model was fitted by Gibbs sampling, under priors that have no mode; use Gibbs or "
        'Variational, or fit it with inference="em"'
    )

    def own_updates(self, options: Options) -> list[Update]:
        updates = hyperparameter_updates(self.program, self.dyads, options)
        held = any(family.name in options.held for family in self.families)
        if held or self.program.factors or not _has_few_repeats(self.dyads):
            return updates
        taken = {site for update in updates for site in update.sites}
        others = family_updates(family for family in self.families if family.name not in taken)
        return [Scanned(self.program, self.dyads, [*others, *updates])]

    @property
    def sweeps(self) -> int:
        return SWEEPS

    def for_posterior(self, parameters: Parameters) -> Self:
        return self.for_run()


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledInitialiser(AspectInitialiser):
    """Goes on from a tempered fit of the aspects.

    Attributes:
        bursts: whether the program is ``Topics``.
        held: the sites that keep their first values.
    """

    bursts: bool = False
    held: tuple[str, ...] = ()

    @property
    def program_type(self) -> type[LatentDirichlet]:  # type: ignore[override]
        return Topics if self.bursts else LatentDirichlet

    @property
    def sites_with_priors(self) -> list[str]:
        """Those for which a user may give a prior."""
        concentrations = [site for site in self.program_type.sites if site in LOG_CONCENTRATIONS]
        return concentrations + ["effects"] * bool(self.covariates)

    def after(self, fit: DyadicFit, dyads: Dyads, priors: Priors) -> DyadicFit:
        """A start for the chain, from a fit of ``Aspects`` or of ``CovariateAspects``."""
        point: Any = fit.program
        program = self.program_type(
            point.classes,
            features=getattr(point, "features", None),
            effects=getattr(point, "effects", None),
            factors=self.factors,
            priors=priors,
        )
        frequencies = dyads.transposed.row_totals.double() + 1
        guesses: dict[str, Any] = in_float64(fit) | {
            "effects": program.effects,
            "urn_concentration": dyads.row_totals.double().mean() * 2,
            "background_probability": torch.tensor(
                [FIRST_BACKGROUND, 1 - FIRST_BACKGROUND]
            ).double(),
            "y_given_background": frequencies / frequencies.sum(),
        }
        start = {family.name: guesses[family.name] for family in program.families(dyads.shape)}
        for site, prior in program.hyperpriors.items():
            guess = guesses.get(site, torch.tensor(FIRST_CONCENTRATION).double())
            with isolated(0):
                start[site] = torch.where(prior.support.check(guess), guess, prior.sample())
        return DyadicFit(program, start, {}, {}, [], False)

    def problem(self, fit: DyadicFit, dyads: Dyads, settings: Settings) -> LatentDirichletProblem:
        dyads = replace(dyads, count=dyads.count.double())
        return LatentDirichletProblem(fit.program, dyads, in_float64(fit), Collapse())

    def advance(
        self, fit: DyadicFit, dyads: Dyads, settings: Settings, steps: int, tolerance: float = ROUGH
    ) -> DyadicFit:
        """A step of EM stands for two sweeps."""
        problem = self.problem(fit, dyads, settings)
        sweeps = min(max(2 * steps, FEWEST_SWEEPS), SWEEPS)
        return posterior_mean(problem, sweeps, dyads.shape[0], held=self.held)


def sample_fits(
    sampler: SampledInitialiser, learnt: TunedFits, dyads: Dyads, plan: Plan, progress: Progress
) -> TunedFits:
    """Take a chain from each tempered fit. A method of the plan then gives draws of every site."""
    fits, sweeps = [], max(plan.max_steps // 4, FEWEST_SWEEPS)
    for number, start in enumerate(learnt.fits):
        fit, seed = sampler.after(start, dyads, plan.priors), plan.seed + number
        if sampler.bursts:  # while the background takes most words, the topics let go of theirs
            problem = sampler.problem(fit, dyads, {})
            fit = posterior_mean(problem, sweeps // 2, seed, progress, ("background_probability",))
        fit = posterior_mean(sampler.problem(fit, dyads, {}), sweeps, seed, progress)
        fits.append(for_prediction(fit, dyads, settings_of(fit), dyads))
    fits.sort(key=lambda fit: -sampler.merit(fit, dyads))
    problem = sampler.problem(fits[0], dyads, {})
    result = plan.method.run(problem, seed=plan.seed, progress=progress) if plan.method else None
    return TunedFits(fits, learnt.sizes, settings_of(fits[0]), learnt.curve, None, result)


def with_sampled_members(
    learnt: TunedFits, dyads: Dyads, plan: Plan, progress: Progress
) -> TunedFits:
    """Every second fit of an ensemble for ranking goes on to a posterior mean.

    The two kinds err differently, so their mean ranks better than as many of either.
    """
    fits, sampler = [*learnt.fits], sampler_of_members()
    strength = ROW_PRIOR * dyads.total / filled_rows(dyads) / learnt.sizes[0]
    for number in range(1, len(fits), 2):
        progress("Sampling", number // 2, len(fits) // 2)
        start = sampler.after(fits[number], dyads, {})
        start.parameters["x_concentration"] = torch.tensor(strength, dtype=torch.float64)
        problem, seed = sampler.problem(start, dyads, {}), plan.seed + number
        fit = posterior_mean(problem, MEMBER_SWEEPS, seed, held=sampler.held)
        fits[number] = for_prediction(fit._replace(converged=True), dyads, learnt.settings, dyads)
    return learnt._replace(fits=fits)


def sampler_of_members() -> SampledInitialiser:
    """The rows' concentration is held above its posterior, which ranks worse."""
    return SampledInitialiser(held=("x_concentration",))


def settings_of(fit: DyadicFit) -> Settings:
    """A sampled fit is not tempered, and its smoothings are the concentrations' means."""
    program: Any = fit.program
    means = {"smoothing": program.smoothing, "x_smoothing": program.x_smoothing}
    return {"beta": 1.0, **means, "prediction_beta": 1.0}


def posterior_mean(
    problem: LatentDirichletProblem,
    sweeps: int,
    seed: int,
    progress: Progress = silent,
    held: tuple[str, ...] = (),
) -> DyadicFit:
    """Run one chain. Of its draws, only the small sites' and the classes' shares are kept."""
    program, dyads, warmup = problem.program, problem.dyads, int(WARMUP_SHARE * sweeps)
    counts: Parameters = {}
    objectives, kept = list[float](), list[Parameters]()

    def e_step(parameters: Parameters) -> EStep[Any]:
        step = problem.e_step(parameters)
        for name, own in step.statistics.items() if len(objectives) > warmup else ():
            counts[name] = counts[name].add_(own) if name in counts else own.clone()
        return step

    updates = sweep_of(problem, Options(warmup=warmup, held=held)).updates
    with isolated(seed), torch.no_grad():
        for objective, values in islice(gibbs(Sweep(e_step, updates), problem.start), sweeps + 1):
            progress("Sampling", len(objectives), sweeps + 1)
            objectives.append(objective)
            if len(objectives) > warmup + 1:
                small = {k: v for k, v in values.items() if not {"x", "y"} & {*program.axes(k)}}
                kept.append(small | {"share": drawn_share(values["aspect_given_x"], dyads)})
    draws = {name: torch.stack([each[name] for each in kept]) for name in kept[0]}
    means = {site: draws[site].mean(0) for site in program.hyperpriors}
    program = _with_numbers(program.at(means))
    for family in program.families(dyads.shape):
        assert isinstance(family, Proportions)
        own = counts[family.name] / len(kept) + family.pseudo_counts + 1
        means[family.name] = own / own.sum(-1, keepdim=True)
    means |= {site: problem.start[site] for site in held}
    return DyadicFit(program, means, {}, {}, objectives, _has_settled(objectives[warmup:]), draws)


def _has_few_repeats(dyads: Dyads) -> bool:
    """Whether each observation can be moved by itself, and counted in single precision."""
    most = max(dyads.row_totals.max(), dyads.transposed.row_totals.max())
    return bool(dyads.total <= SCANNED * len(dyads.count) and most < 2**24)


def _with_numbers(program: LatentDirichlet) -> LatentDirichlet:
    numbers = {"smoothing": float(program.smoothing), "x_smoothing": float(program.x_smoothing)}
    return replace(program, **numbers)  # type: ignore[arg-type]


def _has_settled(objectives: list[float]) -> bool:
    """Whether the log joint's first and last thirds lie within four of its deviations."""
    first, _, last = torch.tensor(objectives).tensor_split(3)
    spread: Tensor = (first.var() + last.var()) / 2
    return abs(float(last.mean() - first.mean())) <= 4 * math.sqrt(spread)
