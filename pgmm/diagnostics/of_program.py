"""A user's own program: its observed sites, drawn again with its discrete sites restored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm.diagnostics.adapter import POINTWISE, Adapter, Values, gaussian_baseline
from pgmm.inference.handlers.elimination.recording import plates_of
from pgmm.inference.handlers.outer_stack import same_values
from pgmm.inference.problem import Problem
from pgmm.inference.programs.preparation import without_step
from pgmm.inference.sweep import plan_for
from pgmm.models.families.base import Parameters


class Redrawn(Messenger):
    """Draws every observed site that stands for one observation. Sites of a loop are gathered."""

    def __init__(self, parameters: Parameters, plate: str | None) -> None:
        super().__init__()
        self.parameters, self.plate = parameters, plate  # the members of that come first
        self.pairs: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        self.whole = True  # whether the draws are from the model that is scored

    def _pyro_sample(self, msg: Any) -> None:
        name, seen, msg["stop"] = msg["name"], msg["value"], True
        if name in self.parameters:
            msg["value"] = self.parameters[name]
        if site_is_subsample(msg) or msg["mask"] is False or msg["infer"].get("_deterministic"):
            return
        self.whole &= same_values(msg["scale"], 1) and not msg["infer"].get("is_auxiliary")
        if name not in self.parameters and msg["is_observed"] and self.whole:
            try:
                drawn = msg["fn"].sample()
            except NotImplementedError:
                drawn = None
            if drawn is None or drawn.shape != seen.shape or not drawn.numel():
                self.whole = False
                return
            shown = torch.as_tensor(True if msg["mask"] is None else msg["mask"])
            shown = shown & getattr(msg["fn"], "_mask", True)
            shown = shown.view(shown.shape + (1,) * len(msg["fn"].event_shape))
            both = (each.double().where(shown, torch.nan) for each in (seen, drawn))
            axis = next((p.dim for p in plates_of(msg) if p.name == self.plate), None)
            axis = 0 if axis is None else axis - len(msg["fn"].event_shape)
            both = (each.movedim(axis, 0) if each.dim() else each for each in both)
            self.pairs[without_step(name)].append((next(both), next(both)))
            msg["value"] = drawn.where(shown, seen.to(drawn)).to(seen)


def exchangeable_classes(problem: Problem, free: Sequence[str]) -> Mapping[str, str]:
    """An axis as long as an enumerated site is exchangeable if the log joint says so."""
    for size in sorted(plan_for(problem).classes) if free == [*problem.start] else ():
        turned = {}
        for site, value in problem.start.items():
            axes = [axis for axis, length in enumerate(value.shape) if length == size]
            turned[site] = value.roll([1] * len(axes), axes) if axes else value
        if problem.log_joint(turned).isclose(problem.log_joint(problem.start), rtol=1e-6):
            return {"classes": str(size)}
    return {}


class ProgramAdapter(Adapter):
    """A program with a factor or a scale cannot be drawn from, and gets no checks."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.program = partial(problem.survey[0], *problem.args, **problem.kwargs)
        self.dims[POINTWISE] = ("member",)

    def symmetries(self, free: Sequence[str]) -> Mapping[str, str]:
        return exchangeable_classes(self.problem, free)

    def observed(self) -> Values:
        return self._checked(self._seen)

    def evaluate(self, parameters: Parameters) -> tuple[Tensor | None, Values]:
        return self._log_likelihood(self.problem, parameters), self.simulate(parameters)

    def simulate(self, parameters: Parameters) -> Values:
        return self._checked(self._gathered(parameters, 1)) if self._seen else {}

    @cached_property
    def _seen(self) -> Values:
        return self._gathered(self.problem.start, 0)

    @cached_property
    def _members(self) -> int | None:
        pointwise = self._log_likelihood(self.problem, self.problem.start)
        return None if pointwise is None else len(pointwise)

    def _gathered(self, parameters: Parameters, side: int) -> Values:
        """``(members, steps, entries)`` for each observed site."""
        with poutine.block(), Redrawn(parameters, self.problem.outer_plate()) as sites:
            self.program()
        found = {}
        for name, steps in sites.pairs.items() if sites.whole else ():
            values = [pair[side] for pair in steps]
            if len({each.shape for each in values}) == 1:
                members = self._members if values[0].shape[:1] == (self._members,) else 1
                found[name] = torch.stack([each.reshape(members or 1, -1) for each in values], 1)
        return found

    def _checked(self, sites: Values) -> Values:
        checked, baselines = {}, []
        for name, values in sites.items():
            seen = self._seen[name]
            entries = values.flatten(0, 1)
            checked[name], self.dims[name] = entries, (f"{name}_unit", f"{name}_entry")
            centred = values - values.nanmean((0, 1))
            variance = centred.square().nanmean()
            moments = {"skew": centred**3 / variance**1.5, "tails": centred**4 / variance**2}
            if values.shape[1] > 2:
                moments["persistence"] = centred[:, 1:] * centred[:, :-1] / variance
                moments["jumps"] = values.diff(dim=1).abs()
            checked |= {f"{name}.{kind}": each.nanmean() for kind, each in moments.items()}
            if len(values) == self._members:
                baselines.append(gaussian_baseline(values, seen).nansum((1, 2)))
        return checked | ({POINTWISE: torch.stack(baselines).sum(0)} if baselines else {})
