"""Drawn scenes as features, which can be detected in or learnt from."""

import numpy as np
import pyro
import torch

from pgmm._runtime.seeds import seeded
from pgmm.features.attributed import Features
from pgmm.features.token_grid import unit
from pgmm.grammar.detector import Detector
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.programs import DrawnScene, draw_scene

SIDE = 256  # of the square frame, in pixels
CELLS = 16  # along a side of a drawn grid


def draw_scenes(
    grammar: Grammar, parameters: Parameters, count: int, seed: int
) -> list[DrawnScene]:
    """Run the drawing program, leaving torch's random state as it was."""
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


def sample_tokens(detector: Detector, count: int, seed: int) -> list[Features]:
    """Grids on which each drawn part covers the cells of its disc, and the rest is background.

    A token is at the mean direction of its part or word. An object is put in the frame's middle.
    """
    ownership, random = detector.ownership, np.random.default_rng(seed)
    assert ownership
    cells = (np.indices((CELLS, CELLS)).reshape(2, -1).T[:, ::-1] + 0.5) / CELLS
    shares = ownership.words["background.word_probability"].double().numpy()
    background = ownership.words["background.word"].numpy()
    photos = []
    for scene in draw_scenes(detector.grammar, detector.parameters, count, seed):
        looks = background[random.choice(len(shares), len(cells), p=shares / shares.sum())]
        owned = np.zeros(len(cells), bool)
        if nodes := len(scene.nodes):
            centres = scene.position[:nodes].numpy() - scene.position[:nodes].numpy().mean()
            radii = scene.log_size[:nodes].exp().numpy().clip(1 / CELLS)
            reach = abs(((cells - 0.5) @ (1, 1j))[:, None] - centres) / radii
            category, owned = detector.categories[scene.aspect], reach.min(1) < 1
            parts = np.array(detector.parts[scene.aspect])[scene.nodes][reach.argmin(1)]
            departures = ownership.parts["part"][category].numpy()[parts[owned]]
            looks[owned] = unit(ownership.looks[category] + departures)
        length = np.linalg.norm(ownership.origin) * 4 or 1  # about that of a real token
        sides = np.full(len(cells), SIDE / CELLS)
        frame = (0, 0, SIDE, SIDE), (SIDE, SIDE)
        tokens = ownership.origin + length * looks
        photos.append(Features(SIDE * cells, sides, 0 * sides, tokens, *frame, None, 1.0 * owned))
    return photos
