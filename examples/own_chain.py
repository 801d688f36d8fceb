"""A second-order hidden Markov model of your own, summed out by the DP handler and fitted."""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.ops.indexing import Vindex

from pgmm.inference import MAP, ChainDP, Problem

STEPS, SERIES = 8, 200


def rhythm(readings=None):
    """Whether a machine is on depends on the last two hours. Its meter is noisy."""
    on = pyro.sample("on", dist.Beta(2.0, 2.0).expand([2, 2]).to_event(2))
    noise = pyro.sample("noise", dist.LogNormal(-1.0, 1.0))
    with pyro.plate("series", SERIES):
        before = last = torch.tensor(0)
        for t in pyro.markov(range(STEPS), history=2):
            step = dist.Bernoulli(Vindex(on)[before, last])
            state = pyro.sample(f"state_{t}", step, infer={"enumerate": "parallel"})
            seen = None if readings is None else readings[t]
            pyro.sample(f"reading_{t}", dist.Normal(state, noise), obs=seen)
            before, last = last, state.long()


pyro.set_rng_seed(0)
truth = {"on": torch.tensor([[0.5, 0.9], [0.2, 0.1]]), "noise": torch.tensor(0.25)}
drawn = poutine.trace(poutine.condition(rhythm, truth)).get_trace().nodes
readings = torch.stack([drawn[f"reading_{t}"]["value"] for t in range(STEPS)])

result = MAP(tolerance=0.01).run(Problem(ChainDP()(rhythm), readings))
print(result.parameters)

posterior = ChainDP().posterior(poutine.condition(rhythm, result.parameters), readings)
print("P(on at hour 3):", posterior.marginals()["state_3"][:12, 1].round(decimals=2))
