"""Drawn scenes as features, which can be detected in or learnt from."""

import pyro
import torch

from pgmm._runtime.seeds import seeded
from pgmm.features.attributed import Features
from pgmm.inference.grammar.own_story import OwnStory
from pgmm.inference.problem import isolated
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.programs import DrawnScene, draw_scene

SIDE = 256  # of the square frame, in pixels


def draw_scenes(
    grammar: Grammar, parameters: Parameters, count: int, seed: int
) -> list[DrawnScene]:
    """Draw from the grammar's program, leaving torch's random state as it was."""
    if grammar.components.changes_story:
        with isolated(seed):
            return OwnStory(grammar, parameters).scenes(count)
    program = pyro.poutine.condition(draw_scene, parameters)
    with seeded(seed):
        return [program(grammar) for _ in range(count)]


def sample_features(
    grammar: Grammar, parameters: Parameters, count: int, seed: int
) -> list[Features]:
    """Drawn scenes, in pixels and descriptors."""
    return [as_features(grammar, scene) for scene in draw_scenes(grammar, parameters, count, seed)]


def as_features(grammar: Grammar, scene: DrawnScene) -> Features:
    """Put a drawn scene into pixels and descriptors."""
    return Features(
        position=SIDE * (torch.view_as_real(scene.position).numpy() + 0.5),
        radius=SIDE * scene.log_size.exp().numpy(),
        angle=scene.angle.numpy(),
        descriptor=grammar.components.background.basis.restore(scene.appearance.numpy()),
        frame=(0, 0, SIDE, SIDE),
        size=(SIDE, SIDE),
    )
