"""A changed grammar, in which each part also points a way of its own."""

import math
import tempfile
from dataclasses import replace

import pyro
import pyro.distributions as dist
import torch

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import Gibbs
from pgmm.models import ConditionalGeometry, NodeFactor, score_scenes


def pointing(grammar, scenes):
    """Clutter points any way, so the factor is a von Mises density over the uniform one."""
    nodes = sum(grammar.chains.sizes)
    heading = pyro.sample("heading", dist.Normal(torch.zeros(nodes), 2).to_event(1))
    firmness = pyro.sample("firmness", dist.LogNormal(1.0, 1.0))

    def points(part):
        return dist.VonMises(heading[part.row], firmness).log_prob(part.angle) + math.log(math.tau)

    score_scenes(grammar, scenes, factors={"points": NodeFactor(points)})


angles, looks = [1.0, -1.0, 0.0], 2 * torch.eye(3).numpy()
places = (0, -4), (3, 0), (-3, 0)
nodes = [
    pgmm.Node(*at, 0.6, own, angle=a) for at, own, a in zip(places, looks, angles, strict=True)
]
sketch = pgmm.Sketch([nodes], clutter=4)
photos = replace(sketch, geometry=ConditionalGeometry(oriented=True)).sample(60)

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
