"""Small grammars and scenes made of random numbers."""

import numpy as np
import torch

from pgmm.features.attributed import Features
from pgmm.features.pca import Basis
from pgmm.grammar.sampling import as_features, draw_scenes
from pgmm.models.grammar.background import Background, MixtureOfGaussians
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import as_double
from pgmm.models.grammar.template import Template
from pgmm.models.grammar.triplet_vector import TripletVectorGeometry

GEOMETRIES = {
    "upright": ConditionalGeometry(),
    "any": ConditionalGeometry(rotation_invariant=True, max_skip=1),
    "unangled": ConditionalGeometry(rotation_invariant=True, angled=False, max_skip=1),
    "vector": TripletVectorGeometry(variance_floor=0.5),
    "upright vector": TripletVectorGeometry(rotation_invariant=False, variance_floor=0.5),
}


def plain_background(dimensions):
    """Standard normal appearance, and log sizes around -3."""
    one = as_double([1.0])
    return Background(
        Basis(np.zeros(dimensions), np.eye(dimensions)),
        MixtureOfGaussians(
            one, as_double(np.zeros((1, dimensions))), as_double(np.eye(dimensions)[None])
        ),
        MixtureOfGaussians(one, as_double([[-3.0]]), as_double([[[2.0]]])),
    )


def ring(rng, nodes, spread):
    """A template whose nodes lie roughly on a circle."""
    turn = (np.arange(nodes) + rng.uniform(-0.25, 0.25, nodes)) / nodes
    spreads = as_double(np.full(nodes, spread))
    return Template(
        torch.as_tensor(rng.uniform(0.7, 1.3, nodes) * np.exp(2j * np.pi * turn)),
        as_double(rng.normal(-1.3, 0.2, nodes)),
        as_double(rng.uniform(-3, 3, nodes)),
        spreads,
        2 * spreads,
        3 * spreads,
    )


def random_grammar(
    sizes,
    geometry,
    *,
    seed=0,
    spread=0.4,
    dimensions=2,
    variance=0.7,
    feature_count=5.0,
    **components,
):
    """A grammar, and parameters away from its priors' modes."""
    rng = np.random.default_rng(seed)
    shared = Components(
        background=plain_background(dimensions),
        part_covariance=as_double(variance * np.eye(dimensions)),
        feature_count=feature_count,
        geometry=geometry,
        **components,
    )
    grammar = Grammar(shared, tuple(ring(rng, size, spread) for size in sizes))
    parameters = grammar.maximise()
    observed = rng.uniform(0.6, 0.9, sum(sizes))
    parameters["observed_probability"] = as_double(np.stack([observed, 1 - observed], 1))
    parameters["aspect_probability"] = as_double(rng.dirichlet([20] * (len(sizes) + 1)))
    parameters["appearance.mean"] = as_double(rng.normal(size=(sum(sizes), dimensions)))
    return grammar, parameters


def random_features(rng, count, dimensions=2):
    return Features(
        position=rng.uniform(0, 1, (count, 2)) * (200, 100),
        radius=np.exp(rng.normal(2.5, 0.3, count)),
        angle=rng.uniform(-3, 3, count),
        descriptor=rng.normal(size=(count, dimensions)),
        frame=(0, 0, 200, 100),
        size=(200, 100),
    )


def random_scenes(grammar, counts, seed=0):
    rng = np.random.default_rng(seed)
    background = grammar.components.background
    dimensions = len(background.basis.mean)
    return background.encode([random_features(rng, count, dimensions) for count in counts])


def planted(sizes, geometry, seed=0):
    """A grammar whose objects stand out from 20 features of clutter."""
    return random_grammar(
        sizes, geometry, seed=seed, spread=0.05, dimensions=8, variance=0.1, feature_count=20.0
    )


def sampled_features(grammar, parameters, count, seed=0):
    return [as_features(grammar, scene) for scene in draw_scenes(grammar, parameters, count, seed)]
