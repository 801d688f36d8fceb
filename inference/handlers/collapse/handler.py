"""The Pyro handler that sums out a dyadic program's classes, at a temperature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyro
import torch
from pyro.poutine.indep_messenger import IndepMessenger
from pyro.poutine.runtime import _PYRO_STACK
from torch import Tensor

from pgmm._runtime.elementwise import pick
from pgmm._runtime.errors import InputError
from pgmm.inference.handlers.collapse.by_member import sum_by_member
from pgmm.inference.handlers.collapse.by_pair import drawn_total, sum_by_pair, total_by_shard
from pgmm.inference.handlers.collapse.draws import drawn_levels, drawn_rows, drawn_shares
from pgmm.inference.handlers.collapse.mean_field import mean_field, tempered_softmax
from pgmm.inference.handlers.collapse.recording import ClassTerm, Latent, Recorder
from pgmm.inference.handlers.collapse.repeats import sum_of_repeats
from pgmm.inference.handlers.collapse.sums import tempered_paths
from pgmm.inference.handlers.drawing import is_drawing, repeats_of
from pgmm.inference.handlers.outer_stack import (
    UnsupportedProgramError,
    Within,
    refusing_inner_plates,
    same_values,
)
from pgmm.inference.handlers.scoring import current_watcher
from pgmm.models.protocol import PAIRS, CountTable, CoupledSite, PathSite


class ClassPosterior(NamedTuple):
    """What one run under ``Collapse`` gives.

    Attributes:
        log_likelihood: the tempered total of the hidden sites, with its gradient.
        logits, memberships: for each cluster site, ``(members, classes)`` log potentials before
            tempering, and the tempered posterior. Aspects have none: it would be too large.
    """

    log_likelihood: Tensor
    logits: dict[str, Tensor]
    memberships: dict[str, Tensor]


class _Sum(NamedTuple):
    name: str
    log_prob: Tensor
    plates: tuple[Any, ...]
    scale: Any


@dataclass(frozen=True, eq=False)
class Collapse:
    """Replaces each enumerated class by (1/β) log Σ_k (the product of the sites that use it)^β.

    Each plate holds at most one enumerated site. A scale around it counts repeats.

    Attributes:
        beta: the inverse temperature, or one for each site by name (1 for those left out). A
            cluster site may have one for each member. The hierarchy's levels go by ``"items"``.
        columns: for the two-sided model, the columns' memberships that mean field starts from.
        sweeps: how often mean field updates them.
    """

    beta: float | Mapping[str, float | Tensor] = 1.0
    columns: Tensor | None = None
    sweeps: int = 10

    def __post_init__(self) -> None:
        for beta in self.beta.values() if isinstance(self.beta, Mapping) else [self.beta]:
            if not bool((torch.as_tensor(beta) > 0).all()):
                raise InputError(f"beta must be above 0, not {beta}")
        if self.sweeps < 0:
            raise InputError(f"sweeps must be 0 or more, not {self.sweeps}")

    def __call__(self, program: Callable[..., Any]) -> "Collapsed":
        """The program with a factor ``SITE.collapsed`` in place of each enumerated site."""
        return Collapsed(program, self)

    def posterior(self, program: Callable[..., Any], *args: Any, **kwargs: Any) -> ClassPosterior:
        """Run the program once."""
        dyads = next((each for each in args if isinstance(each, CountTable)), None)
        sums, logits, memberships = self._run(partial(program, *args, **kwargs), dyads)
        if not sums:
            raise UnsupportedProgramError("the program has no enumerated site that is free")
        totals = [(each.log_prob * each.scale).sum().double() for each in sums]
        return ClassPosterior(sum(totals[1:], totals[0]), logits, memberships)

    def _run(
        self, run: Callable[[], object], dyads: CountTable | None = None
    ) -> tuple[list[_Sum], dict[str, Tensor], dict[str, Tensor]]:
        """Given the table, the pairs may be added up without a term for each."""
        if any(isinstance(outer, IndepMessenger) for outer in _PYRO_STACK):
            raise UnsupportedProgramError(
                "the program cannot run inside a plate; leave vectorize_particles and parallel off"
            )
        with refusing_inner_plates(), Recorder(watcher=current_watcher()) as recorder:
            run()
        betas = self.beta.values() if isinstance(self.beta, Mapping) else [self.beta]
        if is_drawing() and any((torch.as_tensor(beta) != 1).any() for beta in betas):
            raise UnsupportedProgramError(
                f"{[each.name for each in recorder.latents.values()]} are tempered, and a tempered "
                "class cannot be drawn; leave beta at 1, or use SVI or NUTS"
            )
        if recorder.coupled is not None:
            return self._both_sides(*recorder.coupled, [*recorder.latents.values()])
        sums, logits, memberships = [], {}, {}
        for plate, latent in recorder.latents.items():
            if plate == PAIRS:
                power = float(self._beta(latent.name))
                if is_drawing():
                    total = drawn_total(latent)
                else:
                    total = total_by_shard(latent, dyads, power) if dyads else None
                if total is not None:
                    sums.append(_Sum(latent.name, total, (), 1.0))
                    continue
                log_prob = sum_by_pair(run, recorder, power)
            elif is_drawing():
                log_prob, logits[latent.name], memberships[latent.name] = self._drawn(latent)
            else:
                log_prob, logits[latent.name], memberships[latent.name] = sum_by_member(
                    latent.tables([*map(self._log_prob, latent.terms)]), self._betas(latent)
                )
            sums.append(_Sum(latent.name, log_prob, (latent.plate,), latent.scale))
        sums += [_Sum(k, sum_of_repeats(k, site), (), 1.0) for k, site in recorder.repeats.items()]
        return sums, logits, memberships

    def _drawn(self, latent: Latent) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's log probability, its logits, and the class that it drew."""
        paths = {t.name: t.offer for t in latent.terms if isinstance(t.offer, PathSite)}
        terms = [(self._log_prob(term), term.name in paths) for term in latent.terms]
        table = latent.logits([each.detach() if on_path else each for each, on_path in terms])
        repeats = repeats_of(latent.name, latent.scale, len(table))
        log_prob = drawn_rows(table, shares := drawn_shares(table, repeats))
        for name, offer in paths.items():
            if (repeats != 1).any() or not same_values(offer.leaf, latent.value):
                raise UnsupportedProgramError(
                    f"the site {name!r} is drawn only without a scale, at {latent.name!r} itself"
                )
            log_prob = log_prob + drawn_levels(name, offer, offer.x, shares.argmax(1)) / len(table)
        return log_prob, table.detach(), shares

    def _both_sides(
        self, name: str, site: CoupledSite, sides: list[Latent]
    ) -> tuple[list[_Sum], dict[str, Tensor], dict[str, Tensor]]:
        unary, beta = map(list, zip(*map(self._table, sides), strict=True))
        start = (
            tempered_softmax(unary[1].detach(), beta[1]) if self.columns is None else self.columns
        )
        if start.shape != unary[1].shape:
            raise InputError(f"expected columns {tuple(unary[1].shape)}, got {tuple(start.shape)}")
        bound, logits, memberships = mean_field(site, unary, beta, start, self.sweeps)
        names = [side.name for side in sides]
        return (
            [_Sum(name, bound, (), 1.0)],
            dict(zip(names, logits, strict=True)),
            dict(zip(names, memberships, strict=True)),
        )

    def _table(self, latent: Latent) -> tuple[Tensor, Tensor]:
        """A cluster site's ``(members, classes)`` log potentials, and its ``(members, 1)`` β."""
        table = latent.logits([*map(self._log_prob, latent.terms)])
        return table, self._betas(latent).to(table.dtype)

    def _betas(self, latent: Latent) -> Tensor:
        beta = torch.as_tensor(self._beta(latent.name), dtype=torch.float64)
        return beta.expand(latent.plate.full_size)[latent.index, None]

    def _log_prob(self, term: ClassTerm) -> Tensor:
        if isinstance(paths := term.offer, PathSite):
            return pick(tempered_paths(paths, float(self._beta(term.name))), paths.x, paths.leaf)
        return term.log_prob()

    def _beta(self, site: str) -> float | Tensor:
        return self.beta.get(site, 1.0) if isinstance(self.beta, Mapping) else self.beta


@dataclass(frozen=True, eq=False)
class Collapsed:
    """A program without enumerated sites, for ``Trace_ELBO``, autoguides and NUTS."""

    program: Callable[..., Any]
    handler: Collapse

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        sums, _, _ = self.handler._run(partial(self.program, *args, **kwargs))
        for name, log_prob, plates, scale in sums:
            with Within(plates, scale):
                pyro.factor(f"{name}.collapsed", log_prob)
