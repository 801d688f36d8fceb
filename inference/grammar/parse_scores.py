"""A grammar's program on scenes whose parses are known, read one site at a time."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm.inference.grammar.own_program import program_of
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes
from pgmm.models.protocol import STOP

BEFORE = -1  # the step of the sites that precede the chain


class Parsed(NamedTuple):
    """Scenes in which feature t is the object's observed node number t, as the object faces.

    A scene's ``count`` takes in all its clutter, of which only what fills its width is present.

    Attributes:
        nodes: ``(scenes, steps)``, padded with ``STOP``.
    """

    scenes: Scenes
    aspect: Tensor
    mirror: Tensor
    nodes: Tensor

    def at(self, index: Tensor) -> "Parsed":
        """A copy of some of them."""
        return Parsed(self.scenes[index], self.aspect[index], self.mirror[index], self.nodes[index])


def site_scores(
    grammar: Grammar,
    parameters: Parameters,
    parsed: Parsed,
    step: int | None = None,
    without: Collection[str] = (),
) -> dict[str, Tensor]:
    """Each scene's log probability under the sites in the plate: all, or those of one step.

    The sites of all steps are added up under their common prefix, and those ``without`` are left
    out. A continuous site that ``parameters`` lacks is drawn, and added to it.
    """
    steps, width = parsed.nodes.shape[1], parsed.scenes.width
    states = parsed.nodes * width + torch.arange(steps)
    states = torch.where(parsed.nodes == STOP, steps * width, states)
    discrete = {f"match_{t}": state for t, state in enumerate(states.T)}
    discrete |= {"aspect": parsed.aspect, "mirror": parsed.mirror}
    if grammar.categories:
        discrete["category"] = grammar.category_of[parsed.aspect]
    with _Reading(parameters, discrete, step, without) as reading:
        program_of(grammar)(grammar, parsed.scenes)
    return reading.scores


class _Reading(Messenger):
    def __init__(
        self,
        parameters: Parameters,
        discrete: Parameters,
        wanted: int | None,
        without: Collection[str],
    ) -> None:
        super().__init__()
        self.parameters, self.discrete = parameters, discrete
        self.wanted, self.without, self.step = wanted, without, BEFORE
        self.scores: dict[str, Tensor] = {}

    def _pyro_sample(self, msg: Any) -> None:
        name, msg["stop"] = msg["name"], True
        if site_is_subsample(msg):
            return
        if is_parameter := msg["value"] is None and name not in self.discrete:
            if name not in self.parameters:
                self.parameters[name] = msg["fn"].sample()
            msg["value"] = self.parameters[name]
        elif msg["value"] is None:
            msg["value"] = self.discrete[name]
        self.step += name == f"match_{self.step + 1}"
        kind, in_plate = name.removesuffix(f"_{self.step}"), msg["cond_indep_stack"]
        if is_parameter or kind in self.without or self.wanted not in (None, self.step):
            return
        if [plate.size for plate in in_plate] == [len(self.discrete["aspect"])]:
            score = scale_and_mask(msg["fn"].log_prob(msg["value"]), msg["scale"], msg["mask"])
            self.scores[kind] = self.scores.get(kind, 0) + score
