"""Cormack, Jolly and Seber: how many marked animals survive, though they are not always caught."""

import pyro
import pyro.distributions as dist
import torch
from common import check, show, simulate, steps_of
from matplotlib import pyplot as plt
from pyro import poutine
from pyro.infer import config_enumerate

from pgmm.inference import EM, DiscretePosterior, Problem

YEARS = 8


@config_enumerate
def model(marked_in, caught=None):
    survival = pyro.sample("survival", dist.Uniform(0.0, 1.0))
    capture = pyro.sample("capture", dist.Uniform(0.0, 1.0))
    with pyro.plate("animals", len(marked_in)):
        alive = torch.ones(())
        for t in pyro.markov(range(YEARS)):
            with poutine.mask(mask=(marked := marked_in < t)):
                chance = torch.where(marked, survival * alive, 1.0)
                alive = pyro.sample(f"alive_{t}", dist.Bernoulli(chance))
                seen = None if caught is None else caught[t]
                pyro.sample(f"caught_{t}", dist.Bernoulli(capture * alive), obs=seen)


def data(seed=0, animals=1000):
    """The program's arguments, and the values that were drawn."""
    pyro.set_rng_seed(seed + 1)
    marked_in = torch.randint(-1, YEARS - 2, [animals])
    truth = simulate(seed, model, marked_in)
    return (marked_in, steps_of(truth, "caught")), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM().run(problem)
    check(problem, fit)
    alive = DiscretePosterior(problem, fit).marginals()["alive"].sel(alive_value=1)

    marked = (arguments[0][:, None] < torch.arange(YEARS)).numpy()
    for name, each in ("inferred", alive.values), ("true", steps_of(truth, "alive").T.numpy()):
        plt.plot((each * marked).sum(0), "o-", label=name)
    show("capture_recapture", "Year", "Marked animals that are alive")
