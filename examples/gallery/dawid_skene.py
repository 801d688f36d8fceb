"""Dawid and Skene: the true labels of items, from raters who err and who skip most of them."""

import pyro
import pyro.distributions as dist
import torch
from common import check, show, simulate
from matplotlib import pyplot as plt
from pyro import poutine
from pyro.infer import config_enumerate
from pyro.ops.indexing import Vindex

from pgmm.inference import EM, DiscretePosterior, Problem

LABELS, RATERS, MISSING = 3, 8, -1


@config_enumerate
def model(rated, ratings=None):
    shares = pyro.sample("shares", dist.Dirichlet(torch.full([LABELS], 5.0)))
    raters = pyro.plate("raters", RATERS, dim=-1)
    with raters:  # each is mostly right, which tells the labels apart
        confusion = pyro.sample("confusion", dist.Dirichlet(2 + 6 * torch.eye(LABELS)).to_event(1))
    with pyro.plate("items", len(rated), dim=-2):
        label = pyro.sample("label", dist.Categorical(shares))
        with raters as rater, poutine.mask(mask=rated):
            pyro.sample("rating", dist.Categorical(Vindex(confusion)[rater, label]), obs=ratings)


def data(seed=0, items=2000):
    """The program's arguments, and the values that were drawn."""
    pyro.set_rng_seed(seed + 1)
    rated = torch.rand(items, RATERS) < 0.6
    truth = simulate(seed, model, rated)
    return (rated, truth["rating"].masked_fill(~rated, MISSING)), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM().run(problem)
    check(problem, fit)
    labels = DiscretePosterior(problem, fit).best()["label"]
    print(f"Right labels: {(labels.values == truth['label'].numpy()[:, 0]).mean():.1%}")

    for name, values in ("fitted", fit.parameters), ("true", truth):
        plt.plot(values["confusion"].diagonal(dim1=1, dim2=2).mean(1), "o", label=name)
    show("dawid_skene", "Rater", "Share of right ratings")
