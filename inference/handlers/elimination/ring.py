"""The operations by which Pyro's ``contract_tensor_tree`` sums, maximises or draws.

Pyro's own shift each operand before they multiply, which gives sharp factors a wrong gradient.
A tensor's ``_pyro_dims`` has a letter for each axis. They descend, so the plates come last.
"""

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from pgmm.inference.handlers.chain.lattice import Semiring
from pgmm.inference.handlers.elimination import refusals
from pgmm.inference.handlers.outer_stack import same_values

MOST_ENTRIES = 2**27  # of one table, which is 1 GB


def named(table: Tensor, letters: str) -> Tensor:
    """A view with these letters for its axes."""
    table = table.view(table.shape)
    table._pyro_dims = letters  # type: ignore[attr-defined]
    return table


def letters_of(table: Any) -> str:
    """Those that ``named`` gave it."""
    return table._pyro_dims  # type: ignore[no-any-return]


def added(tables: Sequence[Tensor]) -> Tensor:
    """Their sum, with the axes of them all."""
    if len(tables) == 1:
        return tables[0]
    letters = "".join(sorted({*"".join(map(letters_of, tables))}, reverse=True))
    first, *others = (_spread(each, letters) for each in sorted(tables, key=Tensor.numel))
    return named(sum(others, first), letters)


def _spread(table: Tensor, letters: str) -> Tensor:
    if (own := letters_of(table)) == letters:
        return table
    return table[(*(slice(None) if each in own else None for each in letters),)]


class Ring:
    """The gradient of its result for a table is that table's marginal, best entry or one draw.

    Args:
        names: each variable's, by its letter.
        scales: those of the variables that have one, over their plates.
    """

    def __init__(
        self, semiring: Semiring, names: Mapping[str, str], scales: Mapping[str, Tensor]
    ) -> None:
        self.semiring, self.names, self.scales = semiring, names, scales

    def product(self, table: Tensor, plates: Collection[str]) -> Tensor:
        """Over the members of these plates."""
        axes = [axis for axis, each in enumerate(letters_of(table)) if each in plates]
        left = "".join(each for each in letters_of(table) if each not in plates)
        return named(table.sum(axes), left) if axes else table

    def sumproduct(self, tables: Sequence[Tensor], variables: Collection[str]) -> Tensor:
        """The product of the tables, with these variables taken out one by one."""
        scales = [self.scales.get(each, 1.0) for each in variables]
        if not all(same_values(each, scales[0]) for each in scales[1:]):
            raise refusals.scaled_unevenly(self.names[max(variables)])
        shapes = tuple((letters_of(each), tuple(each.shape)) for each in tables)
        waiting = dict(enumerate(tables))
        for number, (variable, joined, entries) in enumerate(_order(shapes, frozenset(variables))):
            if entries > MOST_ENTRIES:
                raise refusals.too_wide(repr(self.names[variable]), entries)
            table = added([*map(waiting.pop, joined)])
            waiting[len(tables) + number] = self._without(table, variable)
        return added([*waiting.values()])

    def _without(self, table: Tensor, variable: str) -> Tensor:
        axis, left = letters_of(table).index(variable), letters_of(table).replace(variable, "")
        if (scale := self.scales.get(variable)) is None:
            return named(self._reduced(table, axis), left)
        once = self._reduced(table / _spread(scale, letters_of(table)), axis)
        return named(once * _spread(scale, left), left)

    def _reduced(self, table: Tensor, axis: int) -> Tensor:
        if self.semiring == Semiring.MAX:
            return table.max(axis).values
        if self.semiring == Semiring.SUM:
            return table.logsumexp(axis)
        with torch.no_grad():
            top = table.amax(axis, keepdim=True)
            sums = (table - top).exp_().cumsum(axis)
            total = sums.narrow(axis, -1, 1)
            drawn = (sums <= torch.rand_like(total) * total).sum(axis, keepdim=True)
        picked = table.gather(axis, drawn.clamp(max=table.shape[axis] - 1))
        return (picked - picked.detach() + (total.log() + top)).squeeze(axis)


@lru_cache(maxsize=64)
def _order(
    shapes: tuple[tuple[str, tuple[int, ...]], ...], variables: frozenset[str]
) -> list[tuple[str, list[int], int]]:
    """Each variable in turn, with the tables that it joins and their size: always the smallest."""
    sizes = {letter: size for own, shape in shapes for letter, size in zip(own, shape, strict=True)}
    tables = [{*own} for own, _ in shapes]
    holding: dict[str, set[int]] = {each: set() for each in variables}
    for number, own in enumerate(tables):
        for each in own & variables:
            holding[each].add(number)

    def joined(variable: str) -> set[str]:
        return set[str]().union(*(tables[number] for number in holding[variable]))

    def size(variable: str) -> int:
        return math.prod(map(sizes.__getitem__, joined(variable)))

    heap, order = sorted((size(each), each) for each in variables), []
    while heap:
        entries, variable = heapq.heappop(heap)
        if variable not in holding or entries != size(variable):
            continue  # it was listed again, with its new size
        tables.append(joined(variable) - {variable})
        order.append((variable, sorted(used := holding.pop(variable)), entries))
        for each in tables[-1] & holding.keys():
            holding[each] = holding[each] - used | {len(tables) - 1}
            heapq.heappush(heap, (size(each), each))
    return order
