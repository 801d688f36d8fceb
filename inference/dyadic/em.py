"""Any dyadic program as a problem, and tempered EM on it. The E-step runs it under ``Collapse``."""

import copy
import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm._runtime.elementwise import elementwise, normalised
from pgmm._runtime.errors import InputError
from pgmm._runtime.locks import exclusive_methods
from pgmm.inference.dyadic.concentrations import estimate_concentrations
from pgmm.inference.handlers.collapse.handler import ClassPosterior, Collapse
from pgmm.inference.handlers.collapse.sums import sum_of_logs
from pgmm.inference.loops import em
from pgmm.inference.problem import EStep, Problem, isolated, validation
from pgmm.inference.sweep import Sweep, sweep_of
from pgmm.inference.updates import family_updates
from pgmm.models.dyadic.dyads import ROWS, Dyads
from pgmm.models.dyadic.program import DyadicProgram
from pgmm.models.families.base import Family, Parameters
from pgmm.models.families.priors import prior_for
from pgmm.models.families.proportions import EvenDirichlet
from pgmm.models.protocol import PAIRS

SWEPT, MOST_SWEEPS = 1.2e8, 8000  # the first in observations, over all the sweeps
MEAN_FIELD = (
    "the two-sided model's clusters cannot be summed out exactly, so this posterior rests on "
    "the mean-field bound, and is approximate"
)
MOST_RATIO = 4.0  # of one probability to its earlier value


class DyadicFit(NamedTuple):
    """A program's parameters, the posterior under them, and the objective at each step.

    A sampled fit keeps ``draws`` of its small sites, and of each class's ``share``.
    """

    program: DyadicProgram
    parameters: Parameters
    logits: dict[str, Tensor]
    memberships: dict[str, Tensor]
    objectives: list[float]
    converged: bool
    draws: Parameters | None = None


class _Given(Messenger):
    """``condition``, the sum of a ``trace`` and ``block`` in one, which is much quicker."""

    def __init__(self, parameters: Parameters) -> None:
        super().__init__()
        self.parameters, self.log_prob = parameters, 0.0

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = True
        if site_is_subsample(msg):
            return
        if msg["value"] is None:
            msg["value"], msg["is_observed"] = self.parameters[msg["name"]], True
        distribution, value = msg["fn"], msg["value"]
        if isinstance(prior := getattr(distribution, "base_dist", None), EvenDirichlet):
            slope, constant = prior.coefficients
            rows = prior.batch_shape.numel()
            self.log_prob += rows * constant + (slope and slope * sum_of_logs(value))
        else:
            log_prob = distribution.log_prob(value).detach()
            self.log_prob += float(scale_and_mask(log_prob, msg["scale"], msg["mask"]).sum())


