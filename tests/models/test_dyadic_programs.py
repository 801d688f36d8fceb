"""The dyadic programs under ``Collapse``, against brute force and stock Pyro."""

import math
import pickle
from itertools import product

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoDelta
from pyro.infer.inspect import get_model_relations
from scipy.special import logsumexp
from scipy.stats import poisson
from tiny_dyads import PROGRAMS, SHARE, TREE, every_program, seeds, tiny, with_gradient

from pgmm.inference import Collapse, UnsupportedProgramError
from pgmm.inference.handlers.collapse import by_pair
from pgmm.models import (
    Aspects,
    DyadFactor,
    Dyads,
    Hierarchy,
    Lookup,
    OneSided,
    RowMultinomial,
    SymmetricAspects,
    TwoSided,
    XFactor,
    YFactor,
    to_asymmetric,
    to_symmetric,
)


def collapsed(program, parameters, dyads, beta=1.0):
    return Collapse(beta).posterior(poutine.condition(program, parameters), dyads).log_likelihood


def of_aspects(counts, prior, items, beta=1.0, extra=lambda x, y, a: 0):
    """Every observation in turn. Torch only supplies the gradient."""
    return sum(
        sum(
            (prior[x, a] * items[a, y] * math.exp(extra(x, y, a))) ** beta
            for a in range(len(items))
        ).log()
        / beta
        for (x, y), count in np.ndenumerate(counts)
        for _ in range(count)
    )


def of_hierarchy(counts, parameters, beta=1.0, level_beta=1.0):
    paths = [(4, 3, 0), (4, 3, 1), (4, 2)]
    of_depth = [(1 / level_beta - 1) * math.log(len(path)) for path in paths]
    total = 0
    for x, row in enumerate(counts):
        levels = [*parameters["level_probability.3"][x], *parameters["level_probability.2"][x]]
        leaves = [
            parameters["cluster_probability"][c].log()
            - row.sum() * of_depth[c]
            + of_aspects(
                row[None], levels[c][None], parameters["y_given_node"][[*path]], level_beta
            )
            for c, path in enumerate(paths)
        ]
        total = total + (beta * torch.stack(leaves)).logsumexp(0) / beta
    return total


def assert_same_with_gradient(found, expected, parameters):
    values = [*parameters.values()]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, values) for each in (found, expected)))


@given(seeds, st.sampled_from([1, 2, 16, 19]), st.sampled_from([1.0, 0.7]))
def test_the_aspect_likelihood_and_gradient_equal_brute_force(seed, classes, beta):
    counts, dyads, parameters = tiny(Aspects(classes), seed, most=2)
    expected = of_aspects(counts, *with_gradient(parameters).values(), beta)
    assert_same_with_gradient(
        collapsed(Aspects(classes), parameters, dyads, beta), expected, parameters
    )


@given(seeds)
def test_the_two_forms_of_the_aspect_model_agree(seed):
    counts, dyads, symmetric = tiny(SymmetricAspects(3), seed)
    joint = np.einsum("a,ax,ay->xy", *symmetric.values())
    found = collapsed(SymmetricAspects(3), symmetric, dyads)
    assert found == pytest.approx((counts * np.log(joint)).sum())
    asymmetric, x_probability = to_asymmetric(symmetric)
    of_x = dyads.row_totals @ x_probability.log()
    torch.testing.assert_close(collapsed(Aspects(3), asymmetric, dyads) + of_x, found)
    torch.testing.assert_close(to_symmetric(asymmetric, x_probability), symmetric)


@given(seeds)
def test_the_one_sided_likelihood_is_the_sum_over_all_partitions(seed):
    counts, dyads, parameters = tiny(OneSided(2), seed)
    prior, items = (value.log().numpy() for value in parameters.values())
    each = [prior[[*c]].sum() + (counts * items[[*c]]).sum() for c in product(range(2), repeat=3)]
    assert collapsed(OneSided(2), parameters, dyads) == pytest.approx(logsumexp(each))


