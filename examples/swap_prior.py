"""Swap a prior: each entry of PRIORS is the whole change."""

import pyro.distributions as dist
import torch

import pgmm

PRIORS = {
    "default": None,
    "conjugate": {"cluster_probability": dist.Dirichlet(torch.tensor([50.0, 50.0]))},
    "not conjugate": {"cluster_probability": dist.LogisticNormal(torch.zeros(1), 0.1)},
}
texts = ["wing lift drag lift"] * 16 + ["cell gene protein gene"] * 4
pairs = [(number, word) for number, text in enumerate(texts) for word in text.split()]

for name, priors in PRIORS.items():
    model = pgmm.OneSidedClustering(2, beta=1, smoothing=0.1, priors=priors).fit(pairs)
    print(f"{name}: {model.parameters_['cluster_probability'].round(decimals=2).tolist()}")
