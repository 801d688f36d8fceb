"""A fitted model that takes in more pairs, and goes on with the same EM."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from pgmm._runtime.progress import silent
from pgmm.dyads.fitted import FittedDyads, Rows
from pgmm.features.tables.table import Table, any_text, find_labels
from pgmm.inference.dyadic.em import DyadicFit
from pgmm.inference.dyadic.initialiser import Settings, for_prediction
from pgmm.inference.dyadic.learning import Plan, choose_settings
from pgmm.inference.dyadic.sampling import sampler_of_members, settings_of
from pgmm.inference.dyadic.tuning import rescaled
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.latent_dirichlet import LatentDirichlet

STEPS, FEWEST_STEPS = 100, 2  # the first if all the observations were new


def grown(fitted: FittedDyads, batch: Table, plan: Plan) -> FittedDyads:
    """Pairs of a known x join its row. Rows without labels are all new.

    Open settings are chosen again whenever the total passes a power of two, on a fit of their own:
    this one has seen whatever could be held out.
    """
    old, initialiser = fitted.training, fitted.initialiser
    table = _joined(fitted, batch)
    if batch.new and batch.covariates is not None:  # its rows get the next numbers
        batch.covariates.index = table.x_labels[old.shape[0] :].astype(str)
    dyads, rows = Dyads.of(table), old.shape[0]
    if initialiser.covariates:
        covariates = initialiser.covariates.extended(batch.covariates)
        initialiser = replace(initialiser, covariates=covariates)
    fitted, sampled = replace(fitted, initialiser=initialiser), bool(fitted.rows.fits[0].draws)
    settings = fitted.settings if sampled else _settings_for(fitted, dyads, plan)
    fits = fitted.rows.fits
    if dyads.shape[0] > rows:
        known = table.counts[rows:, : old.shape[1]]
        new = fitted.fold_in(Dyads.of(Table(known, table.x_labels[rows:], old.y_labels))).fits
        fits = [*map(_stacked, fits, new)]
    steps = max(math.ceil(STEPS * (1 - old.total / dyads.total)), FEWEST_STEPS)
    fits = [initialiser.on_rows(_widened(fit, dyads.shape[1]), dyads) for fit in fits]
    own = [
        sampler_of_members()
        if isinstance(f.program, LatentDirichlet) and not sampled
        else initialiser
        for f in fits
    ]
    fits = [
        each.advance(fit, dyads, settings, steps, plan.tolerance)
        for each, fit in zip(own, fits, strict=True)
    ]
    fits = [for_prediction(fit, dyads, settings, dyads) for fit in fits]
    settings = settings_of(fits[0]) if sampled else settings
    record = fitted.record | {"held_out_perplexity": None}
    return replace(fitted, training=dyads, settings=settings, rows=Rows(fits), record=record)


def _settings_for(fitted: FittedDyads, dyads: Dyads, plan: Plan) -> Settings:
    old, initialiser, sizes = fitted.training, fitted.initialiser, tuple(fitted.record["sizes"])
    if math.frexp(dyads.total)[1] > math.frexp(old.total)[1]:
        random = np.random.default_rng(plan.seed)
        return choose_settings(initialiser, dyads, replace(plan, sizes=sizes), random, silent)[1]
    before, after = (initialiser.defaults(each, sizes) for each in (old, dyads))
    return rescaled(fitted.settings, before, after, [k for k in before if k not in plan.given])


@any_text()
def _joined(fitted: FittedDyads, batch: Table) -> Table:
    """New labels come last, so what was known keeps its place. Counts add up, not weights."""
    old, labels, places = fitted.training.table(), [], []
    x = batch.x_labels
    if not batch.named[0]:
        numbers = [label for label in old.x_labels if isinstance(label, int | np.integer)]
        x = pd.RangeIndex(batch.shape[0]) + max([old.shape[0] - 1, *numbers]) + 1
    found = find_labels(x, old.x_labels), fitted.find_columns(batch)
    for known, own, at in zip(
        (old.x_labels, old.y_labels), (x, batch.y_labels), found, strict=True
    ):
        places.append(np.where(at < 0, len(known) + (at < 0).cumsum() - 1, at))
        labels.append([*known, *own[at < 0]])
    entries, shape = batch.counts.tocoo(), (len(labels[0]), len(labels[1]))
    old.counts.resize(shape)
    more = sparse.coo_array((entries.data, (places[0][entries.row], places[1][entries.col])), shape)
    counts = fitted.preprocessor.unweighted(old.counts) + fitted.preprocessor.unweighted(
        more.tocsr()
    )
    return fitted.preprocessor.weighted(Table(counts, *labels), np.arange(shape[1]))


def _stacked(fit: DyadicFit, new: DyadicFit) -> DyadicFit:
    parameters = dict(fit.parameters)
    for site, value in fit.parameters.items():
        if "x" in (axes := fit.program.axes(site)):
            parameters[site] = torch.cat([value, new.parameters[site]], axes.index("x"))
    return fit._replace(parameters=parameters)


def _widened(fit: DyadicFit, columns: int) -> DyadicFit:
    """A new y starts as a typical one."""

    def padded(value: Tensor, axis: int, filler: Tensor) -> Tensor:
        shape = [*value.shape]
        shape[axis] = columns - shape[axis]
        return torch.cat([value, filler.expand(shape)], axis)

    parameters = {site: value.double() for site, value in fit.parameters.items()}
    for site, value in parameters.items():
        if "y" in (axes := fit.program.axes(site)):
            axis = axes.index("y")
            wider = padded(value, axis, value.median())
            is_shares = bool(((value.sum(axis) - 1).abs() < 1e-4).all())
            parameters[site] = wider / wider.sum(axis, keepdim=True) if is_shares else wider
    memberships = {site: value.double() for site, value in fit.memberships.items()}
    if "y_cluster" in memberships:
        shares = parameters["y_cluster_probability"]
        memberships["y_cluster"] = padded(memberships["y_cluster"], 0, shares)
    return fit._replace(parameters=parameters, memberships=memberships)
