"""Choosing temperatures, pseudo-counts and the number of classes on held-out observations."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pgmm.inference.dyadic.em import DyadicFit, information
from pgmm.inference.dyadic.finishing import under_fitting_priors
from pgmm.inference.dyadic.initialiser import Initialiser, Settings, Sizes, for_prediction
from pgmm.inference.dyadic.predicting import ensemble_at
from pgmm.inference.dyadic.temperatures import excess_temperature
from pgmm.models.dyadic.distributions import Mixture
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.families.priors import Priors, prior_for

TRIAL_STEPS = 10
LEAST_GAIN = 3e-4  # nats a held-out observation
FEWEST_HELD = 10
NEARLY_ALIKE = 1e-3  # nats that the classes tell about y
SMALL = 500_000  # non-zeros × classes
PREDICTION_STEP = 0.3
EXCESS_TEMPERATURES, PSEUDO_COUNTS = (1e-3, 1e6), (1e-5, 1e3)
NEGLIGIBLE = 0.01  # of what the best size gains over one class
LEAST_LOSS, STANDARD_ERRORS = 0.002, 2  # the first in nats an observation


def split(dyads: Dyads, share: float, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The counts that are kept and held out, when each observation is held with this chance."""
    count = dyads.count.double().numpy()
    fraction, whole = np.modf(count)
    held = random.binomial(whole.astype(np.int64), share)
    held = held + fraction * (random.random(len(count)) < share)
    return torch.from_numpy(count - held).to(dyads.count), torch.from_numpy(held).to(dyads.count)


class Trial(NamedTuple):
    """Fits under some settings, and their averaged log P(y|x) for the held-out pairs."""

    sizes: Sizes
    settings: Settings
    fits: list[DyadicFit]
    log_probs: Tensor
    score: float


@dataclass(frozen=True, eq=False)
class Tuner:
    """Searches the settings that the user has not ``given``, under the user's ``priors``.

    Each trial takes a few EM steps from the best fit so far, which is enough to show a setting's
    effect and far cheaper than a new fit.
    """

    initialiser: Initialiser
    kept: Dyads
    held: Dyads
    given: Settings
    priors: Priors
    random: np.random.Generator

    @classmethod
    def of(
        cls,
        initialiser: Initialiser,
        dyads: Dyads,
        given: Settings,
        priors: Priors,
        random: np.random.Generator,
    ) -> Self | None:
        """Hold out a tenth of the observations, or a fifth of a small table, if that is enough."""
        if priors:  # single precision puts probabilities outside the support of some
            dyads = replace(dyads, count=dyads.count.double())
        kept, held = split(dyads, 0.1 if dyads.total > 20_000 else 0.2, random)
        training = dyads.with_counts(kept)
        if dyads.transposed.row_totals.all():  # then a y that training lacks is never scored
            held = held * (training.transposed.row_totals > 0)[dyads.y]
        if held.ceil().sum() < FEWEST_HELD:
            return None
        return cls(initialiser, training, dyads.with_counts(held), given, priors, random)

    def start(self, sizes: Sizes, restarts: int, members: int = 1) -> Trial:
        """Fit at the defaults, and also less tempered if that collapses or the table is small."""

        def cold(settings: Settings) -> Trial:
            fits = [
                self.initialiser.best_start(self.kept, sizes, settings, restarts, self.random)
                for _ in range(members)
            ]
            fits = [
                under_fitting_priors(self.initialiser, fit, self.kept, settings, self.priors)
                for fit in fits
            ]
            unscored = Trial(sizes, settings, fits, torch.empty(0), -math.inf)
            return self._try(unscored, settings, 2 * TRIAL_STEPS)

        settings = self.initialiser.defaults(self.kept, sizes) | self.given
        first = cold(settings)
        small = len(self.kept.count) * max(*sizes, 16) < SMALL
        if max(sizes) == 1 or not (small or information(first.fits[0], self.kept) < NEARLY_ALIKE):
            return first
        for name in self._open_temperatures(settings):
            settings = _moved(settings, name, -2)
        second = first if settings == first.settings else cold(settings)
        return second if second.score > first.score + LEAST_GAIN else first

    def search(self, best: Trial, rounds: int) -> Iterator[Trial]:
        """A pattern search on log (1/β - 1) and on log pseudo-counts. It yields each round."""
        program = best.fits[0].program
        replaced = (k for k, site in program.smoothed.items() if prior_for(site, program.priors))
        settled = {*self.given, *replaced}
        steps = {k: v for k, v in self.initialiser.search_steps.items() if k not in settled}
        for _ in range(rounds if steps else 0):
            before, best = best, self._try(best, best.settings)
            margin = LEAST_GAIN + max(best.score - before.score, 0)  # what more steps alone gain
            for name, step in [*steps.items()]:
                for signed in (
                    [step] if name in self.initialiser.only_raised(self.kept) else [step, -step]
                ):
                    if (moved := self._along(best, name, signed, margin)) is not best:
                        best, steps[name] = moved, signed
                        break
                else:
                    steps[name] = step / 2
                    if abs(step) < self.initialiser.search_steps[name] or name != "beta":
                        del steps[name]
            yield best
            if not steps:
                return

    def for_whole(self, trial: Trial, dyads: Dyads) -> Settings:
        """The trial's settings for all the observations, where there is less noise to temper."""
        whole, part = (
            self.initialiser.defaults(table, trial.sizes) for table in (dyads, self.kept)
        )
        return rescaled(trial.settings, part, whole, self._open_temperatures(trial.settings))

    def pair_scores(self, mixtures: list[Mixture]) -> Tensor:
        """log P(y|x) of each held-out pair, under the mean of these."""
        return ensemble_at(mixtures, self.held.x, self.held.y).double().log()

    def _open_temperatures(self, settings: Settings) -> list[str]:
        return [name for name in settings if name.endswith("beta") and name not in self.given]

    def _along(self, best: Trial, name: str, step: float, margin: float) -> Trial:
        """Move one setting, with growing steps, for as long as that gains."""
        while (settings := _moved(best.settings, name, step)) != best.settings:
            trial = self._try(best, settings)
            if trial.score < best.score + margin:
                break
            best, step = trial, step * 1.5
        return best

    def _try(self, trial: Trial, settings: Settings, steps: int = TRIAL_STEPS) -> Trial:
        fits = [
            self.initialiser.advance(fit, self.kept, settings, steps, 1e-5) for fit in trial.fits
        ]
        best = self._scored(trial.sizes, settings, fits)
        if "prediction_beta" not in self._open_temperatures(settings):
            return best
        for step in PREDICTION_STEP, -PREDICTION_STEP:  # this one needs no new fit
            while True:
                other = _moved(best.settings, "prediction_beta", step)
                scored = self._scored(trial.sizes, other, fits)
                if scored.score <= best.score + 1e-6:
                    break
                best = scored
            if best.settings != settings:
                break
        return best

    def _scored(self, sizes: Sizes, settings: Settings, fits: list[DyadicFit]) -> Trial:
        held, kept = self.held, self.kept
        softened = (for_prediction(fit, kept, settings, kept) for fit in fits)
        mixtures = [fit.program.mixture(fit.parameters, fit.memberships) for fit in softened]
        log_probs = self.pair_scores(mixtures)
        score = float(log_probs @ held.count.double()) / held.total
        return Trial(sizes, settings, fits, log_probs, score)


