"""A dyadic model of your own: clusters of documents whose words come in bursts."""

import tempfile

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import Variational

CLUSTERS = 2


def bursty(dyads):
    """Each document draws its own word frequencies around those of its cluster."""
    rows, columns = dyads.shape
    shares = pyro.sample("shares", dist.Dirichlet(2 * torch.ones(CLUSTERS)))
    words = pyro.sample("words", dist.LogNormal(torch.zeros(CLUSTERS, columns), 2).to_event(2))
    with pyro.plate("rows", rows):
        cluster = pyro.sample("cluster", dist.Categorical(shares), infer={"enumerate": "parallel"})
        counts = dist.DirichletMultinomial(words[cluster], dyads.row_totals)
        pyro.sample("counts", counts, obs=dyads.dense())


random = np.random.default_rng(0)
truth, usual = np.arange(120) % 2, np.array([[2.0] * 4 + [0.2] * 6, [0.2] * 6 + [2.0] * 4])
table = np.array([random.multinomial(40, random.dirichlet(usual[k])) for k in truth])

model = pgmm.DyadicModel(bursty, restarts=2).fit(table)
with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/bursty.pgmm")
    model = pgmm.load(f"{folder}/bursty.pgmm", program=bursty)
print(model.top(4))

method = Variational(steps=300, draws=100)
models = {"multinomial": pgmm.OneSidedClustering(CLUSTERS).fit(table), "bursty": model}
results = {k: pgmm.diagnose(each, inference=method, unit="row") for k, each in models.items()}
for name, result in results.items():
    print(name, "fails:", [finding.check for finding in review(result) if finding.sound is False])
print(pgmm.compare(results))