@given(seeds, st.sampled_from([(1.0, 1.0), (0.3, 0.6)]))
def test_the_hierarchys_likelihood_and_gradient_equal_brute_force(seed, betas):
    counts, dyads, parameters = tiny(Hierarchy(TREE), seed)
    expected = of_hierarchy(counts, with_gradient(parameters), *betas)
    found = collapsed(Hierarchy(TREE), parameters, dyads, {"cluster": betas[0], "items": betas[1]})
    assert_same_with_gradient(found, expected, parameters)


@given(seeds)
def test_the_two_sided_bound_is_the_mean_field_one_and_lies_below_brute_force(seed):
    program = TwoSided(2, 2, SHARE)
    counts, dyads, parameters = tiny(program, seed)
    posterior = Collapse().posterior(poutine.condition(program, parameters), dyads)
    of_x, of_y, association = (value.numpy() for value in parameters.values())
    rows, columns = (each.numpy() for each in posterior.memberships.values())
    joints, weights = [], []
    for c, d in product(product(range(2), repeat=3), product(range(2), repeat=4)):
        rate = np.outer(counts.sum(1), SHARE) * association[np.ix_(c, d)]
        joints.append(np.log([*of_x[[*c]], *of_y[[*d]]]).sum() + poisson.logpmf(counts, rate).sum())
        weights.append(rows[range(3), c].prod() * columns[range(4), d].prod())
    bound = sum(w * (joint - np.log(w)) for w, joint in zip(weights, joints, strict=True) if w)
    assert posterior.log_likelihood == pytest.approx(bound)
    assert bound <= logsumexp(joints) + 1e-9
    fixed = parameters | {"cluster": torch.tensor(c), "y_cluster": torch.tensor(d)}
    trace = poutine.trace(poutine.condition(program, fixed)).get_trace(dyads)
    assert trace.log_prob_sum(lambda name, _: name not in parameters) == pytest.approx(joints[-1])


@pytest.mark.parametrize("program", PROGRAMS[:4], ids=lambda p: type(p).__name__)
def test_stock_enumeration_gives_the_same_joint_and_gradient(program):
    _, dyads, parameters = tiny(program, most=1 if isinstance(program, Aspects) else 5)
    model = poutine.condition(program, with_gradient(parameters))
    stock = TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(model, lambda _: None, dyads)
    ours = poutine.trace(Collapse()(model)).get_trace(dyads).log_prob_sum()
    assert_same_with_gradient(ours, -stock, parameters)


def test_the_priors_are_the_dirichlets_that_the_docs_state():
    _, dyads, parameters = tiny(OneSided(2, smoothing=0.3))
    trace = poutine.trace(poutine.condition(OneSided(2, 0.3), parameters)).get_trace(dyads)
    expected = dist.Dirichlet(torch.full((4,), 1.3).double()).log_prob(
        parameters["y_given_cluster"]
    )
    assert trace.log_prob_sum(lambda name, _: name == "y_given_cluster") == pytest.approx(
        expected.sum()
    )


def test_the_levels_prior_is_a_dirichlet_that_favours_the_leaf():
    program = Hierarchy(TREE, x_smoothing=0.3, leaf_smoothing=2)
    _, dyads, parameters = tiny(program)
    trace = poutine.trace(poutine.condition(program, parameters)).get_trace(dyads)
    prior = dist.Dirichlet(torch.tensor([1.3, 1.3, 3.3], dtype=torch.float64))
    expected = prior.log_prob(parameters["level_probability.3"]).sum()
    assert trace.log_prob_sum(lambda name, _: name.endswith(".3")) == pytest.approx(expected)


def test_tempering_the_levels_favours_no_depth():
    _, dyads, _ = tiny(Hierarchy(TREE))
    shapes = Hierarchy(TREE).sample_parameters(dyads.shape)
    even = {name: torch.full_like(value, 1 / value.shape[-1]) for name, value in shapes.items()}
    posterior = Collapse({"items": 0.5}).posterior(poutine.condition(Hierarchy(TREE), even), dyads)
    np.testing.assert_allclose(posterior.memberships["cluster"], 1 / 3)


