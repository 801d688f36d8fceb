"""What an inference method is given, and what it gives back."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import constraints

from pgmm._runtime.errors import InputError
from pgmm._runtime.locks import exclusive_methods
from pgmm._runtime.seeds import seeded
from pgmm.inference.handlers.chain.handler import Marginalised
from pgmm.inference.handlers.collapse.handler import Collapsed
from pgmm.inference.handlers.drawing import drawing
from pgmm.inference.handlers.elimination.recording import outermost, plates_of
from pgmm.inference.programs.choice import Choice, choose, initial_value, named_choice
from pgmm.inference.programs.preparation import Param, Prepared, without_step
from pgmm.models.families.base import Family, Parameters, is_within
from pgmm.models.families.priors import innermost

SINGULAR: type[Exception] = torch.linalg.LinAlgError  # type: ignore[attr-defined]

Extrapolation = Callable[[str, Tensor, Tensor, float], Tensor]
"""From a site's name, value, earlier value and a share, to the value moved on by that share."""


Posterior = TypeVar("Posterior")


class EStep(NamedTuple, Generic[Posterior]):
    """The outcome of an E-step.

    Attributes:
        objective: the log joint, with the discrete sites summed out.
        statistics: what the updates need, such as each family's expected sufficient statistics.
        posterior: that of the discrete sites, where the problem keeps it.
    """

    objective: float
    statistics: Any
    posterior: Posterior


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of an inference method, from which another can start.

    Attributes:
        method: the method's name.
        parameters: a value for every continuous site: a mode, or the first chain's mean.
        objectives: the log joint at each step, or the ELBO; for NUTS, the first chain's.
        converged: whether the method's own test was met.
        draws: ``(chains, draws, *shape)`` posterior samples of the sites that were not held.
        sample_stats: ``(chains, draws)`` statistics of the sampler, under ArviZ's names.
        m_steps: how EM or Gibbs moved each site: ``"exact"``, ``"registered"``, or
            ``"gradient"`` with the reason. Any method adds the handler that ``Problem`` chose.
    """

    method: str
    parameters: Parameters = field(repr=False)
    objectives: list[float] = field(repr=False)
    converged: bool
    draws: Parameters = field(default_factory=dict, repr=False)
    sample_stats: Parameters = field(default_factory=dict, repr=False)
    m_steps: dict[str, str] = field(default_factory=dict, repr=False)


@exclusive_methods
class Problem:
    """A Pyro program with its arguments: ``Problem(program, data)``.

    It finds a way to sum out the discrete sites, unless a handler is around the program. The
    estimators' ``problem`` methods give problems that declare their ``families``, so that nothing
    has to be found out.
    """

    families: Sequence[Family] = ()
    units: float = 1  # the photos or observations that a tolerance is counted by
    max_steps, tolerance, guide_steps = 1000, 1e-4, 600
    fitted = False  # whether ``start`` is a fit, so that none need be drawn
    caveat: str | None = None  # what makes a posterior only approximate
    no_mode: str | None = None  # why it has only a posterior
    extrapolate: Extrapolation | None = None  # gives EM momentum

    def __init__(self, program: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.program, self.args, self.kwargs = program, args, kwargs

    def model(self) -> None:
        """Run the program on its arguments, with its discrete sites summed out."""
        prepared, choice = self.survey
        (choice.handler(prepared) if choice.handler else prepared)(*self.args, **self.kwargs)

    @cached_property
    def survey(self) -> tuple[Prepared, Choice]:
        """The program as the handlers take it, and the one that was chosen."""
        program, handler = self.program, None
        if isinstance(program, Marginalised | Collapsed):
            handler = program.settings if isinstance(program, Marginalised) else program.handler
            program = program.program
        prepared = Prepared(program, pyro.get_param_store().get_state())
        run = partial(prepared, *self.args, **self.kwargs)
        with isolated(0), drawing(False):
            choice = named_choice(run, handler) if handler else choose(run)
        prepared.stored = None
        return prepared, choice

    @property
    def _is_own_program(self) -> bool:
        """Whether it is a user's program, and not an estimator's model."""
        return type(self).model is Problem.model

    def params(self) -> list[Param]:
        """Those of a program of your own."""
        return [*self.survey[0].params.values()] if self._is_own_program else []

    def summed(self) -> dict[str, str]:
        """Which handler was chosen, by the name of each discrete site, without a loop's number."""
        if not self._is_own_program:
            return {}
        choice = self.survey[1]
        name = type(choice.handler).__name__.replace("Elimination", "variable elimination")
        return dict.fromkeys(map(without_step, choice.sites), f"summed out by {name}")

    @cached_property
    def start(self) -> Parameters:
        """Where a method begins unless it is told otherwise."""
        sites = self._prototype.iter_stochastic_nodes()
        return {name: site["value"].detach() for name, site in sites if not site_is_subsample(site)}

    def e_step(self, parameters: Parameters) -> EStep[Any]:
        """The log joint, and the statistics of its ``families``."""
        raise InputError("this problem declares no families; EM().run(problem) finds its steps")

    def own_updates(self, options: Any) -> Sequence[Any]:
        """Updates that take the place of the usual ones for their sites, and come after those."""
        return ()

    def refresh(self, parameters: Parameters) -> None:
        """Bring up to date whatever :meth:`model` holds fixed between calls."""

    def batch_plate(self) -> tuple[str, int]:
        """The name and size of the plate that minibatches are taken from."""
        plates = [site for site in self._prototype.nodes.values() if site_is_subsample(site)]
        if len(plates) > 1 and (outer := self.outer_plate()):
            plates = [site for site in plates if site["name"] == outer]
        if len(plates) != 1:
            raise InputError(f"minibatches need a program with one plate, not {len(plates)}")
        return plates[0]["name"], plates[0]["fn"].size

    def outer_plate(self) -> str | None:
        """The outermost plate that holds all the observations which lie in any."""
        seen = (site for site in self._prototype.nodes.values() if site.get("is_observed"))
        plate = outermost([plates for site in seen if (plates := plates_of(site))])
        return plate and str(plate.name)

    def for_run(self) -> Self:
        """A problem that one run may change, as a declared E-step does when it starts warm."""
        return copy.copy(self) if self.families else self

    def for_posterior(self, parameters: Parameters) -> Self:
        """The problem for many evaluations near ``parameters``."""
        return copy.copy(self)

    @property
    def chain_draws(self) -> int:
        """The samples that a chain of NUTS keeps unless it is told otherwise."""
        return 250

    @property
    def sweeps(self) -> int:
        """Those of a chain of Gibbs, unless it is told otherwise."""
        return 1000

    def small_groups(self) -> list[str]:
        """The groups that NUTS samples unless it is told otherwise."""
        return self.uncertain()

    def uncertain(self) -> list[str]:
        """The sites that get a posterior by default: all but a module's weights."""
        weights = {each.site for each in self.params() if each.weight is not None}
        return [site for site in self.start if site not in weights] or [*self.start]

    def own_sites(self) -> list[str]:
        """The continuous sites that belong to no family."""
        return [s for s in self.start if not any(is_within(s, f.name) for f in self.families)]

    def is_constant(self, site: str) -> bool:
        """Whether it holds the probability of a single outcome."""
        value = self.start[site]
        return bool(self.families and value.shape[-1:] == (1,) and (value == 1).all())

    def supports(self, parameters: Parameters) -> dict[str, Any]:
        """The values that each site can take."""
        with isolated(0), torch.no_grad():
            nodes: Any = poutine.trace(poutine.condition(self.model, parameters)).get_trace().nodes
        return {site: nodes[site]["fn"].support for site in parameters}

    def outside_support(self, parameters: Parameters) -> list[str]:
        """The sites that cannot take these values."""

        def fits(value: Tensor, support: Any) -> bool:
            if innermost(support) is constraints.simplex:  # as closely as single precision can
                return bool((value >= 0).all() and ((value.sum(-1) - 1).abs() < 1e-3).all())
            return bool(support.check(value).all())

        return [k for k, own in self.supports(parameters).items() if not fits(parameters[k], own)]

    def sites(self, groups: Sequence[str]) -> list[str]:
        """The sites that these names stand for."""
        for name in groups:
            if not any(is_within(site, name) for site in self.start):
                raise InputError(f"there is no parameter {name!r}; choose from {[*self.start]}")
        return [site for site in self.start if any(is_within(site, name) for name in groups)]

    def log_joint(self, parameters: Parameters) -> Tensor:
        """The program's own objective, with gradients."""
        with poutine.block():
            trace = poutine.trace(poutine.condition(self.model, parameters)).get_trace()
        return trace.log_prob_sum()  # type: ignore[return-value]

    @cached_property
    def _prototype(self) -> Any:
        with isolated(0):
            initialised = InitMessenger(median_or_refusal)(self.model)
            trace = poutine.trace(initialised).get_trace()
        return trace


def median_or_refusal(site: Any) -> Any:
    """A start for a site, which must be continuous."""
    if site["fn"].support.is_discrete:
        raise InputError(f"the site {site['name']!r} is discrete, and is not summed out")
    return initial_value(site)


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """For guides and programs that make their own tensors in torch's default precision."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(usual)


@contextmanager
def validation(enabled: bool) -> Iterator[None]:
    """``pyro.validation_enabled``, which alone would leave torch's setting at Pyro's."""
    torch_setting = torch.distributions.Distribution._validate_args
    try:
        with pyro.validation_enabled(enabled):
            yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(torch_setting)


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Leave the caller's param store, handlers and random state as they are."""
    with seeded(seed), pyro.get_param_store().scope(), poutine.block(), validation(False):
        yield
