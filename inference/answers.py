"""What a fit says of a program's discrete sites, for the data that it was fitted to or for new."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm._runtime.errors import InputError, whole_number
from pgmm._runtime.locks import exclusive_methods
from pgmm.inference.handlers.chain.handler import ChainDP, ChainMessenger
from pgmm.inference.handlers.elimination.handler import Elimination
from pgmm.inference.handlers.elimination.recording import outermost, plates_of
from pgmm.inference.loops import em
from pgmm.inference.problem import Problem, Result, isolated
from pgmm.inference.programs.choice import nesting_of
from pgmm.inference.programs.preparation import STEP, without_step
from pgmm.inference.sweep import DiscoveredSweep
from pgmm.inference.updates import Options
from pgmm.models.families.base import Parameters

if TYPE_CHECKING:
    import xarray as xr

CHAIN = ""  # among the axes, those of a chain
MOST_DRAWS = 200  # of a posterior, over which an answer is averaged

Axes = dict[str, tuple[list[str], Tensor]]
"""Each discrete site's plates, from the left, and its values."""


@exclusive_methods
@dataclass(frozen=True, eq=False)
class DiscretePosterior:
    """The discrete sites of a problem, given a ``Result`` or values for its continuous sites.

    Each answer is named by the sites and their plates. The sites of a loop, ``z_0``, ``z_1`` and so
    on, are one variable ``z`` with an axis ``step``. A result with draws is averaged over them.
    """

    problem: Problem
    fit: Result | Mapping[str, Any]

    def __post_init__(self) -> None:
        if not self.problem._is_own_program:
            raise InputError("give Problem(program, *arguments); an estimator has its own methods")
        start, given = self.problem.start, self._parameters
        for site, value in start.items():
            if site not in given or given[site].shape != value.shape:
                raise InputError(
                    f"the fit needs a value of the shape {tuple(value.shape)} for {site!r}; for "
                    "new data, call .given(*arguments) on the posterior of the fitted problem"
                )

    def given(self, *args: Any, plate: str | None = None, **kwargs: Any) -> "DiscretePosterior":
        """The same for the program on other arguments, which bring new members of a ``plate``.

        That is by default the outermost around the observations. Any continuous sites in it, such
        as a document's topic shares, are fitted anew by EM, with the others held at their fit.
        """
        problem = Problem(self.problem.program, *args, **kwargs)
        with isolated(0):
            model = poutine.condition(problem.model, problem.start)
            nodes: Any = poutine.trace(model).get_trace().nodes
        plates = [name for name, site in nodes.items() if site_is_subsample(site)]
        if plate is not None and plate not in plates:
            raise InputError(f"there is no plate {plate!r}; choose from {plates}")
        new = plate or problem.outer_plate()
        own = [s for s in problem.start if any(p.name == new for p in plates_of(nodes[s]))]
        if not own:
            return DiscretePosterior(problem, self.fit)
        held = {site: value for site, value in self._parameters.items() if site not in own}
        start = DiscretePosterior(problem, problem.start | held)._parameters
        with isolated(0):
            sweep = DiscoveredSweep(problem, Options(held=[*held]))
            steps = {"max_steps": problem.max_steps, "tolerance": problem.tolerance}
            return DiscretePosterior(problem, em(sweep, start, **steps).parameters)  # type: ignore[arg-type]

    def marginals(self) -> "xr.Dataset":
        """Each site's probabilities, with a last axis ``SITE_value``."""
        totals: dict[str, Tensor] = {}
        for point in (points := [*self._points(MOST_DRAWS)]):
            found, axes = self._asked(point, "marginals")
            totals = {site: own + totals.get(site, 0) for site, own in found.items()}
        return _named({site: own / len(points) for site, own in totals.items()}, axes, "value")

    def best(self) -> "xr.Dataset":
        """The likeliest joint values, at the fit's ``parameters``."""
        return _named(*self._asked(self._parameters, "best"))

    def sample(self, draws: int = 1, *, seed: int = 0) -> "xr.Dataset":
        """Joint draws, with a first axis ``draw``."""
        points, drawn = [*self._points(whole_number("draws", draws, 1))], defaultdict(list)
        with isolated(whole_number("seed", seed, 0)):
            for number, point in enumerate(points):
                posterior, axes = self._posterior(point)
                for _ in range(number, draws, len(points)):
                    for site, value in _shaped(posterior.sample(), axes).items():
                        drawn[site].append(value)
        return _named({site: torch.stack(own) for site, own in drawn.items()}, axes, "draw")

    def log_likelihood(self) -> "xr.DataArray":
        """That of each member of the outermost plate, or else of all the data, in nats."""
        import xarray as xr

        with isolated(0), torch.no_grad():
            rows = [pointwise(self.problem, point) for point in self._points(MOST_DRAWS)]
        mean = torch.stack([own for own, _ in rows]).logsumexp(0) - np.log(len(rows))
        return xr.DataArray(mean.numpy(), dims=[*filter(None, [rows[0][1]])], name="log_likelihood")

    @cached_property
    def _parameters(self) -> Parameters:
        given = getattr(self.fit, "parameters", self.fit)
        if not isinstance(given, Mapping):
            raise InputError(f"the fit must be a result or values by site, not {self.fit!r}")
        return {site: torch.as_tensor(value).detach() for site, value in given.items()}

    def _points(self, most: int) -> Iterator[Parameters]:
        """Evenly spaced draws, or the one value."""
        draws = {s: own.flatten(0, 1) for s, own in getattr(self.fit, "draws", {}).items()}
        count = min(map(len, draws.values()), default=1)
        for number in np.linspace(0, count - 1, min(count, most)).round().astype(int):
            yield self._parameters | {site: own[number] for site, own in draws.items()}

    def _asked(self, point: Parameters, question: str) -> tuple[dict[str, Tensor], Axes]:
        with isolated(0):
            posterior, axes = self._posterior(point)
            return _shaped(getattr(posterior, question)(), axes), axes

    def _run(self, point: Parameters) -> Callable[[], None]:
        run = partial(self.problem.survey[0], *self.problem.args, **self.problem.kwargs)
        return poutine.condition(run, point)

    @cached_property
    def _handler(self) -> ChainDP | Elimination:
        if isinstance(handler := self.problem.survey[1].handler, ChainDP | Elimination):
            return handler
        return Elimination(nesting_of(self._run(self._parameters))[0])

    @torch.no_grad()
    def _posterior(self, point: Parameters) -> tuple[Any, Axes]:
        if isinstance(self._handler, Elimination):
            graph = self._handler.posterior(self._run(point))
            if not graph.variables:
                raise InputError("the program has no discrete site that is latent")
            ordered = {v: sorted(v.plates, key=lambda plate: plate.dim) for v in graph.variables}
            return graph, {v.name: ([p.name for p in own], v.values) for v, own in ordered.items()}
        with ChainMessenger(self._handler) as chain:
            self._run(point)()
        plates = [plate.name for plate in chain.context[0]] if chain.context else []
        values = {without_step(n): own.support() for n, own in chain.recording.variables.items()}
        axes = {name: (plates, own.support()) for name, own in chain.recording.variables.items()}
        shared = {name: (plates, own) for name, own in values.items()}
        return chain.posterior(), shared | axes | {CHAIN: (plates, torch.empty(0))}


