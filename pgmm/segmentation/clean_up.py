"""Spatial clean-up: the one-sided program, with a factor that draws neighbours together."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import sparse

from pgmm._runtime.arrays import Array
from pgmm.inference.dyadic.em import fit_program
from pgmm.inference.dyadic.initialisers import OneSidedInitialiser
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.factors import Labels, XFactor

ROUNDS = 12
REACH, COLOUR_SPREAD = 3.0, 12.0  # standard deviations of the neighbourhood, in sites and in Lab
AGREEMENT = 30.0  # nats for a cluster that all the neighbours have
SMOOTHING = 0.05


def neighbours(colours: Array) -> sparse.csr_array:
    """``(sites, sites)`` weights that fall with distance and with the difference in colour."""
    rows, columns = colours.shape[:2]
    index, colours = np.arange(rows * columns).reshape(rows, columns), colours.reshape(-1, 3)
    radius = round(2 * REACH)
    padded, links = np.pad(index, radius, constant_values=-1), []
    for down, across in np.ndindex(2 * radius + 1, 2 * radius + 1):
        distance = (down - radius) ** 2 + (across - radius) ** 2
        if 0 < distance <= radius**2:
            other = padded[down : down + rows, across : across + columns]
            site, other = index[other >= 0], other[other >= 0]
            contrast = ((colours[site] - colours[other]) ** 2).sum(1) / COLOUR_SPREAD**2
            links.append((np.exp(-distance / REACH**2 / 2) / (1 + contrast), site, other))
    weight, site, other = map(np.concatenate, zip(*links, strict=True))
    totals = np.bincount(site, weight, index.size)
    return sparse.csr_array((weight / totals[site], (site, other)), shape=(index.size,) * 2)


def clean_up(sites: Dyads, links: sparse.csr_array, memberships: Array) -> Array:
    """Mean field for a Potts prior, with EM steps between. Returns each site's memberships."""
    rows = torch.from_numpy(memberships).to(sites.count)
    fit = OneSidedInitialiser().start_at(sites, rows, SMOOTHING)
    for _ in range(ROUNDS):
        pull = AGREEMENT * torch.from_numpy(links @ fit.memberships["cluster"].numpy())
        potts = XFactor(partial(_entries, pull))
        program = replace(fit.program, factors={"neighbours": potts})
        fit = fit_program(program, fit.parameters, sites, Collapse(), max_steps=1, tolerance=0)
    return fit.memberships["cluster"].numpy()


def _entries(table: torch.Tensor, x: Labels, cluster: torch.Tensor) -> torch.Tensor:
    return table[x.index, cluster]
