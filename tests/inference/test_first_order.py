"""First-order chains, by a loop and by ``all_steps``, against a list of every path."""

import itertools

import pyro
import pyro.distributions as dist
import pytest
import torch
from programs import ENUMERATE
from pyro import poutine
from pyro.infer import Trace_ELBO, TraceEnum_ELBO
from pyro.ops.indexing import Vindex
from torch.testing import assert_close

from pgmm.inference import ChainDP, UnsupportedProgramError, all_steps
from pgmm.inference.handlers.drawing import drawing
from pgmm.inference.problem import isolated

STEPS, STATES, SERIES = 5, 3, 2


def looped(count):
    return pyro.markov(range(count))


forms = pytest.mark.parametrize("steps", [looped, all_steps])
backends = pytest.mark.parametrize("backend", ["kernel", "torch"])


def tables(seed=0, length=STEPS):
    random = torch.Generator().manual_seed(seed)
    shapes = (2,), (STATES,), (2, length, STATES, STATES), (STATES,), (length, SERIES)
    *leaves, data = (torch.randn(s, generator=random, dtype=torch.float64) for s in shapes)
    return [*(leaf.requires_grad_() for leaf in leaves), 2 * data]


def chain(steps, switches, start, moves, means, data):
    """Its moves depend on a switch and on the step, and a third of its readings are masked."""
    with pyro.plate("series", SERIES):
        switch = pyro.sample("switch", dist.Categorical(logits=switches), infer=ENUMERATE)
        state = None
        for t in steps(len(data)):
            logits = start if state is None else Vindex(moves)[switch, t, state, :]
            state = pyro.sample(f"x_{t}", dist.Categorical(logits=logits), infer=ENUMERATE)
            with poutine.mask(mask=data[t] < 1):
                pyro.sample(f"y_{t}", dist.Normal(means[state], 1.0), obs=data[t])


def listed(switches, start, moves, means, data):
    paths = torch.tensor([*itertools.product(range(2), *[range(STATES)] * STEPS)])
    switch, states, t = paths[:, :1], paths[:, 1:], torch.arange(1, STEPS)
    prior = switches.log_softmax(0)[switch[:, 0]] + start.log_softmax(0)[states[:, 0]]
    prior = prior + moves.log_softmax(-1)[switch, t, states[:, :-1], states[:, 1:]].sum(1)
    seen = dist.Normal(means[states][..., None], 1.0).log_prob(data) * (data < 1)
    return paths, prior[:, None] + seen.sum(1)


NAMES = ["switch", *(f"x_{t}" for t in range(STEPS))]


@forms
@backends
@pytest.mark.parametrize("seed", range(3))
def test_likelihood_gradients_marginals_and_best_path(steps, backend, seed):
    paths, weights = listed(*(given := tables(seed)))
    posterior = ChainDP(backend=backend).posterior(chain, steps, *given)
    found, expected = posterior.log_likelihood(), weights.logsumexp(0)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.sum(), given[:4]) for each in (found, expected)))
    marginals, best = posterior.marginals(), posterior.best()
    for name, values in zip(NAMES, paths.T, strict=True):
        assert_close(
            marginals[name], weights.softmax(0).T @ torch.eye(values.max() + 1).double()[values]
        )
        assert best[name].tolist() == values[weights.argmax(0)].tolist()


@forms
def test_samples_and_drawn_gradients_follow_the_posterior(steps):
    paths, weights = listed(*(given := tables()))
    posterior, chances = ChainDP().posterior(chain, steps, *given), weights.softmax(0).detach()
    with isolated(0):
        draws = [posterior.sample() for _ in range(600)]
        with drawing():
            totals = (
                ChainDP().posterior(chain, steps, *given).log_likelihood() for _ in range(150)
            )
            slopes = torch.stack([torch.autograd.grad(t.sum(), given[1])[0] for t in totals])
    same = torch.stack([each["x_2"] == each["x_3"] for each in draws]).double().mean(0)
    assert_close(same, (paths[:, 3] == paths[:, 4]).double() @ chances, atol=0.07, rtol=0)
    expected = torch.autograd.grad(weights.logsumexp(0).sum(), given[1])[0]
    assert_close(slopes.mean(0), expected, atol=0.2, rtol=0)
    assert slopes.std(0).max() > 0.3


@pytest.mark.parametrize("length", [1, 2, 3, 4, 40])
def test_stock_pyro_runs_all_steps_and_agrees(length):
    given = all_steps, *tables(length=length)
    ours = Trace_ELBO().loss(ChainDP()(chain), lambda *_: None, *given)
    assert ours == pytest.approx(
        TraceEnum_ELBO(max_plate_nesting=1).loss(chain, lambda *_: None, *given)
    )


def unnamed(t, state, before):
    pyro.sample(
        "y" if torch.is_tensor(t) else f"y_{t}", dist.Normal(state.float(), 1), obs=torch.ones(())
    )


def latent(t, state, before):
    pyro.sample(f"noise_{t}", dist.Normal(0.0, 1.0))


def second_state(t, state, before):
    pyro.sample(f"z_{t}", dist.Bernoulli(0.5), infer=ENUMERATE)


def second_order(t, state, before):
    if len(before) > 2:
        pyro.factor(f"f_{t}", 1.0 * (state == before[-3]))


def counting(t, state, before):
    pyro.factor(f"f_{t}", len(before) * state.float())


@pytest.mark.parametrize(
    ("body", "site"),
    [
        (unnamed, "y"),
        (latent, "noise_"),
        (second_state, "x_"),
        (second_order, "x_"),
        (counting, "f_"),
    ],
)
def test_steps_that_cannot_be_taken_at_once_are_refused_by_name(body, site):
    def program():
        states = []
        for t in all_steps(8):
            states.append(pyro.sample(f"x_{t}", dist.Categorical(torch.ones(2)), infer=ENUMERATE))
            body(t, states[-1], states)

    with pytest.raises(UnsupportedProgramError, match=f"'{site}"):
        ChainDP().posterior(program).log_likelihood()


def test_a_step_that_is_fixed_by_its_name_is_refused():
    fixed = poutine.condition(chain, {"x_2": torch.zeros(SERIES).long()})
    with pytest.raises(UnsupportedProgramError, match="'x_2'"):
        ChainDP().posterior(fixed, all_steps, *tables())
