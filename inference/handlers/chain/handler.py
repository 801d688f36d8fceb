"""The Pyro handler that replaces enumeration on a chain (section VI-A)."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import pyro
import torch
from pyro.distributions.util import scale_and_mask
from pyro.ops.provenance import detach_provenance, get_provenance
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm._runtime.resources import current
from pgmm.inference.handlers.chain import kernel_backend, torch_backend
from pgmm.inference.handlers.chain.by_node import by_node
from pgmm.inference.handlers.chain.by_step import by_step
from pgmm.inference.handlers.chain.candidates import shortlist, states_of
from pgmm.inference.handlers.chain.declaration import declared
from pgmm.inference.handlers.chain.posterior import ChainPosterior, Solver
from pgmm.inference.handlers.chain.recording import (
    UNFOLLOWED,
    WINDOW,
    ChainTerm,
    Recording,
    Variable,
)
from pgmm.inference.handlers.chain.stretch import LATER, refusal
from pgmm.inference.handlers.drawing import is_drawing
from pgmm.inference.handlers.outer_stack import (
    UnsupportedProgramError,
    Within,
    apply_outer_values,
    fixed_sites,
    refusing_inner_plates,
)
from pgmm.inference.handlers.scoring import current_watcher, site_table
from pgmm.inference.handlers.tags import tagged
from pgmm.models.protocol import ChainSite, structure_of

BACKENDS = {"kernel": kernel_backend.solve, "torch": torch_backend.solve}
CANDIDATES = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class ChainDP:
    """Dynamic programming over a program's enumerated sites.

    The program has at most one plate, at dimension -1. Its enumerated sites inside
    ``pyro.markov`` form the chain, and no site may depend on more than three of them in a row.

    Attributes:
        candidates: how many features each node keeps, ``None`` for all, or those of an earlier
            posterior to freeze them. Pruning gives a lower bound on the likelihood.
        backend: the fused numba kernel, or plain torch, which alone can use a GPU.
        tolerance: the kernel drops terms whose share of a sum is below this.
        beam: the kernel drops a path that is this many nats behind another at the same node, which
            also gives a lower bound. It is not used beside factors on pairs or triplets.
    """

    candidates: int | Tensor | None = CANDIDATES
    backend: Literal["kernel", "torch"] = "kernel"
    tolerance: float = 1e-14
    beam: float | None = None

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise InputError(f"backend must be one of {[*BACKENDS]}, not {self.backend!r}")
        if isinstance(self.candidates, int) and self.candidates < 1:
            raise InputError(f"candidates must be 1 or more, not {self.candidates}")
        if not 0 < self.tolerance < 1:
            raise InputError(f"tolerance must be between 0 and 1, not {self.tolerance}")
        if self.beam is not None and not self.beam > 0:
            raise InputError(f"beam must be above 0, or None, not {self.beam}")

    def __call__(self, program: Callable[..., Any]) -> "Marginalised":
        """The program with its enumerated sites replaced by one factor, ``"chain"``."""
        return Marginalised(program, self)

    def posterior(self, program: Callable[..., Any], *args: Any, **kwargs: Any) -> ChainPosterior:
        """Run the program once, for likelihoods, marginals, best values or samples."""
        with refusing_inner_plates(), ChainMessenger(self) as messenger:
            program(*args, **kwargs)
        return messenger.posterior()


@dataclass(frozen=True, eq=False)
class Marginalised:
    """A program without enumerated sites, for ``Trace_ELBO``, autoguides and NUTS."""

    program: Callable[..., Any]
    settings: ChainDP

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with refusing_inner_plates(), ChainMessenger(self.settings) as messenger:
            self.program(*args, **kwargs)
        if messenger.context is not None:
            if is_drawing() and (torch.as_tensor(messenger.context[1]) != 1).any():
                raise UnsupportedProgramError(
                    f"the site {messenger.recording.terms[0].name!r} is scaled, so one draw of it "
                    "cannot stand for it; leave the scale out, or use Variational or NUTS"
                )
            with Within(*messenger.context):
                pyro.factor("chain", messenger.posterior().log_likelihood())


class ChainMessenger(Messenger):
    """Gives each enumerated site its candidates, and hides and records what depends on them."""

    def __init__(self, settings: ChainDP) -> None:
        super().__init__()
        self.settings = settings
        self.recording = Recording()
        self.context: tuple[tuple[Any, ...], Any] | None = None  # the sites' plates and scale
        self._batches: dict[str, Tensor] = {}  # what each plate holds
        self.listed: list[ChainTerm] | None = None  # where ``all_steps`` wants every site noted
        self.at_once = False  # whether the sites stand for many steps
        self._watcher = current_watcher()

    def posterior(self) -> ChainPosterior:
        """Reduce the recorded run to a lattice: by node if its factors allow, else by step."""
        settings, recording = self.settings, self.recording
        if not recording.variables:
            raise UnsupportedProgramError("the program has no enumerated site that is free")
        compiled = settings.backend == "kernel"
        device = "cpu" if compiled else current().device
        solver = Solver(BACKENDS[settings.backend], settings.tolerance, device)
        if not recording.stretches and (chain := declared(recording)):
            return by_node(recording, chain, solver, compiled, settings.beam)
        return by_step(recording, solver, compiled=compiled)

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            return
        enumerated = bool(msg["infer"].get("enumerate"))
        if enumerated or self.recording.variables:
            apply_outer_values(self, msg)
        if self.at_once:
            self._check_many(msg, enumerated)
        if msg["value"] is None and enumerated:
            self._enumerate(msg)
        elif not self.recording.variables:
            return
        elif msg["value"] is None:
            if len(msg["fn"].batch_shape) > 1:
                raise UnsupportedProgramError(
                    f"the latent site {msg['name']!r} depends on an enumerated site or has two "
                    "plates; observe it, enumerate it, or sample it before the chain"
                )
            return
        self._record(msg)

    def _pyro_post_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            self._batches[msg["name"]] = msg["value"]

    def _check_many(self, msg: Any, enumerated: bool) -> None:
        name = msg["name"]
        if not self.recording.chain or (msg["value"] is None) != enumerated or LATER not in name:
            raise refusal(name, "must have t in its name, and be observed or the enumerated state")
        single = re.compile(re.escape(name).replace(LATER, r"\d+"))
        if fixed := next(filter(single.fullmatch, fixed_sites()), None):
            raise refusal(fixed, "is fixed by its name")

    def _enumerate(self, msg: Any) -> None:
        name, distribution, recording = msg["name"], msg["fn"], self.recording
        if msg["mask"] is not None or distribution.event_shape:
            raise UnsupportedProgramError(
                f"the enumerated site {name!r} must be a scalar without a mask; "
                "put padding in its logits"
            )
        step = len(recording.chain) if "_markov_scope" in msg["infer"] else None
        dim = -2 - (WINDOW + len(recording.switches) if step is None else step % WINDOW)

        def support() -> Tensor:
            return detach_provenance(distribution.enumerate_support(expand=False)).flatten()  # type: ignore[no-any-return]

        candidates = msg["infer"].get("candidates")
        if isinstance(offer := structure_of(distribution, None), ChainSite):
            value = self._states(offer, msg["infer"].get("rank_by"), msg["cond_indep_stack"])
        elif candidates is None:
            value = support()[:, None]
        else:
            value = candidates.reshape(-1, candidates.shape[-1]).T
        # Candidates run along the first axis, and may differ by image and by switch.
        rank = max(-dim, value.dim() - 1)
        value = value.reshape(len(value), *[1] * (rank + 1 - value.dim()), *value.shape[1:])
        value = value.transpose(0, dim)[0]
        msg["value"] = tagged(value, frozenset([name]))
        if self._watcher:
            self._watcher.enumerated(value.shape[dim])
        recording.add(Variable(name, value, msg["value"], support, dim, step))

    def _states(self, step: ChainSite, ranking: Any, plates: Any) -> Tensor:
        recording, wanted, chain = self.recording, self.settings.candidates, step.chain
        if recording.candidates is None:
            shape = len(chain.count), sum(chain.sizes)
            if isinstance(wanted, Tensor):
                if plates and plates[0].size < plates[0].full_size == len(wanted):
                    wanted = wanted[self._batches[plates[0].name]]
                if wanted.shape[:-1] != shape:
                    raise InputError(
                        f"expected frozen candidates for (images, nodes) = {shape}, "
                        f"got {tuple(wanted.shape[:-1])}"
                    )
                recording.candidates = wanted
            elif wanted is None or ranking is None:
                recording.candidates = torch.arange(chain.width).expand(*shape, -1)
            else:
                recording.candidates = shortlist(chain, ranking, wanted)
                recording.ranking = ranking
            self._kept = states_of(chain, detach_provenance(step.branch), recording.candidates)
        return self._kept

    def _record(self, msg: Any) -> None:
        name, distribution, value = msg["name"], msg["fn"], msg["value"]
        variables, mask = self.recording.variables, msg["mask"]
        weights = [each for each in (mask, msg["scale"]) if isinstance(each, Tensor)]
        sources = frozenset[str]().union(*map(get_provenance, weights))
        offer = structure_of(distribution, value)
        if (offer := offer if isinstance(offer, ChainSite) else None) is not None:
            sources = sources.union(*map(get_provenance, (offer.branch, *offer.states, value)))
            log_prob: Callable[[], Tensor] = partial(distribution.log_prob, value)
            if self._watcher:
                self._watcher.offered(name, offer)
        else:
            computed, followed = site_table(name, distribution, value, self._watcher)
            log_prob, sources = lambda: computed, sources | followed
            plates = max([1, *(-(plate.dim or 0) for plate in msg["cond_indep_stack"])])
            beyond = any(each.shape[:-plates].numel() > 1 for each in (computed, *weights))
            if beyond and not (sources or self.at_once):
                raise UnsupportedProgramError(f"the site {name!r} {UNFOLLOWED}")
        hidden = self.at_once or not sources.isdisjoint(variables)
        if not hidden and self.listed is None:
            return
        if hidden:
            msg["stop"] = msg["done"] = True
        if mask is False:
            return
        scope = tuple(variables[n] for n in sorted(sources) if n in variables)

        def masked() -> Tensor:
            table = log_prob() if mask is None else scale_and_mask(log_prob(), mask=mask)
            return detach_provenance(table)

        term = ChainTerm(name, scope, masked, offer if mask is None else None)
        if self.listed is not None:
            self.listed.append(term)
        if not hidden:
            return
        if term.steps and term.span > WINDOW:
            raise UnsupportedProgramError(
                f"the site {name!r} depends on {[v.name for v in scope]}, which span more than "
                "a triplet; a factor may join at most three chain sites in a row"
            )
        self._check_context(msg)
        if not self.at_once:
            self.recording.terms.append(term)

    def _check_context(self, msg: Any) -> None:
        plates, scale = msg["cond_indep_stack"], msg["scale"]
        if self.context is None:
            self.context = plates, scale
            self.recording.images = plates[0].size if plates else 1
        same = [*map(tuple, plates)] == [*map(tuple, self.context[0])]  # a frame's own == is slow
        if [plate.dim for plate in plates] not in ([], [-1]) or not same:
            raise UnsupportedProgramError(
                f"the site {msg['name']!r} is in the plates {[plate.name for plate in plates]}; "
                "the chain's sites must all be in one plate at dimension -1, or in none"
            )
        first = self.context[1]
        same = scale is first or (
            isinstance(scale, float) and isinstance(first, float) and scale == first
        )
        if not same and not torch.equal(torch.as_tensor(scale), torch.as_tensor(first)):
            raise UnsupportedProgramError(
                f"the site {msg['name']!r} is scaled unlike the other sites of the chain; "
                "scale them all alike, or multiply the factor's value instead"
            )
