"""A dyadic fit under the user's priors, and its final run by the user's method."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

import torch
from pyro import poutine

from pgmm._runtime.errors import InputError
from pgmm._runtime.progress import Progress
from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem
from pgmm.inference.dyadic.initialiser import Initialiser, Settings
from pgmm.inference.methods.base import Method
from pgmm.inference.problem import Result
from pgmm.inference.updates import Options, family_updates, m_step
from pgmm.models.dyadic.axes import CLUSTER, Y_CLUSTER, axes_of, renumbered
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.hierarchy import Hierarchy
from pgmm.models.dyadic.program import DyadicProgram, TableShape
from pgmm.models.families.base import Parameters
from pgmm.models.families.priors import Priors

AVERAGED_DRAWS = 30


def untempered(settings: Settings, given: Settings) -> Settings:
    """With β = 1 in the E-step, unless it was given: a posterior is of the plain likelihood."""
    tempered = (name for name in settings if name.endswith("beta") and name != "prediction_beta")
    return settings | dict.fromkeys(tempered, 1.0) | given


def run_final(
    problem: DyadicProblem, method: Method, seed: int, progress: Progress
) -> tuple[DyadicFit, Result]:
    """Run the method. A posterior is summed up by an M-step from its expected counts.

    Under estimated concentrations that is its mean. The mean under Dirichlet(1 + η) would add a
    whole observation to every cell, which flattens a sparse table.
    """
    result = method.run(problem, seed=seed, progress=progress)
    parameters = result.parameters
    if result.draws and problem.families:
        step = math.ceil(next(iter(result.draws.values())).shape[1] / AVERAGED_DRAWS)
        chosen = zip(*(values[0, ::step] for values in result.draws.values()), strict=True)
        points = (parameters | dict(zip(result.draws, draw, strict=True)) for draw in chosen)
        estimated: dict[str, Any] = problem.concentrations
        problem = problem.with_program(replace(problem.program, **estimated))
        free = [family for family in problem.families if family.name in result.draws]
        mean: Parameters = {}
        for seen, point in enumerate(points, 1):
            for name, counts in problem.e_step(point).statistics.items():
                mean[name] = mean.get(name, counts).lerp(counts, 1 / seen)
        parameters = m_step(family_updates(free, Options(steps=200)), parameters, mean)
    return problem.fit_at(parameters, result.objectives, result.converged), result


def log_prior(program: DyadicProgram, shape: TableShape, parameters: Parameters) -> float:
    """The log density of the continuous sites."""
    declared = poutine.trace(poutine.condition(program.sample_parameters, parameters))
    with poutine.block():
        return float(declared.get_trace(shape).log_prob_sum())


def names_classes(problem: DyadicProblem, axis: str) -> bool:
    """Whether the priors tell the classes along an axis apart."""
    if not problem.program.priors or not (size := _size(problem.start, axis)):
        return False
    turned = renumbered(problem.start, axis, torch.arange(size).roll(1))
    before, after = (
        log_prior(problem.program, problem.dyads.shape, p) for p in (problem.start, turned)
    )
    return not math.isclose(before, after, rel_tol=1e-11, abs_tol=1e-7)


def under_priors(
    initialiser: Initialiser, fit: DyadicFit, dyads: Dyads, settings: Settings, priors: Priors
) -> DyadicFit:
    """With the user's priors, and classes swapped while those gain: a start knows no prior."""
    fit = fit._replace(program=replace(fit.program, priors=priors))
    problem = initialiser.problem(fit, dyads, settings)
    program, shape, start = problem.program, problem.dyads.shape, problem.start
    for axis in () if program.factors or isinstance(program, Hierarchy) else (CLUSTER, Y_CLUSTER):
        if not names_classes(problem, axis):
            continue
        order, top, before = (
            torch.arange(_size(start, axis)),
            log_prior(program, shape, start),
            None,
        )
        while top != before:
            before = top
            for pair in map(list, combinations(range(len(order)), 2)):
                trial = order.index_put((torch.tensor(pair),), order[pair[::-1]])
                if (
                    value := log_prior(program, shape, renumbered(start, axis, trial))
                ) > top + 1e-6:
                    order, top = trial, value
        start = renumbered(start, axis, order)
        fit = fit._replace(parameters=renumbered(fit.parameters, axis, order))
        if axis == Y_CLUSTER:
            fit = fit._replace(memberships={"y_cluster": fit.memberships["y_cluster"][:, order]})
    return fit


def under_fitting_priors(
    initialiser: Initialiser, fit: DyadicFit, dyads: Dyads, settings: Settings, priors: Priors
) -> DyadicFit:
    """The same for a trial, without any prior that is written for other numbers of classes."""
    kept = {}
    for name, prior in priors.items():
        with suppress(InputError, IndexError):
            replace(fit.program, priors={name: prior}).families(dyads.shape)
            kept[name] = prior
    return under_priors(initialiser, fit, dyads, settings, kept) if kept else fit


def _size(parameters: Parameters, axis: str) -> int:
    sizes = (dict(zip(axes_of(site), v.shape, strict=True)) for site, v in parameters.items())
    return max(each.get(axis, 0) for each in sizes)
