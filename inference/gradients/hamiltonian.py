"""Pyro's NUTS kernel as one step of a Gibbs sweep, and the potential energy that it is given."""

import math
from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro.infer.autoguide import init_to_value
from pyro.infer.mcmc.util import initialize_model
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.problem import SINGULAR
from pgmm.models.families.base import Parameters

TREE_DEPTH = 5
SCALING_WARMUP = 100  # a shorter one cannot estimate a mass matrix


class Transitions:
    """One chain of NUTS, on a model that changes between its steps.

    Args:
        warmup: the steps during which it adapts.
        scaled: whether the model's coordinates need no mass matrix.
    """

    def __init__(self, warmup: int, scaled: bool) -> None:
        self.warmup, self.scaled = warmup, scaled
        self.kernel: Any = None

    @torch.enable_grad()
    def __call__(self, model: Callable[[], None], start: Parameters) -> Parameters:
        """The next values. The first call begins at ``start``, and a later one where it was."""
        self.model = model
        if self.kernel is None:
            self.point, potential, self.transforms, _ = initialize_model(
                lambda: self.model(), max_plate_nesting=1, init_strategy=init_to_value(values=start)
            )
            self.kernel = pyro.infer.NUTS(
                potential_fn=Energy(potential),
                step_size=0.5,
                adapt_mass_matrix=not self.scaled and self.warmup >= SCALING_WARMUP,
                max_tree_depth=TREE_DEPTH,
            )
            self.kernel.initial_params = self.point
            self.kernel.setup(self.warmup)
        self.kernel.clear_cache()
        self.point = self.kernel.sample(self.point)
        return {site: self.transforms[site].inv(z).detach() for site, z in self.point.items()}


class Energy:
    """A potential that counts its calls, and is infinite where the numbers overflow."""

    def __init__(self, potential: Callable[[Parameters], Tensor]) -> None:
        self.potential, self.calls = potential, 0

    def __call__(self, point: Parameters) -> Tensor:
        self.calls += 1
        try:
            return self.potential(point)
        except (SINGULAR, InputError):
            return torch.stack([0 * value.sum() for value in point.values()]).sum() + math.inf

    def scattered(self, origin: Parameters, spread: float) -> Parameters:
        """A random point near ``origin`` that has a finite energy."""
        for narrowing in range(8):
            point = {k: v + spread / 4**narrowing * torch.randn_like(v) for k, v in origin.items()}
            if self(point).isfinite():
                return point
        return origin
