"""A user's classes get the handlers' fast paths by offering them, and lose them by changing."""

import runpy
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace

import pyro
import pyro.distributions as dist
import pytest
import torch
from paths import ROOT
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from synthetic import random_grammar, random_scenes
from tiny_dyads import TREE, tiny
from torch.testing import assert_close

from pgmm.inference import ChainDP, Collapse, UnsupportedProgramError
from pgmm.inference.handlers.collapse import by_pair
from pgmm.models import (
    Aspects,
    ConditionalGeometry,
    Dyads,
    GaussianAppearance,
    Hierarchy,
    Lookup,
    OneSided,
    TripletVectorGeometry,
    protocol,
    score_scenes,
)
from pgmm.models.lazy import LazyDistribution
from pgmm.models.protocol import START, STOP

ENUMERATED = {"enumerate": "parallel"}


def stock(program):
    return -TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(program, lambda: None)


def handled(handler, program):
    return poutine.trace(handler(program)).get_trace().log_prob_sum()


@cache
def line():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples/own_fast_path.py")))


@pytest.mark.parametrize("backend", ["kernel", "torch"])
def test_a_users_chain_and_formulas_run_by_node_and_equal_stock_pyro(backend):
    spread, dp = torch.tensor(0.3).double().requires_grad_(), ChainDP(backend=backend)
    program = partial(line().program, line().points, spread)
    lattice = dp.posterior(program).lattice
    assert lattice.unary.shape == (3, 4, 8)  # by step there would be 33 states
    assert (lattice.tables is None) == (backend == "kernel")
    ours, expected = handled(dp, program), stock(program)
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(value, spread) for value in (ours, expected)))


@pytest.mark.parametrize(
    "moves",
    [
        [[START, START, 0], [START, 0, 1], [0, 2, 3], [2, 3, STOP]],  # nothing leads to (0, 2)
        [[START, START, 1], [START, 0, 1], [0, 1, STOP]],  # nothing starts at 0
        [[START, START, 0], [START, 0, STOP], [START, 0, 1], [0, 1, STOP]],  # one node
        [[START, START, 2], [START, 2, 1], [2, 1, STOP]],  # backwards
    ],
)
def test_moves_that_are_no_chain_are_refused(moves, monkeypatch):
    monkeypatch.setitem(line().program.__globals__, "MOVES", torch.tensor(moves))
    with pytest.raises(UnsupportedProgramError, match="moves must"):
        ChainDP().posterior(line().program, line().points, line().spread)


