"""Dyadic programs and tables that are small enough for brute force."""

import numpy as np
import pyro
import pytest
import torch
from hypothesis import strategies as st

from pgmm.models import (
    Aspects,
    Dyads,
    Hierarchy,
    OneSided,
    SymmetricAspects,
    TwoSided,
)

TREE = (3, 3, 4, 4, -1)
SHARE = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)
PROGRAMS = [Aspects(3), SymmetricAspects(3), OneSided(2), Hierarchy(TREE), TwoSided(2, 2, SHARE)]
every_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda p: type(p).__name__)
seeds = st.integers(0, 10**6)


def tiny(program, seed=0, most=5, shape=(3, 4)):
    """A table, its dyads, and parameters from the prior."""
    pyro.set_rng_seed(seed)
    counts = np.random.default_rng(seed).integers(0, most + 1, shape)
    counts[0, 0] = 1
    return counts, Dyads.of(counts), program.sample_parameters(shape)


def with_gradient(parameters):
    return {name: value.requires_grad_() for name, value in parameters.items()}
