"""Occupancy: a species lives at some sites, and a visit to one of those may still miss it."""

import pyro
import pyro.distributions as dist
from common import check, show, simulate
from matplotlib import pyplot as plt
from pyro.infer import config_enumerate

from pgmm.inference import EM, DiscretePosterior, Problem

VISITS = 5


@config_enumerate
def model(sites, found=None):
    occupancy = pyro.sample("occupancy", dist.Beta(2.0, 2.0))
    detection = pyro.sample("detection", dist.Beta(3.0, 4.0))
    with pyro.plate("sites", sites):
        occupied = pyro.sample("occupied", dist.Bernoulli(occupancy))
        with pyro.plate("visits", VISITS):
            pyro.sample("found", dist.Bernoulli(occupied * detection), obs=found)


def data(seed=0, sites=1000):
    """The program's arguments, and the values that were drawn."""
    truth = simulate(seed, model, sites)
    return (sites, truth["found"]), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM().run(problem)
    check(problem, fit)
    counts = DiscretePosterior(problem, fit).sample(300)["occupied"].sum("sites")

    plt.hist(counts, label="posterior")
    plt.axvline(truth["occupied"].sum(), color="black", label="true")
    show("occupancy", "Occupied sites", "Draws")
