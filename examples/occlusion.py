"""Occlusion: what hides one part tends to hide its neighbour too. Give a PNG path for a picture."""

import sys

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import pgmm
from pgmm import plots
from pgmm.models import ConditionalGeometry, score_scenes


def occluded(grammar, scenes):
    """Every two neighbours that are missing together add `together` to their move's log odds."""
    together = pyro.sample("together", dist.Normal(0.0, 3.0))
    neighbours = (grammar.chains.skipped - 1).clamp(min=0)
    score_scenes(grammar, scenes, move_weights=together * neighbours)


def missing_neighbours(model, photos):
    """How often a part is missing after one that is seen, and after one that is missing."""
    found = [record.objects[0] for record in model.detect(photos) if record.objects]
    missing = np.array([[n not in [p.node for p in f.parts] for n in range(6)] for f in found])
    return [missing[:, 1:][missing[:, :-1] == before].mean() for before in (False, True)]


places = [(-4, 2), (-4, -1), (-2, -3), (2, -3), (4, -1), (4, 2)]
arch = [
    pgmm.Node(x, y, 0.7, looks, observed=0.85, spread=0.15)
    for (x, y), looks in zip(places, 3 * np.eye(6), strict=True)
]
truth = pgmm.Sketch(
    [arch],
    shares=[0.95, 0.05],
    clutter=5,
    geometry=ConditionalGeometry(max_skip=3),
    program=pyro.condition(occluded, {"together": torch.tensor(2.0)}),
)
photos = truth.sample(150)

model = pgmm.GrammarModel(start=truth, program=occluded).fit(photos)
print(f"together: {model.parameters_['together']:.2f}")
for name, scenes in ("data", photos), ("drawn from the fit", model.sample(150, seed=1)):
    after_seen, after_missing = missing_neighbours(model, scenes)
    print(f"{name}: missing after a seen part {after_seen:.2f}, or else {after_missing:.2f}")

figure = plots.samples(model)
if sys.argv[1:] and sys.argv[1].endswith(".png"):
    figure.savefig(sys.argv[1])
