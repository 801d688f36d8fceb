"""Choosing how a program's discrete sites are summed out, and checking that it can be."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import init_to_median
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import transform_to
from torch.overrides import TorchFunctionMode

from pgmm.inference.handlers.chain.handler import ChainDP, ChainMessenger
from pgmm.inference.handlers.chain.lattice import Semiring
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.inference.handlers.collapse.recording import Recorder as ClassRecorder
from pgmm.inference.handlers.elimination import refusals, ring
from pgmm.inference.handlers.elimination.handler import Elimination, FactorGraph
from pgmm.inference.handlers.elimination.recording import Recorder, Term, plates_of, weighted
from pgmm.inference.handlers.flat import Flat
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.inference.handlers.scoring import table_of
from pgmm.models.protocol import PAIRS

MOST_BRANCHES = 64  # of a chain: the joint values of the discrete sites outside it
CHECKS, MANY_VALUES = 12, 200  # runs with single values, for a loop that has few of them
MANY_AXES = 8  # of a tensor: more than data and plates have
JITTER = 0.3  # on the unconstrained scale
MISFITS = AssertionError, IndexError, RuntimeError, TypeError, ValueError

Handler = ChainDP | Collapse | Elimination


@dataclass(frozen=True)
class Choice:
    """A handler, or none if no discrete site is left, and the names of those that it sums out."""

    handler: Handler | None = None
    sites: tuple[str, ...] = ()


def initial_value(site: Any) -> Any:
    """A param's own, or else about the median of a continuous site's prior."""
    return site["fn"].initial if isinstance(site["fn"], Flat) else init_to_median(site)


class _Uneven(Messenger):
    """The same values for the continuous sites and the subsamples in each run.

    They are not the priors' medians, at which all classes are alike and would hide a mistake.
    """

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Tensor] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is not None or msg["infer"].get("enumerate"):
            return
        if (name := msg["name"]) not in self.values:
            with torch.random.fork_rng([]):
                torch.manual_seed(len(self.values))
                self.values[name] = msg["fn"]() if site_is_subsample(msg) else self._moved(msg)
        msg["value"] = self.values[name]

    def _moved(self, site: Any) -> Any:
        value = initial_value(site)
        with suppress(NotImplementedError):
            transform = transform_to(site["fn"].support)
            free = transform.inv(value).clamp(-20, 20)
            return transform(free + JITTER * torch.randn_like(free))
        return value


class _Bounded(TorchFunctionMode):
    """Stops a program in which many discrete sites meet, before it has taken all the memory."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = func(*args, **kwargs or {})
        if not isinstance(found, Tensor):
            return found
        if found.dim() > MANY_AXES and found.numel() > ring.MOST_ENTRIES:
            raise refusals.too_wide("its discrete sites", found.numel())
        return found


@torch.no_grad()
def named_choice(program: Callable[[], None], handler: Handler) -> Choice:
    """One run under a handler that the user named, which shows the program's params."""
    with _Uneven():
        handler(program)()
    return Choice(handler)


@torch.no_grad()
def choose(program: Callable[[], None]) -> Choice:
    """The quickest handler that takes the program. Run it inside ``isolated``."""
    uneven = _Uneven()

    def run() -> None:
        torch.manual_seed(0)  # for a program that draws numbers of its own
        with _Bounded():
            program()

    with suppress(*MISFITS), uneven, ChainMessenger(ChainDP()) as chain:
        run()
        if not (own := chain.recording).variables:
            return Choice()
        if own.chain and own.branches <= MOST_BRANCHES:
            chain.posterior()
            return Choice(ChainDP(), (*own.variables,))
    mixture = None
    with suppress(*MISFITS), uneven, ClassRecorder() as classes:
        run()
        latents = classes.latents.values()
        mixture = Choice(Collapse(), tuple(each.name for each in latents))
        offers = any(term.offer for each in latents for term in each.terms)
        if offers or classes.coupled or PAIRS in classes.latents:  # too large to be enumerated
            return mixture
    with uneven:
        graph, nesting = checked_graph(run)
        general = Choice(Elimination(nesting), tuple(each.name for each in graph.variables))
        with suppress(*MISFITS):
            if mixture and _total(mixture, run).isclose(_total(general, run), rtol=1e-5):
                return mixture
    return general


def _total(choice: Choice, run: Callable[[], None]) -> Tensor:
    assert choice.handler
    return torch.as_tensor(poutine.trace(choice.handler(run)).get_trace().log_prob_sum()).double()


def nesting_of(run: Callable[[], None]) -> tuple[int, dict[str, Any]]:
    """The most batch axes that a site has in a plain run, and those sites."""
    nodes: Any = poutine.trace(run).get_trace().nodes
    sites = {k: v for k, v in nodes.items() if v["type"] == "sample" and not site_is_subsample(v)}
    ranks = [0]
    for site in sites.values():
        weights = (torch.as_tensor(site[k]).dim() for k in ("mask", "scale") if site[k] is not None)
        ranks += [len(site["fn"].batch_shape), site["value"].dim() - len(site["fn"].event_shape)]
        ranks += [*weights, *(-plate.dim for plate in plates_of(site))]
    return max(ranks), sites


def checked_graph(run: Callable[[], None]) -> tuple[FactorGraph, int]:
    """The enumerated program, whose tables must agree with plain runs at random discrete values.

    That finds what Pyro would sum wrongly, such as a step that looks beyond its ``history``.
    """
    nesting, sites = nesting_of(run)
    try:
        with Recorder(nesting, every=True) as recorder:
            run()
    except UnsupportedProgramError:
        raise
    except MISFITS as error:
        raise refusals.fails_at_once([*recorder.variables] or ["?"], error) from error
    variables, random = recorder.variables, torch.Generator().manual_seed(0)
    shapes = {name: sites[name]["fn"].batch_shape for name in variables if name in sites}
    if missing := variables.keys() - shapes.keys():
        raise refusals.not_broadcast(min(missing))
    many = sum(shape.numel() for shape in shapes.values()) > MANY_VALUES
    looped, sizes = (
        any(e.recycled for e in variables.values()),
        {n: len(e.values) for n, e in variables.items()},
    )
    picks: dict[str, Tensor] = {}
    for number in range(CHECKS if looped and not many else 1 if many else 2):
        picks = {  # every other run has the next value of each
            name: (picks[name] + 1) % sizes[name]
            if number % 2
            else torch.randint(sizes[name], shape, generator=random)
            for name, shape in shapes.items()
        }
        values = {name: variables[name].values[own] for name, own in picks.items()}
        nodes = poutine.trace(poutine.condition(run, values)).get_trace().nodes
        for term in recorder.terms:
            if not (term.name in nodes and _agrees(term, picks, nodes[term.name])):
                raise refusals.not_broadcast(term.name, looped)
    graph = FactorGraph([*variables.values()], recorder.terms)
    graph.totals(Semiring.SUM)
    return graph, nesting


def _agrees(term: Term, picks: dict[str, Tensor], site: Any) -> bool:
    table = term.table
    for variable in term.scope:
        index = picks[variable.name]
        table = table.take_along_dim(index[(None,) * (table.dim() - index.dim())], variable.dim)
    own = weighted(table_of(site["fn"], site["value"]), site, term.name in picks)
    with suppress(RuntimeError):  # shapes that do not broadcast
        same = torch.isclose(table.double(), own.double(), rtol=1e-3, atol=1e-4, equal_nan=True)
        return bool(same.all()) and same.numel() == own.numel()
    return False
