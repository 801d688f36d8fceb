"""Diagnose two rivals, read the findings, and compare them by leave-one-out."""

import arviz as az
import pyro
import torch

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import Variational
from pgmm.models import OneSided

pyro.set_rng_seed(0)
table = OneSided(classes=3).draw(totals=torch.full((40,), 30), columns=15).table()

results = {}
for classes in 1, 3:
    model = pgmm.OneSidedClustering(classes).fit(table)
    results[f"{classes} clusters"] = pgmm.diagnose(
        model, inference=Variational(steps=100, draws=100)
    )

print(az.summary(results["3 clusters"], var_names=["cluster_probability"], kind="stats"))
for finding in review(results["1 clusters"]):
    print(finding.text)
print(pgmm.compare(results))
