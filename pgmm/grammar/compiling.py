"""The DP kernel takes seconds to compile on its first use, and a spare core can do that sooner."""

from contextlib import AbstractContextManager

import torch

from pgmm._runtime.forks import meanwhile
from pgmm._runtime.threads import own_threads
from pgmm.inference.grammar.em import fit_grammar
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.geometry import Geometry
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.programs import clutter_scenes
from pgmm.models.grammar.template import Template


def compiling_ahead(geometry: Geometry) -> AbstractContextManager[None]:
    """During the block, parse a tiny scene under this geometry in another process."""

    def parse() -> None:
        components = Components(
            background=Background.plain(2),
            part_covariance=torch.eye(2, dtype=torch.float64),
            feature_count=8,
            geometry=geometry,
        )
        with own_threads():
            grammar = Grammar(components, (Template.ring(4),))
            fit_grammar(grammar, grammar.maximise(), clutter_scenes(grammar, 2, 8), max_steps=0)

    return meanwhile(parse)
