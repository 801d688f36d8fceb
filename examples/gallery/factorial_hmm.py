"""A factorial hidden Markov model: two machines go on and off, and one meter shows them both."""

import pyro
import pyro.distributions as dist
import torch
from common import check, show, simulate, steps_of
from matplotlib import pyplot as plt
from pyro.infer import config_enumerate
from pyro.ops.indexing import Vindex

from pgmm.inference import EM, DiscretePosterior, Problem

STEPS = 15
USUAL = torch.tensor([[0.0, 2], [5, 7]])  # the reading for each pair of states


@config_enumerate
def model(days, readings=None):
    moves = pyro.sample("moves", dist.Dirichlet(2 + 6 * torch.eye(2)).expand([2, 2]).to_event(2))
    level = pyro.sample("level", dist.Normal(USUAL, 0.3).to_event(2))
    noise = pyro.sample("noise", dist.LogNormal(-0.3, 0.2))
    with pyro.plate("days", days):
        oven = fan = 0
        for t in pyro.markov(range(STEPS)):
            oven = pyro.sample(f"oven_{t}", dist.Categorical(moves[0][oven]))
            fan = pyro.sample(f"fan_{t}", dist.Categorical(moves[1][fan]))
            seen = None if readings is None else readings[t]
            pyro.sample(f"reading_{t}", dist.Normal(Vindex(level)[oven, fan], noise), obs=seen)


def data(seed=0, days=200):
    """The program's arguments, and the values that were drawn."""
    truth = simulate(seed, model, days)
    return (days, steps_of(truth, "reading")), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM().run(problem)
    check(problem, fit)
    on = DiscretePosterior(problem, fit).marginals().isel(days=0, oven_value=1, fan_value=1)

    plt.plot(arguments[1][:, 0] / USUAL.max(), "k.", label="reading, over its usual highest")
    for machine in "oven", "fan":
        plt.plot(on[machine], label=machine)
    show("factorial_hmm", "Step of the first day", "Probability of being on")
