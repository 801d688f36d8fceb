"""Latent classes: people of three kinds answer ten questions with yes or no."""

import pyro
import pyro.distributions as dist
import torch
from common import check, show, simulate
from matplotlib import pyplot as plt
from pyro.infer import config_enumerate
from pyro.ops.indexing import Vindex

from pgmm.inference import EM, DiscretePosterior, Problem

CLASSES, QUESTIONS = 3, 10


@config_enumerate
def model(people, answers=None):
    shares = pyro.sample("shares", dist.Dirichlet(torch.full([CLASSES], 5.0)))
    yes = pyro.sample("yes", dist.Beta(1.0, 1.0).expand([CLASSES, QUESTIONS]).to_event(2))
    with pyro.plate("people", people, dim=-2):
        kind = pyro.sample("kind", dist.Categorical(shares))
        with pyro.plate("questions", QUESTIONS, dim=-1) as question:
            pyro.sample("answer", dist.Bernoulli(Vindex(yes)[kind, question]), obs=answers)


def data(seed=0, people=2000):
    """The program's arguments, and the values that were drawn."""
    truth = simulate(seed, model, people)
    return (people, truth["answer"]), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM().run(problem)
    check(problem, fit)
    classes = DiscretePosterior(problem, fit)
    newcomer = classes.given(1, torch.ones(1, QUESTIONS))
    print("Someone who always says yes:", newcomer.marginals()["kind"].values.round(2))

    plt.plot(fit.parameters["yes"].T, "o-", label=[f"class {n}" for n in range(CLASSES)])
    show("latent_classes", "Question", "Probability of yes")
