"""The starts and temperatures of a user's dyadic program."""

from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger, init_to_feasible

from pgmm._runtime.errors import InputError
from pgmm.inference.dyadic.em import DyadicFit
from pgmm.inference.dyadic.initialiser import FOLDING_STEPS, Initialiser, Settings, Sizes
from pgmm.inference.dyadic.initialisers import AspectInitialiser, OneSidedInitialiser
from pgmm.inference.dyadic.own_program import OwnAspects, OwnClusters, bound
from pgmm.inference.dyadic.own_sites import OwnSites
from pgmm.inference.dyadic.temperatures import row_betas
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.inference.loops import em
from pgmm.inference.methods.starts import Starts
from pgmm.inference.problem import Problem, isolated
from pgmm.inference.sweep import sweep_of
from pgmm.models.dyadic.dyads import Dyads


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnInitialiser(Initialiser):
    """Only the temperatures can be tuned: the priors are the program's."""

    function: Any
    layout: OwnSites

    program_type = OwnAspects
    search_steps = MappingProxyType({"beta": -0.16})

    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        usual = (OneSidedInitialiser if self.layout.by_rows else AspectInitialiser)().defaults(
            dyads, sizes
        )
        return {name: usual[name] for name in ("beta", "prediction_beta")}

    def largest(self, dyads: Dyads) -> Sizes:
        return (self.layout.classes,)

    def handler(self, dyads: Dyads, settings: Settings, training: Dyads) -> Collapse:
        beta = settings["beta"]
        if not self.layout.by_rows:
            return Collapse(beta)
        return Collapse({self.layout.site: row_betas(beta, dyads, training)})

    def begin(
        self, dyads: Dyads, sizes: Sizes, settings: Settings, random: np.random.Generator
    ) -> DyadicFit:
        program = bound(self.function, self.layout, dyads)
        with isolated(int(random.integers(2**31))):
            start = Starts(Problem(Collapse()(program), dyads)).draw()
        return DyadicFit(program, start, {}, {}, [], False)

    def fold_in(
        self, fit: DyadicFit, dyads: Dyads, settings: Settings, training: Dyads
    ) -> DyadicFit:
        if self.layout.fixed and not dyads.x_labels.equals(training.x_labels):
            raise InputError(
                "the program fails on a table with other rows, so it cannot take new ones; take "
                "their number from dyads.shape, and look their data up by dyads.x_labels"
            )
        problem = self.problem(fit, dyads, settings)
        problem.handler = self.handler(dyads, settings, training)
        held = {k: v for k, v in fit.parameters.items() if "x" not in self.layout.axes[k]}
        if len(held) == len(fit.parameters):
            return problem.fit_at(held, [], True)
        scored = dyads if dyads.total else _with_one_pair(dyads)  # Pyro has no empty plate
        given = poutine.condition(problem.handler(problem.program), held)
        rows = Problem(poutine.block(given, hide=[*held]), scored)
        with isolated(0):
            even = InitMessenger(init_to_feasible)(rows.model)
            nodes: Any = poutine.trace(even).get_trace().nodes
            rows.start = {s: nodes[s]["value"] for s in fit.parameters if s not in held}
            steps = FOLDING_STEPS if dyads.total else 0
            own = em(sweep_of(rows), rows.start, max_steps=steps, tolerance=-np.inf).parameters
        if not dyads.total:
            return DyadicFit(problem.program, held | own, {}, {}, [], True)
        return problem.fit_at(held | own, [], True)


class OwnClusterInitialiser(OwnInitialiser):
    """The initialiser of a user's program that has a class for each x."""

    program_type = OwnClusters  # type: ignore[assignment]
    search_steps = MappingProxyType({"beta": -0.5})


def initialiser_for(function: Any, layout: OwnSites) -> OwnInitialiser:
    """``function`` is ``None`` for a file that was opened without it."""
    return (OwnClusterInitialiser if layout.by_rows else OwnInitialiser)(
        function=function, layout=layout
    )


def _with_one_pair(dyads: Dyads) -> Dyads:
    first = torch.zeros(1).long()
    return replace(dyads, x=first, y=first, count=first + 1.0)
