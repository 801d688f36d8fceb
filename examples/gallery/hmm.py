"""A hidden Markov model of sequences that differ in length, with several channels."""

import pyro
import pyro.distributions as dist
import torch
from common import check, show, simulate, steps_of
from matplotlib import pyplot as plt
from pyro import poutine
from pyro.infer import config_enumerate

from pgmm.inference import EM, DiscretePosterior, Problem

STATES, CHANNELS, LONGEST = 3, 8, 20


@config_enumerate
def model(lengths, notes=None):
    moves = pyro.sample("moves", dist.Dirichlet(2 + 10 * torch.eye(STATES)).to_event(1))
    plays = pyro.sample("plays", dist.Beta(1.0, 1.0).expand([STATES, CHANNELS]).to_event(2))
    channels = pyro.plate("channels", CHANNELS, dim=-1)
    with pyro.plate("sequences", len(lengths), dim=-2):
        state = None
        for t in pyro.markov(range(LONGEST)):
            with poutine.mask(mask=(t < lengths)[:, None]):
                step = torch.ones(STATES) if state is None else moves[state]
                state = pyro.sample(f"state_{t}", dist.Categorical(step))
                with channels:
                    seen = None if notes is None else notes[t]
                    pyro.sample(f"note_{t}", dist.Bernoulli(plays[state.squeeze(-1)]), obs=seen)


def data(seed=0, sequences=200):
    """The program's arguments, and the values that were drawn."""
    pyro.set_rng_seed(seed + 1)
    lengths = torch.randint(8, LONGEST + 1, [sequences])
    truth = simulate(seed, model, lengths)
    return (lengths, steps_of(truth, "note")), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM().run(problem)
    check(problem, fit)
    states = DiscretePosterior(problem, fit).marginals()["state"]

    first = states.isel(sequences=0, step=slice(int(arguments[0][0])))
    plt.plot(first, label=[f"state {n}" for n in range(STATES)])
    show("hmm", "Step of the first sequence", "Probability")