def test_the_fast_path_follows_the_states_values_not_their_identity():
    class Altered(poutine.messenger.Messenger):
        def __init__(self, change):
            super().__init__()
            self.change = change

        def _pyro_sample(self, msg):
            if msg["name"] == "bend_2":
                msg["fn"].states = tuple(map(self.change, msg["fn"].states))

    spread = torch.tensor(0.3).double().requires_grad_()
    program = partial(line().program, line().points[:, :4], spread)
    for change, states in (torch.clone, 4), (lambda state: state // 2, 17):
        altered = Altered(change)(program)
        assert ChainDP().posterior(altered).lattice.unary.shape[2] == states
        assert_close(handled(ChainDP(), altered), stock(altered))


@dataclass(frozen=True, kw_only=True)
class Renamed(ConditionalGeometry):
    label: str = "mine"


@dataclass(frozen=True, kw_only=True)
class Squashed(ConditionalGeometry):
    def measure_triplet(self, *arguments):
        y = super().measure_triplet(*arguments)
        return torch.cat([y[..., :1], y[..., 1:2].tanh(), y[..., 2:]], -1)


@dataclass(frozen=True, kw_only=True)
class Halved(TripletVectorGeometry):
    def vector(self, position, angle):
        return super().vector(position, [each / 2 for each in angle])


@dataclass(frozen=True, kw_only=True)
class Tied(ConditionalGeometry):
    """Its Q has entries where the built-in one has zeros."""

    def terms(self, chains):
        opening, bearing, triplet = super().terms(chains)
        return [opening, bearing, triplet._replace(columns=(1, 2, 3, 6, 7))]


@pytest.mark.parametrize(
    ("geometry", "compiled"),
    [
        (Renamed(), True),
        pytest.param(Tied(), True, marks=pytest.mark.slow),
        (Squashed(), False),
        (Halved(variance_floor=0.5), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_subclassed_geometry_keeps_the_formulas_unless_it_measures_otherwise(geometry, compiled):
    grammar, parameters = random_grammar([4], geometry)
    parameters["triplet.mean"].requires_grad_()
    scenes = random_scenes(grammar, [5])
    program = partial(poutine.condition(score_scenes, parameters), grammar, scenes)
    assert (ChainDP().posterior(program).lattice.fused is not None) == compiled
    assert_close(handled(ChainDP(), program), stock(program))


def test_a_subclassed_gaussian_appearance_is_scored_by_its_own_density():
    class Tempered(GaussianAppearance):
        def log_density(self, values, mean, root):
            return super().log_density(values, mean, root) / 2

    grammar, parameters = random_grammar([4], ConditionalGeometry(), appearance=Tempered())
    scenes = random_scenes(grammar, [5])
    program = partial(poutine.condition(score_scenes, parameters), grammar, scenes)
    with torch.no_grad():
        ours = handled(ChainDP(), program)
    parameters["appearance.mean"].requires_grad_()
    assert_close(ours, stock(program))


class Table(dist.TorchDistribution):
    """Nothing of pgmm's, apart from its offer."""

    has_enumerate_support = True

    def __init__(self, probs, given):
        self.probs, self.given = probs, given
        super().__init__(given.shape, validate_args=False)

    def expand(self, batch_shape):
        return self

    def enumerate_support(self, expand=True):
        return torch.arange(self.probs.shape[1])[:, None]

    def log_prob(self, value):
        return self.probs[self.given, value].log()

    def structure(self, value):
        return protocol.TableSite(self.probs, self.given, value)


class Plain(Lookup):
    pass


class Squared(Lookup):
    def log_prob(self, value):
        return 2 * super().log_prob(value)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("index", [lambda x: x, torch.clone])
@pytest.mark.parametrize(("kind", "power"), [(Table, 1), (Plain, 1), (Squared, 2)])
def test_tables_go_to_the_kernel_unless_a_subclass_changes_them(
    kind, power, index, diagonal, monkeypatch
):
    counts, _, parameters = tiny(Aspects(3), shape=(4, 4))
    counts = torch.tensor(counts).double() * (torch.eye(4) if diagonal else 1)
    dyads, calls, total = Dyads.of(counts.numpy()), [], by_pair.tempered_total
    monkeypatch.setattr(by_pair, "tempered_total", lambda *a: calls.append(1) or total(*a))
    left, right = parameters["aspect_given_x"], parameters["y_given_aspect"]

    def program(dyads):
        with dyads.plate() as (x, y):
            aspect = pyro.sample("aspect", kind(left, index(x)), infer=ENUMERATED)
            pyro.sample("y", kind(right, aspect), obs=index(y))

    expected = (counts * (left**power @ right**power).log()).sum()
    assert_close(Collapse().posterior(program, dyads).log_likelihood, expected)
    assert len(calls) == (power == 1 and not diagonal)


def test_an_index_worked_out_from_the_class_is_not_taken_for_the_class():
    counts, dyads, parameters = tiny(Aspects(4))
    left, right = parameters["aspect_given_x"], parameters["y_given_aspect"]

    def program(dyads):
        with dyads.plate() as (x, y):
            aspect = pyro.sample("aspect", Lookup(left, x), infer=ENUMERATED)
            pyro.sample("y", Lookup(right, aspect // 2), obs=y)

    expected = (torch.tensor(counts) * (left @ right[[0, 0, 1, 1]]).log()).sum()
    assert_close(Collapse().posterior(program, dyads).log_likelihood, expected)


class Offering(LazyDistribution):
    """It has no ``log_prob``, so only its offer can be used."""

    def __init__(self, offer, batch_shape=()):
        self.offer = offer
        super().__init__(batch_shape, [0])

    def structure(self, value):
        return self.offer


def test_a_users_paths_equal_the_hierarchy():
    _, dyads, parameters = tiny(tree := Hierarchy(TREE))

    def program(dyads):
        with pyro.plate("mine", dyads.shape[0]) as x:
            leaf = pyro.sample("leaf", Lookup(parameters["cluster_probability"]), infer=ENUMERATED)
            tables = tree.levels(parameters), parameters["y_given_node"], tree.nodes
            offer = protocol.PathSite(*tables, dyads, x, leaf)
            pyro.sample("items", Offering(offer, (len(leaf), len(x))), obs=torch.empty(0))

    expected = Collapse().posterior(poutine.condition(tree, parameters), dyads).log_likelihood
    assert_close(Collapse().posterior(program, dyads).log_likelihood, expected)


def test_a_users_coupling_gets_a_bound_that_is_tight_where_the_sides_are_independent():
    class Bilinear(protocol.CoupledSite):
        def __init__(self, weights, classes):  # rows × classes × columns × classes
            self.weights, self.classes = weights, classes

        def row_logits(self, own, columns):
            return own + torch.einsum("xcyd,yd->xc", self.weights, columns)

        def column_logits(self, own, rows):
            return own + torch.einsum("xcyd,xc->yd", self.weights, rows)

        def expected_log_prob(self, rows, columns):
            return torch.einsum("xcyd,xc,yd", self.weights, rows, columns)

    def program(weights):
        even = dist.Categorical(logits=torch.zeros(3).double())
        with pyro.plate("first", 1):
            row = pyro.sample("row", even, infer=ENUMERATED)
        with pyro.plate("second", 1):
            column = pyro.sample("column", even, infer=ENUMERATED)
        pyro.sample("both", Offering(Bilinear(weights, (row, column))), obs=torch.empty(0))

    def gap(weights):
        exact = (weights.exp().mean()).log()
        return exact - Collapse().posterior(program, weights[None, :, None]).log_likelihood

    apart = (torch.randn(3, 1) + torch.randn(3)).double()
    assert abs(gap(apart)) < 1e-9 and 0.01 < gap(apart + 3 * torch.eye(3)) < torch.tensor(3).log()


def test_a_subclass_may_score_its_rows_by_a_plain_factor():
    class Mine(OneSided):
        def __call__(self, dyads):
            parameters = self.sample_parameters(dyads.shape)
            table = dyads.times(parameters["y_given_cluster"].log().T)
            with pyro.plate("rows", dyads.shape[0]) as x:
                shares = Lookup(parameters["cluster_probability"])
                cluster = pyro.sample("cluster", shares, infer={"enumerate": "parallel"})
                pyro.factor("items", table[x, cluster])

    _, dyads, parameters = tiny(OneSided(2))
    programs = (partial(poutine.condition(kind(2), parameters), dyads) for kind in (Mine, OneSided))
    assert_close(*(handled(Collapse(), program) for program in programs))
