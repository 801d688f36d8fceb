"""Swap the inference: each entry of METHODS is the whole change."""

import pyro
import torch
from pyro.infer.autoguide import AutoLowRankMultivariateNormal

import pgmm
from pgmm.inference import EM, MAP, NUTS, GradientEM, Variational
from pgmm.models import OneSided

METHODS = [
    EM(),
    GradientEM(optimiser=pyro.optim.Adam({"lr": 0.05})),
    MAP(start=EM(max_steps=3)),
    Variational(guide=AutoLowRankMultivariateNormal, batch_size=20, steps=100),
    NUTS(groups=["cluster_probability"], draws=100, warmup=30),
]
pyro.set_rng_seed(0)
table = OneSided(classes=2).draw(totals=torch.full((40,), 50), columns=15).table()

for inference in METHODS:
    model = pgmm.OneSidedClustering(2, beta=1, smoothing=0.1, inference=inference).fit(table)
    print(f"{type(inference).__name__}: perplexity {model.perplexity(table):.3f}")