def rescaled(settings: Settings, before: Settings, after: Settings, names: list[str]) -> Settings:
    """These settings moved as their defaults moved."""
    for name in names:
        if (first := _position(name, before)) > 0 and (second := _position(name, after)) > 0:
            settings = _moved(settings, name, math.log(second / first))
    return settings


def _position(name: str, settings: Settings) -> float:
    return excess_temperature(settings[name]) if name.endswith("beta") else settings[name]


def _moved(settings: Settings, name: str, step: float) -> Settings:
    low, high = EXCESS_TEMPERATURES if name.endswith("beta") else PSEUDO_COUNTS
    value = min(max(_position(name, settings) * math.exp(step), low), high)
    return settings | {name: 1 / (1 + value) if name.endswith("beta") else value}


def choose_sizes(
    attempt: Callable[[Sizes], Trial], held: Dyads, wanted: tuple[int | None, ...], largest: Sizes
) -> tuple[Trial, list[Trial]]:
    """The fewest classes that predict as well as any number does, and all that were tried.

    The sizes that are ``None`` are doubled until that stops paying, and then each is bisected.
    """
    trials: dict[Sizes, Trial] = {}

    def at(sizes: Sizes) -> Trial:
        if sizes not in trials:
            trials[sizes] = attempt(sizes)
        return trials[sizes]

    def rung(size: int) -> Sizes:
        return tuple(k or min(size, most) for k, most in zip(wanted, largest, strict=True))

    def suffices(trial: Trial) -> bool:
        best, count = max(trials.values(), key=lambda each: each.score), held.count.double()
        loss = best.score - trial.score
        spread = float(count @ (best.log_probs - trial.log_probs - loss) ** 2) ** 0.5 / held.total
        negligible = NEGLIGIBLE * (best.score - at(rung(1)).score)
        return loss <= max(STANDARD_ERRORS * spread, negligible, LEAST_LOSS)

    size = 1
    while rung(2 * size) != at(rung(size)).sizes:
        size *= 2
        at(rung(size))
        if size >= 4 and suffices(at(rung(size // 2))):
            break
    chosen = next(trial for trial in trials.values() if suffices(trial))
    for side in (side for side, given in enumerate(wanted) if given is None):
        low, high = 0, chosen.sizes[side]
        while high - low > max(high // 8, 1) and not (high > 16 and low >= 0.75 * high):
            middle = (low + high) // 2
            trial = at((*chosen.sizes[:side], middle, *chosen.sizes[side + 1 :]))
            low, high, chosen = (low, middle, trial) if suffices(trial) else (middle, high, chosen)
    return chosen, sorted(trials.values(), key=lambda trial: trial.sizes)