@every_program
def test_vectorised_particles_are_refused(program):
    with pytest.raises(UnsupportedProgramError, match="vectorize"), pyro.plate("particles", 3):
        Collapse()(program)(Dyads.of(np.ones((3, 4))))


def test_constrained_aspects_and_a_flat_hierarchy_are_the_one_sided_model():
    _, dyads, parameters = tiny(OneSided(3))
    prior, items = parameters.values()
    each = []
    for clusters in map(list, product(range(3), repeat=3)):
        constrained = {"aspect_given_x": torch.eye(3).double()[clusters], "y_given_aspect": items}
        each.append(prior[clusters].log().sum() + collapsed(Aspects(3), constrained, dyads))
    expected = collapsed(OneSided(3), parameters, dyads)
    torch.testing.assert_close(torch.stack(each).logsumexp(0), expected)
    flat = {"cluster_probability": prior, "y_given_node": items}
    torch.testing.assert_close(collapsed(Hierarchy((-1, -1, -1)), flat, dyads), expected)


@pytest.mark.parametrize("strength", [1.0, -math.inf, 900.0])
@pytest.mark.parametrize("joint", [False, True])
def test_factors_on_aspects_equal_brute_force_in_tables_and_in_chunks(monkeypatch, strength, joint):
    monkeypatch.setattr(by_pair, "CHUNK", 12)
    zero = torch.zeros((), dtype=torch.float64)
    factors = {
        "row": XFactor(lambda x, a: torch.where(x.isin([1]) & (a == 0), strength, zero)),
        "column": YFactor(lambda y, a: y.map({2: 0.5, 99: 7}) * a),
    }
    if joint:
        factors["both"] = DyadFactor(lambda x, y, a: 1.0 * (x.index + y.index == a))
    counts, dyads, parameters = tiny(Aspects(3), 1)
    prior, items = with_gradient(parameters).values()
    x, y, a = torch.meshgrid(*map(torch.arange, (3, 4, 3)), indexing="ij")
    extra = (
        torch.where((x == 1) & (a == 0), strength, zero) + (y == 2) * a / 2 + joint * (x + y == a)
    )
    logits = prior.log()[:, None] + items.log().T + extra
    expected = (torch.tensor(counts) * (0.8 * logits).logsumexp(-1)).sum() / 0.8
    found = collapsed(Aspects(3, factors=factors), parameters, dyads, 0.8)
    assert_same_with_gradient(found, expected, parameters)


def own_program(dyads, prior, items, extra=None, subsample_size=None):
    with dyads.plate(subsample_size) as (x, y):
        topic = pyro.sample("topic", Lookup(prior, x), infer={"enumerate": "parallel"})
        pyro.sample("word", Lookup(items, topic), obs=y)
        if extra:
            extra(x, y, topic)


def test_an_own_program_with_a_plain_factor_and_outer_handlers():
    counts, dyads, parameters = tiny(Aspects(3))
    prior, items = parameters.values()

    def log_joint(wrap, **options):
        trace = poutine.trace(wrap(Collapse()(own_program))).get_trace(
            dyads, prior, items, **options
        )
        return trace.log_prob_sum(), trace

    def extra(x, y, topic):
        pyro.factor("mine", 0.3 * topic * y.double())

    expected = of_aspects(counts, prior, items, extra=lambda x, y, a: 0.3 * a * y)
    assert log_joint(lambda p: poutine.scale(p, 2.0), extra=extra)[0] == pytest.approx(2 * expected)
    fixed = {"topic": torch.zeros_like(dyads.x)}
    expected = (torch.tensor(counts) * torch.outer(prior[:, 0], items[0]).log()).sum()
    assert log_joint(lambda p: poutine.condition(p, fixed))[0] == pytest.approx(expected)
    for options in {}, {"extra": lambda x, y, topic: pyro.factor("nothing", 0.0 * topic)}:
        found, trace = log_joint(lambda p: p, subsample_size=4, **options)
        index = trace.nodes["pairs"]["value"]
        each = dyads.count * (prior @ items)[dyads.x, dyads.y].log()
        assert found == pytest.approx(each[index].mean() * len(each))


