"""A chain of your own: a machine whose meter shows how long it has been on."""

import tempfile

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import EM, DiscretePosterior, Gibbs, Problem, all_steps

STEPS, SERIES = 20, 200


def machine(states, readings=None):
    """A hidden Markov model. With three states, one can be for warming up."""
    moves = pyro.sample("moves", dist.Dirichlet(torch.ones(states, states)).to_event(1))
    level = pyro.sample("level", dist.Normal(torch.zeros(states), 5).to_event(1))
    noise = pyro.sample("noise", dist.LogNormal(-1.0, 1.0))
    with pyro.plate("series", SERIES):
        state = None
        for t in all_steps(STEPS):
            step = dist.Categorical(torch.ones(states) if state is None else moves[state])
            state = pyro.sample(f"state_{t}", step)
            seen = None if readings is None else readings[t]
            pyro.sample(f"reading_{t}", dist.Normal(level[state], noise), obs=seen)


pyro.set_rng_seed(0)
truth = {
    "moves": torch.tensor([[0.8, 0.2, 0.0], [0.0, 0.6, 0.4], [0.1, 0.0, 0.9]]),
    "level": torch.tensor([0.0, 4.0, 2.0]),
    "noise": torch.tensor(0.4),
}
drawn = poutine.trace(poutine.condition(machine, truth)).get_trace(3).nodes
readings = torch.stack([drawn[f"reading_{t}"]["value"] for t in range(STEPS)])

results = {}
for states in 2, 3:
    problem = Problem(machine, states, readings)
    with tempfile.TemporaryDirectory() as folder:
        pgmm.save(EM().run(problem), f"{folder}/machine.pgmm")
        fit = pgmm.load(f"{folder}/machine.pgmm")
    method = Gibbs(start=fit, draws=60, thinning=1, warmup=10)
    results[f"{states} states"] = result = pgmm.diagnose(problem, inference=method)
    print(states, "states fail:", [each.check for each in review(result) if each.sound is False])
print(fit.parameters, fit.m_steps)
print(pgmm.compare(results))

best = DiscretePosterior(problem, fit).best()["state"]
print("The first series:", best.sel(series=0).values)
