"""Questions about the discrete sites of one run of a program, answered by the recursion."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pgmm.inference.handlers.chain.lattice import Lattice, Semiring, Totals
from pgmm.inference.handlers.drawing import is_drawing

Backend = Callable[[Lattice, Tensor | None, Tensor | None, Semiring, float], Totals]


def summing() -> Semiring:
    """That of a sum, whose gradients are those of a draw if one is wanted."""
    return Semiring.SAMPLE if is_drawing() else Semiring.SUM


@dataclass(frozen=True)
class Solver:
    """Runs a backend over a lattice, a batch of images at a time."""

    backend: Backend
    tolerance: float
    device: str

    def _batch(self, lattice: Lattice, images: slice, semiring: Semiring) -> Totals:
        return self.backend(*lattice.select(images), semiring, self.tolerance)

    def totals(self, lattice: Lattice) -> Totals:
        """The sum over all paths. Tables are made again for the gradient, not kept."""
        batches = list(lattice.batches())
        if len(batches) > 1 and torch.is_grad_enabled() and not is_drawing():
            again = partial(checkpoint, use_reentrant=False, preserve_rng_state=False)
            parts = [again(self._batch, lattice, images, Semiring.SUM) for images in batches]
        else:
            parts = [self._batch(lattice, images, summing()) for images in batches]
        return Totals(*(torch.cat(column) for column in zip(*parts, strict=True)))

    @torch.enable_grad()
    def flows(self, lattice: Lattice, semiring: Semiring) -> tuple[Totals, Lattice]:
        """The totals, and a lattice whose log weights are replaced by the total's gradients."""
        leaves: dict[str, Any] = {
            name: getattr(lattice, name).detach().requires_grad_()
            for name in Lattice.DIFFERENTIABLE
        }
        lattice, parts = replace(lattice, **leaves), []
        for images in lattice.batches():
            total, by_branch = self._batch(lattice, images, semiring)
            total.sum().backward(inputs=[*leaves.values()], retain_graph=True)
            parts.append((total.detach(), by_branch))
        gradients: dict[str, Any] = {
            name: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            for name, leaf in leaves.items()
        }
        totals = Totals(*(torch.cat(column) for column in zip(*parts, strict=True)))
        return totals, replace(lattice, **gradients)


@dataclass(frozen=True, eq=False)
class ChainPosterior(ABC):
    """The posterior over a chain program's enumerated sites. Every result has a row per image."""

    lattice: Lattice
    solver: Solver

    def log_likelihood(self) -> Tensor:
        """The log of the sum over the enumerated sites (the sum rule), with gradients."""
        return self.solver.totals(self.lattice).total

    def marginals(self) -> dict[str, Tensor]:
        """The posterior probabilities of the chain's latent variables, by name."""
        return self._marginals(self.solver.flows(self.lattice, Semiring.SUM)[1])

    def best(self) -> dict[str, Tensor]:
        """The likeliest joint values of the sites (the max rule, equation 17)."""
        return self._values(self.solver.flows(self.lattice, Semiring.MAX)[1])

    def sample(self) -> dict[str, Tensor]:
        """One joint draw of the sites."""
        return self._values(self.solver.flows(self.lattice, Semiring.SAMPLE)[1])

    @abstractmethod
    def _marginals(self, flows: Lattice) -> dict[str, Tensor]:
        """Name the posterior mass that passes through the lattice."""

    @abstractmethod
    def _values(self, flows: Lattice) -> dict[str, Tensor]:
        """Read the sites' values from the single path that ``flows`` marks."""