def scaled(x, y, topic):
    with poutine.scale(scale=2.0):
        pyro.factor("mine", 1.0 * topic)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (scaled, "scaled unlike"),
        (lambda x, y, topic: pyro.sample("z", dist.Normal(1.0 * topic, 1)), "latent site 'z'"),
        (
            lambda *_: pyro.sample("z", dist.Bernoulli(0.5), infer={"enumerate": "parallel"}),
            "alone in one plate",
        ),
    ],
)
def test_what_cannot_be_summed_is_refused(extra, cause):
    _, dyads, parameters = tiny(Aspects(3))
    with pytest.raises(UnsupportedProgramError, match=cause):
        Collapse()(own_program)(dyads, *parameters.values(), extra)


def test_a_table_that_is_too_small_is_refused_rather_than_overrun():
    _, dyads, parameters = tiny(Aspects(3))
    prior, items = parameters.values()
    with pytest.raises(IndexError):
        Collapse()(own_program)(dyads, prior[:1], items)


def test_stock_enumeration_of_both_sides_is_refused():
    program = TwoSided(2, 2, SHARE)
    with pytest.raises(ValueError, match="mean-field"):
        poutine.trace(poutine.enum(program, -2)).get_trace(tiny(program)[1]).log_prob_sum()


@every_program
def test_drawn_tables_follow_the_programs_own_conditional(program):
    parameters = program.sample_parameters((400, 4))
    totals = torch.tensor([10**9] * 2 + [3] * 398)  # long rows draw counts, and short ones items
    trace = poutine.trace(poutine.condition(program.draw, parameters)).get_trace(totals, 4)
    drawn = trace.nodes["_RETURN"]["value"].table().counts.toarray()
    clusters = {
        site: torch.eye(len(parameters[f"{site}_probability"])).double()[trace.nodes[site]["value"]]
        for site in program.cluster_sites
    }
    expected = torch.matmul(*program.mixture(parameters, clusters)).numpy()
    assert drawn.sum() == totals.sum() and trace.log_prob_sum().isfinite()
    np.testing.assert_allclose(drawn[:2] / drawn[:2].sum(1, keepdims=True), expected[:2], atol=0.01)
    np.testing.assert_allclose(
        drawn[2:].sum(0) / drawn[2:].sum(),
        drawn[2:].sum(1) @ expected[2:] / drawn[2:].sum(),
        atol=0.05,
    )


@every_program
def test_svi_and_the_graph_work_and_the_wrapper_can_be_sent(program):
    _, dyads, _ = tiny(program, most=9)
    model, dyads = pickle.loads(pickle.dumps((Collapse()(program), dyads.transposed.transposed)))
    svi = SVI(model, AutoDelta(model), pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    losses = [svi.step(dyads) for _ in range(10)]
    assert losses[-1] < losses[0]
    parents = get_model_relations(program, (dyads,))["sample_sample"]
    observed = next(name for name in ("y", "items", "counts") if name in parents)
    assert {"aspect", "cluster"} & set(parents[observed])


def test_a_changed_program_draws_its_own_story():
    class Sorted(OneSided):
        """The first half of the rows is in the first cluster."""

        def __call__(self, dyads):
            items = self.sample_parameters(dyads.shape)["y_given_cluster"]
            with pyro.plate("rows", dyads.shape[0]) as x:
                halves = Lookup(torch.eye(2).double(), 2 * x // dyads.shape[0])
                cluster = pyro.sample("cluster", halves, infer={"enumerate": "parallel"})
                pyro.sample("items", RowMultinomial(items, dyads, x, cluster), obs=torch.empty(0))

    draw = poutine.condition(Sorted(2).draw, {"y_given_cluster": torch.eye(2).double()})
    assert draw(torch.full((20,), 3), 2).y.tolist() == [0] * 10 + [1] * 10
