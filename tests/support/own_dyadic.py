"""Dyadic programs as users would write them."""

import pyro
import pyro.distributions as dist
import torch
from programs import ENUMERATE

from pgmm.models import Lookup, RowMultinomial


def dirichlet(name, concentration, *shape):
    return pyro.sample(
        name, dist.Dirichlet(concentration * torch.ones(shape)).to_event(len(shape) - 1)
    )


def topics(dyads, choose=lambda table, row: dist.Categorical(table[row]), classes=3):
    blend = dirichlet("blend", 1.1, dyads.shape[0], classes)
    words = dirichlet("words", 1.1, classes, dyads.shape[1])
    with dyads.plate() as (x, y):
        topic = pyro.sample("topic", choose(blend, x), infer=ENUMERATE)
        pyro.sample("word", choose(words, topic), obs=y)


def quick_topics(dyads):
    topics(dyads, Lookup)


def clusters(dyads, observe=None):
    shares, words = dirichlet("shares", 2, 3), dirichlet("words", 1.1, 3, dyads.shape[1])
    with pyro.plate("rows", dyads.shape[0]) as x:
        kind = pyro.sample("kind", dist.Categorical(shares), infer=ENUMERATE)
        if observe:
            pyro.sample("counts", observe(words[kind], dyads.row_totals), obs=dyads.dense())
        else:
            pyro.sample("counts", RowMultinomial(words, dyads, x, kind), obs=torch.empty(0))


def dense_clusters(dyads):
    clusters(dyads, lambda p, _: dist.Multinomial(10**6, p))


def bursty(dyads):
    clusters(dyads, lambda p, totals: dist.DirichletMultinomial(30 * p, totals))


def poisson(dyads):
    clusters(dyads, lambda p, totals: dist.Poisson(totals[:, None] * p).to_event(1))