@exclusive_methods
class DyadicProblem(Problem):
    """A dyadic program on a table, at the temperatures of ``handler``.

    A probability times the log likelihood's gradient is how often it was used, so the expected
    counts take in whatever else the program declares. EM moves only the ``free`` families.

    Attributes:
        open_settings: the program's pseudo-counts that a posterior replaces by estimates.
    """

    max_steps, tolerance, fitted = 1000, 1e-5, True
    open_settings: Collection[str] = ()

    def __init__(
        self,
        program: DyadicProgram,
        dyads: Dyads,
        start: Parameters,
        handler: Collapse,
        free: list[Family] | None = None,
    ) -> None:
        self.program: DyadicProgram = program.bound_to(dyads)
        self.dyads, self.start, self.handler, self.units = dyads, start, handler, dyads.total
        self.families = program.families(dyads.shape) if free is None else free
        self.two_sided = len(program.cluster_sites) == 2
        self.caveat = MEAN_FIELD if self.two_sided else None

    def model(self) -> None:
        self.handler(self.program)(self.dyads)

    def e_step(self, parameters: Parameters) -> EStep[ClassPosterior]:
        moving = {family.name: parameters[family.name].detach() for family in self.families}
        with _Given(parameters | moving) as visible, torch.enable_grad():
            values = [value.requires_grad_() for value in moving.values()]
            posterior = self.handler.posterior(self.program, self.dyads)
            total = posterior.log_likelihood
            if not math.isfinite(total.item()):
                raise InputError(
                    f"the log likelihood is {total.item()}; a factor must leave every x and y a "
                    "class (give their number, if it names one), and give no NaN or +inf"
                )
            gradients = torch.autograd.grad(total, values) if values else ()
        counts = {
            name: elementwise(torch.mul, gradient, parameters[name])
            for name, gradient in zip(moving, gradients, strict=True)
        }
        if self.two_sided:
            self.handler = replace(self.handler, columns=posterior.memberships["y_cluster"])
        statistics = self.program.statistics(self.dyads, counts, posterior.memberships)
        return EStep(visible.log_prob + total.item(), statistics, posterior)

    def refresh(self, parameters: Parameters) -> None:
        if self.two_sided:
            self.e_step(parameters)

    @cached_property
    def concentrations(self) -> dict[str, float]:
        """For each open setting, the α of the Dirichlet(α) that the table supports."""
        program = self.program
        sites = {
            name: site
            for name, site in program.smoothed.items()
            if name in self.open_settings and prior_for(site, program.priors) is None
        }
        sites = {name: site for name, site in sites.items() if self.start[site].shape[-1] > 1}
        if not sites or self.dyads.count.frac().any():
            return {}
        plain = DyadicProblem(program, self.dyads, self.start, Collapse())
        with isolated(0), torch.no_grad():
            found = estimate_concentrations(
                lambda at: plain.e_step(at).statistics,
                self.families,
                self.start,
                {site: program.base_measure(site) for site in sites.values()},
            )
        return {name: found[site] for name, site in sites.items()}

    def for_posterior(self, parameters: Parameters) -> Self:
        """This problem with the estimated concentrations in its priors."""
        return self.with_program(self.program.concentrated(self.concentrations))

    def with_program(self, program: DyadicProgram) -> Self:
        """This problem with a program that differs only in its priors."""
        other = copy.copy(self)
        if self.concentrations:
            other.program, other.families = program, program.families(self.dyads.shape)
        return other

    def batch_plate(self) -> tuple[str, int]:
        if self.two_sided:
            raise InputError(
                "the two-sided model couples every row to every column, so it has no "
                "minibatches; leave batch_size out"
            )
        if self.program.cluster_sites:
            return ROWS, self.dyads.shape[0]
        return PAIRS, len(self.dyads.count)

    @property
    def chain_draws(self) -> int:
        return super().chain_draws * (1 if self.program.cluster_sites else 4)

    @property
    def sweeps(self) -> int:
        """Aspects mix slowly, and on a small table their sweeps are quick."""
        if self.program.cluster_sites or not self.families:
            return super().sweeps
        return int(min(max(SWEPT // self.dyads.total, super().sweeps), MOST_SWEEPS))

    def small_groups(self) -> list[str]:
        """The groups without an entry for each x or y, or else the smallest."""
        shared = [site for site in self.start if not {"x", "y"} & {*self.program.axes(site)}]
        return shared or [min(self.start, key=lambda site: self.start[site].numel())]

    def fit_at(self, parameters: Parameters, objectives: list[float], converged: bool) -> DyadicFit:
        """The parameters with the posterior under them."""
        handler = replace(self.handler, sweeps=Collapse.sweeps)
        with _Given(parameters), torch.no_grad(), validation(False):
            _, *by_site = handler.posterior(self.program, self.dyads)
        # A user's program may have another name for its cluster site.
        logits, memberships = (
            dict(zip(self.program.cluster_sites, each.values(), strict=False)) for each in by_site
        )
        return DyadicFit(self.program, parameters, logits, memberships, objectives, converged)


def fit_program(
    program: DyadicProgram,
    parameters: Parameters,
    dyads: Dyads,
    handler: Collapse,
    *,
    max_steps: int,
    tolerance: float,
    free: list[Family] | None = None,
    momentum: bool = False,
) -> DyadicFit:
    """Raise the tempered log joint until a step gains under ``tolerance`` an observation."""
    problem = DyadicProblem(program, dyads, parameters, handler, free)
    with isolated(0), torch.no_grad():
        last, step, objectives, converged = em(
            sweep_of(problem) if free is None else Sweep(problem.e_step, family_updates(free)),
            parameters,
            max_steps=max_steps,
            tolerance=tolerance * dyads.total,
            extrapolate=extrapolate_probabilities if momentum else None,
        )
    if (posterior := step.posterior) is None:
        return problem.fit_at(last, objectives, converged)
    return DyadicFit(program, last, posterior.logits, posterior.memberships, objectives, converged)


def information(fit: DyadicFit, dyads: Dyads) -> float:
    """What the classes tell about y, in nats. It is 0 when they have collapsed into one."""
    weights, items = fit.program.mixture(fit.parameters, fit.memberships)
    shares, items = dyads.row_totals.double() @ weights.double() / dyads.total, items.double()
    return float(shares @ (items * (items / (shares @ items)).log()).sum(1))


def extrapolate_probabilities(_: str, now: Tensor, before: Tensor, share: float) -> Tensor:
    """Each probability repeats a share of its last relative change, so it stays above 0."""

    def moved(now: Tensor, before: Tensor, out: Tensor | None = None) -> Tensor:
        ratio = torch.div(now, before, out=out).clamp_(max=MOST_RATIO)
        return ratio.mul_(share).add_(1 - share).mul_(now)

    return normalised(elementwise(moved, now, before))
