"""``GrammarModel`` on sampled features, where learning takes a moment."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from synthetic import GEOMETRIES, planted, sampled_features

from pgmm import GrammarModel
from pgmm.models.grammar.background import UniformBox
from pgmm.models.grammar.scenes import as_double


@cache
def photos(source, count, present, seed):
    """``source`` is a pose, perhaps followed by " on uniform" for the clutter's appearance."""
    grammar, truth = planted([6], GEOMETRIES[source.removesuffix(" on uniform")])
    if source.endswith("uniform"):
        box = UniformBox(as_double([-3.0] * 8), as_double([3.0] * 8))
        background = replace(grammar.components.background, appearance=box)
        grammar = replace(grammar, components=replace(grammar.components, background=background))
    truth["aspect_probability"] = torch.tensor([present, 1 - present], dtype=torch.float64)
    drawn, rng = sampled_features(grammar, truth, count, seed), np.random.default_rng(seed)
    if source.startswith("upright"):
        return [replace(photo, angle=rng.uniform(-3.14, 3.14, len(photo))) for photo in drawn]
    return drawn


def fit(source="upright", **arguments):
    arguments = {"background": photos(source, 260, 0, 1), "max_aspects": 1, **arguments}
    return GrammarModel(**arguments).fit(photos(source, 60, 0.7, 2))


@cache
def fitted(pose):
    return fit(pose, pose=pose)


def records(model, images):
    return [record.to_dict() for record in model.detect(images, min_probability=0)]
