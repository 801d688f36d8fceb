"""A user's hidden Markov model under the handler, beside stock Pyro and hmmlearn."""

from functools import partial
from itertools import product

import pyro
import pyro.distributions as dist
import torch
from measuring import quickest, row
from pyro.infer import Trace_ELBO, TraceEnum_ELBO

from pgmm.inference import EM, ChainDP, Problem, all_steps

SERIES = 10


def looped(count):
    return pyro.markov(range(count))


def chain(steps, start, moves, means, noise, readings):
    with pyro.plate("series", readings.shape[1]):
        state = None
        for t in steps(len(readings)):
            odds = dist.Categorical(start if state is None else moves[state])
            state = pyro.sample(f"state_{t}", odds, infer={"enumerate": "parallel"})
            pyro.sample(f"reading_{t}", dist.Normal(means[state], noise[state]), obs=readings[t])


def summed_by_pyro(start, moves, means, noise, readings):
    # Its chain has a state before the first reading, which is uniform here as the first one is.
    hmm = dist.DiscreteHMM(start.log(), moves.log(), dist.Normal(means, noise))
    with pyro.plate("series", readings.shape[1]):
        pyro.sample("readings", hmm, obs=readings.T)


def planted(length, states, seed=0):
    """Sticky states whose readings overlap a little, and some series of them."""
    torch.manual_seed(seed)
    start = torch.full((states,), 1 / states, dtype=torch.float64)
    values = start, 0.8 * torch.eye(states) + 0.2 * start, 3.0 * torch.arange(states).double()
    path = [torch.randint(states, (SERIES,))]
    for _ in range(length - 1):
        path.append(torch.multinomial(values[1][path[-1]], 1)[:, 0])
    readings = values[2][torch.stack(path)] + torch.randn(length, SERIES)
    return [each.requires_grad_() for each in (*values, torch.ones_like(start))], readings


def value_and_gradient(elbo, program, leaves, readings):
    loss = elbo(max_plate_nesting=1).differentiable_loss(
        program, lambda *_: None, *leaves, readings
    )
    return loss.detach(), torch.autograd.grad(loss, leaves[2:])


def chains(_):
    dp = ChainDP()
    for name, length, states in ("long", 1000, 4), ("wide", 100, 80):
        runs = {
            "`TraceEnum_ELBO`": (TraceEnum_ELBO, partial(chain, looped)),
            "`DiscreteHMM`": (Trace_ELBO, summed_by_pyro),
            "looped": (Trace_ELBO, dp(partial(chain, looped))),
            "by `all_steps`": (Trace_ELBO, dp(partial(chain, all_steps))),
        }
        given = planted(length, states)
        calls = [partial(value_and_gradient, *run, *given) for run in runs.values()]
        for call in calls[1:]:
            torch.testing.assert_close(call(), calls[0]())
        seconds = dict(zip(runs, quickest(3, *calls), strict=True))
        stock, hmm, loop, at_once = runs
        for ours, peer in (loop, stock), (at_once, stock), (at_once, hmm):
            row(f"A {name} chain, {ours}", seconds[ours], peer, seconds[peer])


def with_priors(states, readings):
    ones = torch.ones(states, dtype=torch.float64)
    start = pyro.sample("start", dist.Dirichlet(ones))
    moves = pyro.sample("moves", dist.Dirichlet(ones.expand(states, -1)).to_event(1))
    means = pyro.sample("means", dist.Normal(0 * ones, 100).to_event(1))
    noise = pyro.sample("noise", dist.HalfNormal(100 * ones).to_event(1))
    chain(all_steps, start, moves, means, noise, readings)


def by_pgmm(readings, seed):
    return EM().run(Problem(with_priors, 4, readings), seed=seed)


def by_hmmlearn(flat, seed):
    from hmmlearn.hmm import GaussianHMM

    return GaussianHMM(4, n_iter=1000, random_state=seed).fit(*flat)


def hidden_markov(_):
    """Each side's defaults, except that hmmlearn may take enough steps to converge."""
    for length, seed in product((1000, 10_000), range(3)):
        readings = planted(length, 4, seed)[1]
        flat = readings.T.reshape(-1, 1).numpy(), [length] * SERIES
        ours, theirs = partial(by_pgmm, readings, seed), partial(by_hmmlearn, flat, seed)
        found = [each.requires_grad_() for each in ours().parameters.values()]
        loss = value_and_gradient(Trace_ELBO, ChainDP()(partial(chain, all_steps)), found, readings)
        gain = -float(loss[0]) - theirs().score(*flat)
        own, peer = quickest(2, ours, theirs)
        row(f"EM on {length:,} steps, seed {seed}: {gain:+.2f} nats", own, "hmmlearn", peer)
