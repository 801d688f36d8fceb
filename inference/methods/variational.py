"""Variational posteriors, by ``SVI`` with any autoguide."""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyro
import torch
from pyro.infer.autoguide import AutoDelta, AutoLaplaceApproximation, AutoNormal, init_to_value
from pyro.optim import PyroOptim
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from pgmm._runtime.errors import InputError, PgmmWarning, whole_number
from pgmm._runtime.progress import Progress
from pgmm.inference.gradients.ascent import check_optimiser, stepper
from pgmm.inference.gradients.coordinates import holding, posterior_coordinates
from pgmm.inference.methods.base import Method, group_names
from pgmm.inference.problem import SINGULAR, Problem, Result, default_dtype
from pgmm.models.families.base import Parameters

FIRST_RATE, LAST_RATE = 0.1, 0.005  # in the coordinates' standard deviations
DRAWS, FEWEST_DRAWS, MOST_NUMBERS = 300, 50, 2e7
LEAST_GAIN = 0.01  # of the ELBO, for each free number: a shift of a seventh of a deviation


@dataclass(frozen=True, kw_only=True)
class Variational(Method):
    """A variational posterior over the continuous sites, with the discrete ones summed out.

    Attributes:
        guide: an autoguide's class, or a function of the model and ``init_loc_fn`` that makes one.
        optimiser: any of Pyro's; by default Adam with a falling rate.
        steps: how many steps of SVI are taken; by default 600, or 250 for a grammar.
        batch_size: how many photos, rows, or distinct pairs of the aspect model, a step sees.
        groups: the parameters that are inferred, by default all. The rest are held at the start.
        draws: how many samples are kept; by default 300, or fewer of a very large model.
    """

    guide: Callable[..., Any] = AutoNormal
    optimiser: PyroOptim | None = None
    steps: int | None = None
    batch_size: int | None = None
    groups: Sequence[str] | None = None
    draws: int | None = None

    name: ClassVar[str] = "svi"

    def __post_init__(self) -> None:
        check_optimiser(self.optimiser)
        for name, least in ("steps", 8), ("batch_size", 1), ("draws", 1):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)
        if not callable(self.guide) or isinstance(self.guide, torch.nn.Module):
            raise InputError(f"guide must be a class such as AutoNormal, not {self.guide!r}")

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self._free(problem)
        if self.batch_size:
            problem.batch_plate()

    def _free(self, problem: Problem) -> list[str]:
        return (
            problem.uncertain() if self.groups is None else problem.sites(group_names(self.groups))
        )

    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        if problem.caveat:
            warnings.warn(problem.caveat, PgmmWarning, stacklevel=4)
        double = any(value.dtype == torch.float64 for value in start.values())
        with default_dtype(torch.float64 if double else torch.get_default_dtype()):
            return self._fit(problem, start, progress)

    def _fit(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        free, problem = self._free(problem), problem.for_posterior(start)
        coordinates, centre = posterior_coordinates(problem, start, free)
        model = holding(problem, start, free, coordinates)
        if self.batch_size:
            model = _Minibatches(*problem.batch_plate(), self.batch_size)(model)
            _try_minibatch(pyro.condition(model, centre))
        options: dict[str, Any] = {"init_loc_fn": init_to_value(values=centre)}
        usual = inspect.signature(self.guide).parameters.get("init_scale")
        if coordinates and usual and "init_scale" not in getattr(self.guide, "keywords", {}):
            options["init_scale"] = 1.0
        try:
            inspect.signature(self.guide).bind(model, **options)
        except TypeError as error:
            raise InputError(
                f"the guide must take the model and init_loc_fn ({error}); give a function "
                "of those two that builds it"
            ) from error
        guide = self.guide(model, **options)
        if isinstance(guide, AutoDelta | AutoLaplaceApproximation):
            raise InputError(
                f"{type(guide).__name__} would give one point: the kernels have no second "
                "derivative; use MAP for a mode, or AutoMultivariateNormal"
            )

        steps = self.steps or problem.guide_steps
        decay = (LAST_RATE / FIRST_RATE) ** (1 / steps)
        adam = pyro.optim.ClippedAdam({"lr": FIRST_RATE, "lrd": decay, "clip_norm": 100.0})
        step, objectives = stepper(model, guide, self.optimiser or adam), []
        for done in range(steps):
            progress("Fitting the guide", done, steps)
            objectives.append(_finite(step))

        size = sum(start[site].numel() for site in free)
        count = self.draws or int(np.clip(MOST_NUMBERS // size, FEWEST_DRAWS, DRAWS))
        draws = {site: start[site].new_empty(1, count, *start[site].shape) for site in free}
        with torch.no_grad():
            for number in range(count):
                values = guide()
                for site in free:
                    draws[site][0, number] = values[site]
        mean = start | {site: values[0].mean(0) for site, values in draws.items()}
        return Result(self.name, mean, objectives, _has_levelled(objectives, size), draws)


def _try_minibatch(model: Callable[[], None]) -> None:
    try:
        pyro.poutine.trace(model).get_trace().log_prob_sum()
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"the program fails on a minibatch ({str(error).splitlines()[0]}); index its data by "
            "the plate, as in `with pyro.plate(...) as batch`, or leave out batch_size"
        ) from error


def _finite(step: Callable[[], float]) -> float:
    try:
        objective = step()
    except SINGULAR:
        objective = math.nan
    if not math.isfinite(objective):
        raise InputError(
            f"the ELBO became {objective}; lower the optimiser's rate, or give priors that allow "
            "every value of their sites"
        )
    return objective


def _has_levelled(objectives: list[float], size: int) -> bool:
    """Whether the last quarter of the steps gained no more than noise, or next to nothing."""
    before, last = np.array_split(np.array(objectives), 4)[-2:]
    error = math.sqrt(before.var() / len(before) + last.var() / len(last))
    return bool(last.mean() - before.mean() < 3 * error + LEAST_GAIN * size)


class _Minibatches(Messenger):
    """Subsamples a plate. Pyro then scales its sites."""

    def __init__(self, plate: str, size: int, batch_size: int) -> None:
        super().__init__()
        self.plate, self.size, self.batch_size = plate, size, batch_size

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg) and msg["name"] == self.plate:
            msg["value"] = torch.randperm(self.size)[: self.batch_size].sort().values
            msg["stop"] = True
