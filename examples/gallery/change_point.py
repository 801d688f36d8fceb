"""A change point: events come at one rate until some day, and at another from then on."""

import pyro
import pyro.distributions as dist
import torch
from common import check, show, simulate
from matplotlib import pyplot as plt
from pyro.infer import config_enumerate

from pgmm.inference import EM, DiscretePosterior, Problem


@config_enumerate
def model(days, counts=None):
    before = pyro.sample("before", dist.Gamma(6.0, 2.0))
    after = pyro.sample("after", dist.Gamma(4.0, 4.0))
    change = pyro.sample("change", dist.Categorical(torch.ones(days)))
    with pyro.plate("days", days) as day:
        pyro.sample("count", dist.Poisson(torch.where(day < change, before, after)), obs=counts)


def data(seed=0, days=120):
    """The program's arguments, and the values that were drawn."""
    truth = simulate(seed, model, days)
    return (days, truth["count"]), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM().run(problem)
    check(problem, fit)
    change = DiscretePosterior(problem, fit).marginals()["change"]

    plt.plot(arguments[1] / arguments[1].max(), ".", label="count, over the highest")
    plt.plot(change, label="probability of the change")
    show("change_point", "Day", "")