def _axes_of(site: str, axes: Axes) -> tuple[list[str], Tensor]:
    return axes[site if site in axes else without_step(site)]


def _shaped(found: Mapping[str, Tensor], axes: Axes) -> dict[str, Tensor]:
    """A chain without a plate has one row."""
    return {s: own[0] if CHAIN in axes and not axes[CHAIN][0] else own for s, own in found.items()}


def _named(found: Mapping[str, Tensor], axes: Axes, extra: str | None = None) -> "xr.Dataset":
    import xarray as xr

    loops, arrays = defaultdict[str, dict[str, Tensor]](dict), {}
    for site, value in found.items():
        loops[without_step(site)][site] = value
    for name, steps in loops.items():
        numbers = [int(step[1]) for site in steps if (step := STEP.search(site))]
        alike = len({(each.shape, *_axes_of(s, axes)[0]) for s, each in steps.items()}) == 1
        gathered = alike and 1 < len(steps) == len({*numbers})
        for own, sites in ({name: [*steps]} if gathered else {s: [s] for s in steps}).items():
            plates, values = _axes_of(sites[0], axes)
            dims = ["draw"] * (extra == "draw") + plates
            table = torch.stack([steps[site] for site in sites], len(dims))
            table, dims = (table, [*dims, "step"]) if gathered else (table.squeeze(len(dims)), dims)
            dims += [f"{own}_value"] * (table.dim() > len(dims))
            coords: dict[str, Any] = {"step": numbers} if gathered else {}
            if extra == "value" and values.dim() == 1:
                coords[f"{own}_value"] = values.long().numpy()
            arrays[own] = xr.DataArray(table.detach().numpy(), coords, dims)
    return xr.Dataset(dict(zip(arrays, xr.align(*arrays.values(), join="outer"), strict=True)))


def pointwise(problem: Problem, point: Parameters) -> tuple[Tensor, str | None]:
    """The log likelihood of each member of the outermost plate around the observations, by name.

    Observations outside all plates are left out, unless no plate holds all the others.
    """
    given = poutine.block(poutine.condition(problem.model, point), hide=[*point])
    trace: Any = poutine.trace(given).get_trace()
    trace.compute_log_prob()
    every = [s for s in trace.nodes.values() if s["type"] == "sample" and not site_is_subsample(s)]
    sites = [site for site in every if plates_of(site) and not site["infer"].get("_deterministic")]
    if (plate := outermost([*map(plates_of, sites)])) is None:
        return torch.as_tensor(sum(site["log_prob_sum"] for site in every)), None
    rows = (site["log_prob"].movedim(plate.dim, 0).reshape(plate.size, -1) for site in sites)
    return sum((each.sum(1) for each in rows), torch.zeros(())), plate.name
