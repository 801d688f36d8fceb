"""A search goes on only from the checkpoints of one that would have come to the same result."""

from dataclasses import replace

import pytest
from synthetic import GEOMETRIES, planted, random_scenes

import pgmm
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.keypoint_learning import _checkpoint
from pgmm.inference import Pursuit


def name(seed=0, mirror=False, photos=0, geometry="upright", **arguments):
    grammar = planted([3], GEOMETRIES[geometry])[0]
    background = replace(grammar.components.background, mirror=(lambda a: -a) if mirror else None)
    grammar = grammar.with_components(background=background)
    config = Configuration.of(pgmm.GrammarModel(**arguments).get_params(deep=False))
    return _checkpoint(grammar.components, random_scenes(grammar, [5], photos), config, seed).search


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"mirror": True},
        {"photos": 1},
        {"geometry": "any"},
        {"pursuit": Pursuit(words=9)},
    ],
)
def test_whatever_changes_a_search_changes_its_checkpoint(change):
    assert name() == name() != name(**change)
