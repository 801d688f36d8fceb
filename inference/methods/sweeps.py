"""The state of one chain of Gibbs sampling, with NUTS for whatever is not conjugate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import init_to_value
from pyro.infer.mcmc.util import initialize_model
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.conjugacy.sweep import sweep_of
from pgmm.inference.handlers.drawing import drawing
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.inference.methods.coordinates import Coordinates, Through, coordinates_of, holding
from pgmm.inference.methods.nuts import Energy
from pgmm.inference.problem import Problem
from pgmm.models.families.base import Family, Parameters, is_within
from pgmm.models.protocol import offers

TREE_DEPTH = 5
SCALING_WARMUP = 100  # a shorter one cannot estimate a mass matrix


class _Transitions:
    """Pyro's NUTS kernel, on a model that changes between its steps."""

    def __init__(
        self, model: Callable[[], None], start: Parameters, warmup: int, scaled: bool
    ) -> None:
        with torch.enable_grad():
            self.point, potential, self.transforms, _ = initialize_model(
                model, max_plate_nesting=1, init_strategy=init_to_value(values=start)
            )
            self.kernel: Any = pyro.infer.NUTS(
                potential_fn=Energy(potential),
                step_size=0.5,
                adapt_mass_matrix=not scaled and warmup >= SCALING_WARMUP,
                max_tree_depth=TREE_DEPTH,
            )
            self.kernel.initial_params = self.point
            self.kernel.setup(warmup)

    def __call__(self) -> Parameters:
        self.kernel.clear_cache()
        with torch.enable_grad():
            self.point = self.kernel.sample(self.point)
        return {site: self.transforms[site].inv(z).detach() for site, z in self.point.items()}


class Sweeps(ABC):
    """``values`` is the chain's state. A sweep ends with a draw of the discrete sites."""

    def __init__(self, problem: Problem, start: Parameters, free: list[str], warmup: int) -> None:
        self.problem, self.values, self.free, self.warmup = problem, dict(start), free, warmup
        self._moves: dict[tuple[str, ...], _Transitions] = {}
        self._stepped: list[str] = []
        self._prepare()
        self._draw_discrete()

    def advance(self) -> float:
        """One sweep, and the log joint after it."""
        self._draw_given_discrete()
        # These move with the discrete sites summed out, so those are drawn next.
        if non_conjugate := self._non_conjugate():
            self._step(
                non_conjugate,
                lambda: holding(self.problem, self.values, non_conjugate, {})(),
                False,
            )
        return self._draw_discrete()

    def kinds(self) -> dict[str, str]:
        """How each site is moved."""
        return {site: "gradient" if site in self._stepped else "exact" for site in self.free}

    def _step(self, sites: list[str], model: Callable[[], None], scaled: bool) -> None:
        if (key := tuple(sites)) not in self._moves:
            start = {site: self.values[site] for site in sites}
            self._moves[key] = _Transitions(model, start, self.warmup, scaled)
            self._stepped += sites
        self.values |= self._moves[key]()

    def _draw_discrete(self) -> float:
        with drawing():
            objective = self._expect()
        if math.isnan(objective) or objective == -math.inf:
            raise InputError(f"the log joint became {objective}; give priors that are less vague")
        return objective

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def _expect(self) -> float: ...

    @abstractmethod
    def _draw_given_discrete(self) -> None: ...

    @abstractmethod
    def _non_conjugate(self) -> list[str]: ...


class FamilySweeps(Sweeps):
    """Gibbs sweeps for a problem that declares its families."""

    statistics: Mapping[str, Tensor]

    def _prepare(self) -> None:
        self._coordinates: dict[str, Coordinates] = {}

    def _expect(self) -> float:
        objective, step = self.problem.expect(self.values)
        self.statistics = step.statistics
        return objective

    def _non_conjugate(self) -> list[str]:
        return [site for site in self.problem.own_sites() if site in self.free]

    def _draw_given_discrete(self) -> None:
        for family in self.problem.families:
            sites = [site for site in self.values if is_within(site, family.name)]
            free, own = [site for site in sites if site in self.free], self.statistics[family.name]
            kind: type = type(family)
            if free == sites and family.exact and offers(kind, "draw", "maximise", "sample"):
                self.values |= family.draw(own)  # type: ignore[attr-defined]
            elif free:
                if family.name not in self._coordinates:
                    self._coordinates[family.name] = coordinates_of(family, self.values, own)
                held = {site: self.values[site] for site in sites if site not in free}
                through = Through(self._coordinates[family.name], held, held)
                self._step(free, through(partial(self._complete, family)), True)

    def _complete(self, family: Family) -> None:
        own = self.statistics[family.name].double()
        pyro.factor("complete", family.log_likelihood(family.sample(), own))


class SiteSweeps(Sweeps):
    """Gibbs sweeps for any program, by the conjugate sites that are found in it."""

    def _prepare(self) -> None:
        self.sweep = sweep_of(self.problem)
        self.sweep.check_whole()
        for site in self.values.keys() - {*self.free}:
            self.sweep.plan.mark_non_conjugate(site, "it is held")
        with poutine.block():
            self.reading = self.sweep.expect(self.values)[1]
        if self.reading.coupled:
            raise UnsupportedProgramError(
                f"the site {self.reading.coupled!r} couples two plates' classes, which Gibbs "
                "draws only for a DyadicProgram; use Variational or NUTS"
            )

    def _expect(self) -> float:
        objective, self.reading = self.sweep.expect(self.values)
        return objective

    def _non_conjugate(self) -> list[str]:
        return [site for site in self.sweep.non_conjugate if site in self.free]

    def _draw_given_discrete(self) -> None:
        self.values = self.sweep.update(self.values, self.reading, draw=True)
