"""Which elements of its sites a distribution's argument holds."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pgmm.models.families.base import Parameters

EVENT_RANKS = {"loc": 1, "precision_matrix": 2}  # of a multivariate Normal's arguments


@dataclass(frozen=True, eq=False)
class Pick:
    """An argument that is ``site[index] ** power``, where the index counts the site's events.

    Attributes:
        where: the entries for which that holds, if not all, as in ``present * chance``.
        constant: the entries that depend on no site, with NaN for the others.
    """

    site: str
    index: Tensor
    rank: int
    power: float
    where: Tensor | None = None
    constant: Tensor | None = None

    def within(self, argument: Tensor, parameters: Parameters) -> Tensor:
        """The argument, with its entries of this site at these values."""
        value = parameters[self.site].detach()
        picked = value.reshape(-1, *value.shape[value.dim() - self.rank :])[self.index]
        picked = picked if self.power == 1 else picked**self.power
        if self.where is None:
            return picked
        return torch.where(self.where[(..., *[None] * self.rank)], picked, argument)

    def holds(self, argument: Tensor, parameters: Parameters) -> bool:
        """Whether it describes the argument that these values gave."""
        argument = expected = argument.detach()
        if self.constant is not None:
            if self.constant.shape != argument.shape:
                return False
            expected = torch.where(self.constant.isnan(), argument, self.constant)
        if (expected := self.within(expected, parameters)).shape != argument.shape:
            return False
        error = 1e-5 if torch.float32 in (argument.dtype, expected.dtype) else 1e-9
        return torch.allclose(argument, expected.to(argument), rtol=error, atol=1e-30)


def picks_of(
    argument: Tensor,
    kind: str,
    role: str,
    values: Parameters,
    powers: Mapping[str, Collection[float]],
) -> dict[str, Pick] | None:
    """One for each of the sites that it was computed from, if they all have one of their powers.

    The sites' ``values`` must be all different, and be the leaves of the argument's graph.
    """
    rank = int(kind in ("Categorical", "Multinomial"))
    rank = EVENT_RANKS.get(role, 0) if kind == "MultivariateNormal" else rank
    if not all(powers.values()):
        return None
    if len(powers) == 1:
        [(site, own)] = powers.items()
        if whole := _pick(Pick(site, argument, rank, 1), argument, values, own):
            return {site: whole}
    with suppress(RuntimeError):  # an operation without a second derivative
        follows = {site: _follows(argument, values[site], rank) for site in powers}
        any_site = torch.stack([*follows.values()]).any(0)[(..., *[None] * rank)]
        constant, found = argument.detach().masked_fill(any_site, torch.nan), {}
        for site, where in follows.items():
            draft = Pick(site, argument, rank, 1, where, constant)
            if (pick := _pick(draft, argument, values, powers[site])) is None:
                return None
            found[site] = pick
        return found
    return None


@torch.enable_grad()
def _follows(argument: Tensor, value: Tensor, rank: int) -> Tensor:
    """Which of its events move with the value, by a derivative in a random direction."""
    weights = torch.zeros_like(argument, requires_grad=True)
    [back] = torch.autograd.grad(argument, value, weights, create_graph=True)
    [moves] = torch.autograd.grad(back, weights, torch.rand_like(back) + 0.5, retain_graph=True)
    return (moves != 0).reshape(*argument.shape[: argument.dim() - rank], -1).any(-1)


def _pick(
    draft: Pick, argument: Tensor, values: Parameters, powers: Collection[float]
) -> Pick | None:
    """The draft with the index and the power that fit."""
    value, argument, rank = values[draft.site].detach(), argument.detach(), draft.rank
    event = value.shape[value.dim() - rank :]
    if value.dim() < rank or argument.shape[argument.dim() - rank :] != event:
        return None
    first: Any = (..., *[0] * rank)
    for power in powers:
        keys, order = (value[first].flatten().double() ** power).sort()
        nearest = torch.bucketize(argument[first].double().contiguous(), (keys[1:] + keys[:-1]) / 2)
        if (pick := replace(draft, index=order[nearest], power=power)).holds(argument, values):
            return pick
    return None
