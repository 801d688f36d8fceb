"""Tempered EM for any dyadic program. The E-step runs it under ``Collapse``."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import pyro
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm.features.errors import InputError
from pgmm.inference.dyadic.handler import ClassPosterior, Collapse
from pgmm.inference.dyadic.sums import sum_of_logs
from pgmm.inference.em import run_em
from pgmm.models.conjugate import EvenDirichlet, Family, Parameters
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.program import DyadicProgram


class Fit(NamedTuple):
    """A program's parameters, the posterior under them, and the objective at each step."""

    program: DyadicProgram
    parameters: Parameters
    logits: dict[str, Tensor]
    memberships: dict[str, Tensor]
    objectives: list[float]
    converged: bool


class _EStep(NamedTuple):
    posterior: ClassPosterior
    statistics: dict[str, Tensor]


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


def fit_parameters(
    program: DyadicProgram,
    parameters: Parameters,
    dyads: Dyads,
    handler: Collapse,
    *,
    max_steps: int,
    tolerance: float,
    free: list[Family] | None = None,
) -> Fit:
    """Raise the tempered log joint until a step gains under ``tolerance`` an observation.

    A probability times the log likelihood's gradient is how often it was used, so the expected
    counts take in whatever else the program declares. Only the ``free`` families move.
    """
    families = program.families(dyads.shape) if free is None else free

    def expect(parameters: Parameters) -> tuple[float, _EStep]:
        nonlocal handler
        moving = {family.name: parameters[family.name].detach() for family in families}
        with _Given(parameters | moving) as visible, torch.enable_grad():
            values = [value.requires_grad_() for value in moving.values()]
            posterior = handler.posterior(program, dyads)
            total = posterior.log_likelihood
            if not math.isfinite(total.item()):
                raise InputError(
                    f"the log likelihood is {total.item()}; a factor must leave every x and y a "
                    "class (give their number, if it names one), and give no NaN or +inf"
                )
            slopes = torch.autograd.grad(total, values) if values else ()
        counts = {name: slope * moving[name] for name, slope in zip(moving, slopes, strict=True)}
        if "y_cluster" in posterior.memberships:
            handler = replace(handler, columns=posterior.memberships["y_cluster"])
        statistics = program.statistics(dyads, counts, posterior.memberships)
        return visible.log_prob + total.item(), _EStep(posterior, statistics)

    def maximise(step: _EStep) -> Parameters:
        return parameters | maximise_all(families, step.statistics)

    with pyro.validation_enabled(False), torch.no_grad():
        last, (posterior, _), objectives, converged = run_em(
            expect, maximise, parameters, max_steps=max_steps, tolerance=tolerance * dyads.total
        )
    return Fit(program, last, posterior.logits, posterior.memberships, objectives, converged)


def maximise_all(families: list[Family], statistics: dict[str, Tensor]) -> Parameters:
    """The exact M-step of each family."""
    return {
        name: value.to(statistics[family.name].dtype)
        for family in families
        for name, value in family.maximise(statistics[family.name]).items()
    }


def information(fit: Fit, dyads: Dyads) -> float:
    """What the classes tell about y, in nats. It is 0 when they have collapsed into one."""
    weights, items = fit.program.mixture(fit.parameters, fit.memberships)
    shares, items = dyads.row_totals.double() @ weights.double() / dyads.total, items.double()
    return float(shares @ (items * (items / (shares @ items)).log()).sum(1))
