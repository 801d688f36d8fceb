"""The handler on plain second-order chain programs, with nothing of vision in them."""

import itertools
import pickle
from functools import partial

import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import Trace_ELBO, TraceEnum_ELBO, config_enumerate, infer_discrete
from pyro.ops.indexing import Vindex
from torch.testing import assert_close

from pgmm.inference import ChainDP, UnsupportedProgramError

backends = pytest.mark.parametrize("backend", ["kernel", "torch"])
ENUMERATED = {"enumerate": "parallel"}


def make_tables(sizes, rows=3, seed=0):
    """Logits for a switch and each step given it and the last two, and some data."""
    generator = torch.Generator().manual_seed(seed)
    draw = partial(torch.randn, generator=generator, dtype=torch.float64)
    padded = [1, 1, *sizes]
    logits = [draw(2, *padded[t : t + 3]).requires_grad_() for t in range(len(sizes))]
    return draw(2).requires_grad_(), logits, draw(len(sizes), rows)


@config_enumerate
def chain(switch_logits, logits, data, subsample=None):
    with pyro.plate("rows", data.shape[1], subsample=subsample) as rows:
        switch = pyro.sample("switch", dist.Categorical(logits=switch_logits))
        before = last = torch.tensor(0)
        for t in pyro.markov(range(len(logits)), history=2):
            step = dist.Categorical(logits=Vindex(logits[t])[switch, before, last, :])
            before, last = last, pyro.sample(f"x{t}", step)
            pyro.sample(f"y{t}", dist.Normal(last.double() - before, 1.0), obs=data[t, rows])


def listed(switch_logits, logits, data):
    """Every joint value, and its log probability for each row."""
    paths = [*itertools.product(range(2), *(range(table.shape[-1]) for table in logits))]
    weights = []
    for switch, *states in paths:
        total, x = switch_logits.log_softmax(0)[switch].expand(data.shape[1]), [0, 0, *states]
        for t, table in enumerate(logits):
            total = total + table.log_softmax(-1)[switch, x[t], x[t + 1], x[t + 2]]
            total = total - (data[t] - x[t + 2] + x[t + 1]) ** 2 / 2 - 0.9189385332046727
        weights.append(total)
    return torch.tensor(paths), torch.stack(weights)


def no_guide(*args, **kwargs):
    pass


def log_joint(program, *args, **kwargs):
    return -Trace_ELBO().differentiable_loss(program, no_guide, *args, **kwargs)


@backends
@given(sizes=st.lists(st.integers(1, 3), max_size=5), seed=st.integers(0, 99))
def test_any_chain_equals_brute_force(backend, sizes, seed):
    tables = make_tables(sizes, seed=seed)
    paths, weights = listed(*tables)
    posterior = ChainDP(backend=backend).posterior(chain, *tables)
    value, leaves = posterior.log_likelihood(), [tables[0], *tables[1]]
    assert_close(value, weights.logsumexp(0))
    assert_close(
        torch.autograd.grad(value.sum(), leaves, retain_graph=True),
        torch.autograd.grad(weights.logsumexp(0).sum(), leaves),
    )
    marginals, best = posterior.marginals(), posterior.best()
    for column, site in enumerate(["switch", *(f"x{t}" for t in range(len(sizes)))]):
        indicator = torch.nn.functional.one_hot(paths[:, column]).double()
        assert_close(marginals[site], weights.softmax(0).T @ indicator)
        assert torch.equal(best[site], paths[weights.argmax(0), column])


@backends
def test_equals_stock_pyro_on_a_chain_longer_than_torch_has_dimensions(backend):
    tables, dp = make_tables([3] * 70), ChainDP(backend=backend)
    stock = -TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(chain, no_guide, *tables)
    assert_close(log_joint(dp(chain), *tables), stock)
    trace = poutine.trace(infer_discrete(chain, -2, temperature=0)).get_trace(*tables)
    for site, value in dp.posterior(chain, *tables).best().items():
        assert torch.equal(value, trace.nodes[site]["value"])


def test_candidates_in_the_infer_dictionary_restrict_the_sum():
    tables = make_tables([3, 3, 3])
    candidates = torch.tensor([[0, 1], [2, 0], [1, 2]])
    program = poutine.infer_config(
        chain, lambda site: {"candidates": candidates} if site["name"] == "x1" else {}
    )
    paths, weights = listed(*tables)
    allowed = (paths[:, 2, None, None] == candidates).any(-1)
    weights = weights.masked_fill(~allowed, -torch.inf)
    posterior = ChainDP().posterior(program, *tables)
    assert_close(posterior.log_likelihood(), weights.logsumexp(0))
    assert torch.equal(posterior.best()["x1"], paths[weights.argmax(0), 2])


def test_scale_mask_subsample_and_condition_are_honoured():
    tables, dp = make_tables([2, 3, 2]), ChainDP()
    paths, weights = listed(*tables)
    each = weights.logsumexp(0)
    for program in (poutine.scale(dp(chain), 2.5), dp(poutine.scale(chain, 2.5))):
        assert_close(log_joint(program, *tables), 2.5 * each.sum())
    masked = poutine.mask(dp(chain), torch.tensor([True, False, True]))
    assert_close(log_joint(masked, *tables), each[0] + each[2])
    assert_close(log_joint(dp(chain), *tables, torch.tensor([2, 0])), 1.5 * (each[0] + each[2]))
    data = {"x1": torch.tensor(2)}
    for program in (poutine.condition(dp(chain), data), dp(poutine.condition(chain, data))):
        assert_close(log_joint(program, *tables), weights[paths[:, 2] == 2].logsumexp(0).sum())


def test_the_wrapped_program_can_be_sent_to_a_worker():
    tables = make_tables([2, 2])
    assert_close(
        log_joint(pickle.loads(pickle.dumps(ChainDP()(two_coins)))),
        torch.tensor(0.75).log().double(),
    )
    assert "x0" not in poutine.trace(ChainDP()(chain)).get_trace(*tables).nodes


def coins(count, ending):
    values = [
        pyro.sample(f"x{t}", dist.Bernoulli(0.5), infer=dict(ENUMERATED))
        for t in pyro.markov(range(count), history=2)
    ]
    ending(values)


def two_coins():
    coins(2, lambda x: pyro.factor("either", (x[0] + x[1]).clamp(max=1).log()))


def scaled_alone(x):
    with poutine.scale(scale=2.0):
        pyro.factor("f", x[0])


def in_another_plate(x):
    with pyro.plate("other", 2):
        pyro.factor("f", x[0])


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda x: pyro.factor("f", x[0] * x[3]), "span more than a triplet"),
        (lambda x: pyro.factor("f", x[0] * x[4]), "span more than a triplet"),
        (lambda x: pyro.sample("z", dist.Normal(x[4], 1.0)), "latent site"),
        (lambda x: pyro.factor("f", torch.tensor(x[4].tolist())), "cannot be followed"),
        (scaled_alone, "scaled unlike"),
        (in_another_plate, "one plate"),
    ],
)
def test_what_cannot_be_summed_exactly_is_refused(ending, cause):
    with pytest.raises(UnsupportedProgramError, match=cause):
        ChainDP()(coins)(5, ending)


def test_a_masked_enumerated_site_and_an_outer_intervention_are_refused():
    tables = make_tables([2, 2])
    with pytest.raises(UnsupportedProgramError, match="without a mask"):
        ChainDP()(poutine.mask(chain, torch.tensor([True, False, True])))(*tables)
    with pytest.raises(UnsupportedProgramError, match="inside the handler"):
        poutine.do(ChainDP()(chain), {"x0": torch.tensor(1)})(*tables)
