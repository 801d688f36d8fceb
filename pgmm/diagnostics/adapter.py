"""What diagnosis needs of a model on its data."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgmm.inference.answers import pointwise
from pgmm.inference.problem import Problem
from pgmm.models.families.base import Parameters

Values = dict[str, Tensor]

POINTWISE = "log_likelihood"
"""Also a checked quantity, under a baseline without structure: ``loo_pit`` pairs them by name."""

REALISED = "discrepancy."  # starts the name of a pair of values: of the data, and of a replicate
SHARE = "share"  # of each class: it follows from a draw, and is stored with the posterior
JITTER = 1e-4  # breaks the ties of a discrete quantity, and survives single precision


class Adapter:
    """A problem, with names for its axes and with quantities to check.

    Attributes:
        unit: what each value of the log likelihood is of.
        comparable: what two log likelihoods must share, apart from the unit.
        caveats: what makes the log likelihood other than a normalised density.
        names: those of the classes along an axis.
        fitted: what the fit reports of quantities that the posterior has too.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.dims: dict[str, Sequence[str]] = {}
        self.coords: dict[str, Iterable[Any]] = {}
        self.unit = "member of the plate"
        given = [*getattr(problem, "args", ()), *getattr(problem, "kwargs", {}).values()]
        arrays = [v.numpy(force=True) if isinstance(v, Tensor) else v for v in given]
        self.comparable = {"data": data_digest(v for v in arrays if isinstance(v, np.ndarray))}
        self.caveats: list[str] = []
        self.names: dict[str, list[str]] = {}
        self.fitted: Values = {}

    def variables(self, draws: Parameters) -> Values:
        """What is stored of the sites' draws."""
        return draws

    def symmetries(self, free: Sequence[str]) -> Mapping[str, str]:
        """The attributes that tell ``align`` which labels are arbitrary."""
        return {}

    def observed(self) -> Values:
        """The quantities that are checked, on the data."""
        return {}

    def evaluate(self, parameters: Parameters) -> tuple[Tensor | None, Values]:
        """The pointwise log likelihood, and the checked quantities on data drawn again."""
        return self._log_likelihood(self.problem, parameters), {}

    def simulate(self, parameters: Parameters) -> Values:
        """The checked quantities on data that is drawn without a look at the real data."""
        return {}

    @staticmethod
    def _log_likelihood(problem: Problem, parameters: Parameters) -> Tensor | None:
        """For each member of the outermost plate that the observed sites in plates all share."""
        values, plate = pointwise(problem, parameters)
        return values if plate else None


def untied(values: Tensor) -> Tensor:
    """The values with equal ones in a random order."""
    return values + JITTER * torch.rand(values.shape, dtype=torch.float64)


def gaussian_baseline(values: Tensor, seen: Tensor) -> Tensor:
    """Log densities, but for a constant, under one Gaussian for all that was seen."""
    mean = seen.double().nanmean()
    return untied(-(values - mean).square() / (2 * (seen - mean).square().nanmean() + 1e-300))


def data_digest(arrays: Iterable[Any]) -> str:
    """A short hash of the arrays' values."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).tobytes())
    return hashed.hexdigest()[:16]
