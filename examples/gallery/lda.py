"""Latent Dirichlet allocation: each word of a document has a topic of its own."""

import pyro
import pyro.distributions as dist
import torch
from common import check, show, simulate
from matplotlib import pyplot as plt
from pyro.infer import config_enumerate

from pgmm.inference import EM, DiscretePosterior, Problem

TOPICS, VOCABULARY, LENGTH = 4, 40, 60
# A priori each topic favours a quarter of the words.
FAVOURED = 1 + 5 * torch.eye(TOPICS).repeat_interleave(VOCABULARY // TOPICS, 1)


@config_enumerate
def model(documents, words=None):
    with pyro.plate("topics", TOPICS):
        topics = pyro.sample("word_given_topic", dist.Dirichlet(FAVOURED))
    with pyro.plate("documents", documents):
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(TOPICS)))
        with pyro.plate("positions", LENGTH):
            topic = pyro.sample("topic", dist.Categorical(shares))
            pyro.sample("word", dist.Categorical(topics[topic]), obs=words)


def data(seed=0, documents=300):
    """The program's arguments, and the values that were drawn."""
    truth = simulate(seed, model, documents)
    return (documents, truth["word"]), truth


if __name__ == "__main__":
    arguments, truth = data()
    problem = Problem(model, *arguments)
    fit = EM(tolerance=0.01).run(problem)
    check(problem, fit)
    new = DiscretePosterior(problem, fit).given(1, torch.arange(LENGTH)[:, None] % 10)
    print("A text of the first ten words:", new.marginals()["topic"].mean("positions").values)

    plt.plot(fit.parameters["word_given_topic"].T, label=[f"topic {n}" for n in range(TOPICS)])
    show("lda", "Word", "Probability")
