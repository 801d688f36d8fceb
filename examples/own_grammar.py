"""A changed grammar, in which each part also points a way of its own."""

import math
import tempfile
from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import Gibbs
from pgmm.models import NodeFactor, score_scenes


def pointing(grammar, scenes):
    """Clutter points any way, so the factor is a von Mises density over the uniform one."""
    nodes = sum(grammar.chains.sizes)
    heading = pyro.sample("heading", dist.Normal(torch.zeros(nodes), 2).to_event(1))
    firmness = pyro.sample("firmness", dist.LogNormal(1.0, 1.0))

    def points(part):
        return dist.VonMises(heading[part.row], firmness).log_prob(part.angle) + math.log(math.tau)

    score_scenes(grammar, scenes, factors={"points": NodeFactor(points)})


def turned(photo):
    """A feature that looks like a part gets about that part's angle, and any other any angle."""
    like, clear = photo.descriptor.argmax(1), photo.descriptor.max(1) > 1.5
    return replace(photo, angle=random.vonmises(np.array(angles)[like], 8 * clear))


angles, places, random = [1.0, -1.0, 0.0], [(0, -4), (3, 0), (-3, 0)], np.random.default_rng(0)
nodes = [pgmm.Node(x, y, 0.6, looks) for (x, y), looks in zip(places, 3 * np.eye(3), strict=True)]
sketch = pgmm.Sketch([nodes], clutter=8)
photos = [*map(turned, sketch.sample(60))]

plain = pgmm.GrammarModel(start=sketch).fit(photos)
changed = pgmm.GrammarModel(start=sketch, program=pointing).fit(photos)
with tempfile.TemporaryDirectory() as folder:
    changed.save(f"{folder}/pointing.pgmm")
    changed = pgmm.load(f"{folder}/pointing.pgmm", program=pointing)
print("headings:", changed.parameters_["heading"])

method = Gibbs(draws=30, thinning=1, warmup=15)
models = {"plain": plain, "pointing": changed}
results = {name: pgmm.diagnose(model, photos, inference=method) for name, model in models.items()}
for finding in review(results["pointing"]):
    print(finding.sound, finding.text)
print(pgmm.compare(results))
