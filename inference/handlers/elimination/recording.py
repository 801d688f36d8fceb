"""Running a program with every value of its enumerated sites, each along a dimension of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm.inference.handlers.elimination import refusals
from pgmm.inference.handlers.flat import StandIn
from pgmm.inference.handlers.outer_stack import apply_outer_values
from pgmm.inference.handlers.scoring import current_watcher, site_table

MOST_DIMENSIONS = 48  # torch allows 64, and a program adds some


@dataclass(frozen=True, eq=False)
class Variable:
    """An enumerated site, whose ``values`` lie along ``dim``. A ``scale`` counts repeats."""

    name: str
    values: Tensor
    dim: int
    plates: tuple[Any, ...]
    scale: Any
    recycled: bool


class Term(NamedTuple):
    """A site's masked and scaled log probabilities, and the variables along their dimensions."""

    name: str
    table: Tensor
    scope: tuple[Variable, ...]
    plates: tuple[Any, ...]


def plates_of(site: Any) -> tuple[Any, ...]:
    """Its vectorised ones, the outermost first."""
    return tuple(each for each in site["cond_indep_stack"] if each.dim is not None)


def outermost(stacks: Sequence[Sequence[Any]]) -> Any:
    """Of the plates that all these sites' ``plates_of`` hold, or ``None``."""
    names = [{plate.name for plate in own} for own in stacks]
    first = stacks[0] if stacks else ()
    return next((plate for plate in first if all(plate.name in own for own in names)), None)


def weighted(table: Tensor, site: Any, enumerated: bool) -> Tensor:
    """Under a mask an enumerated site keeps its prior, as in Pyro, so that it sums to one."""
    scale, mask = site["scale"], None if enumerated else site["mask"]
    if mask is not None and mask is not True:
        table = torch.where(torch.as_tensor(mask), table, 0)
    return table * scale if torch.is_tensor(scale) or scale != 1 else table


class Recorder(Messenger):
    """Hides and records the sites that depend on enumerated ones.

    Args:
        nesting: how many dimensions belong to plates.
        every: whether ``terms`` lists the other sites after the first enumerated one too.
    """

    def __init__(self, nesting: int, every: bool = False) -> None:
        super().__init__()
        self.nesting, self.every, self.watcher = nesting, every, current_watcher()
        self.variables: dict[str, Variable] = {}
        self.terms: list[Term] = []
        self._owners: dict[int, Variable] = {}  # of each dimension, at present
        self._priors: dict[str, dict[str, Any]] = {}  # that stand-ins have replaced

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            return
        if enumerated := bool(msg["infer"].get("enumerate")):
            apply_outer_values(self, msg)
        if enumerated and msg["value"] is None:
            self._enumerate(msg)
            self._record(msg, msg["fn"], enumerated=True)
            msg["stop"] = msg["done"] = True
        elif not self.variables:
            return
        elif msg["is_observed"]:
            if self._record(msg, msg["fn"]):
                msg["stop"] = msg["done"] = True
        else:
            self._stand_in(msg)

    def _pyro_post_sample(self, msg: Any) -> None:
        if (own := self._priors.pop(msg["name"], None)) is not None:
            self._record(msg | own, own["fn"])

    def _stand_in(self, msg: Any) -> None:
        """A latent site gets its value from outer handlers, and is recorded once it has one."""
        weights = (each for each in (msg["mask"], msg["scale"]) if torch.is_tensor(each))
        shapes = msg["fn"].batch_shape, *(each.shape for each in weights)
        if any(len(shape) > self.nesting for shape in shapes):
            self._priors[msg["name"]] = {key: msg[key] for key in ("fn", "mask", "scale")}
            own = msg["fn"].batch_shape[max(len(msg["fn"].batch_shape) - self.nesting, 0) :]
            rank = next((len(own) - n for n, size in enumerate(own) if size > 1), 0)
            rank = max([rank, *(-plate.dim for plate in plates_of(msg))])
            msg["fn"], msg["mask"] = StandIn(msg["fn"], rank), None
            msg["scale"] = 1.0

    def _enumerate(self, msg: Any) -> None:
        name, distribution, plates = msg["name"], msg["fn"], plates_of(msg)
        if name in self.variables:
            raise refusals.named_twice(name)
        declared, shape = {plate.dim for plate in plates}, distribution.batch_shape
        for dim in range(-min(len(shape), self.nesting), 0):
            if shape[dim] > 1 and dim not in declared:
                raise refusals.without_plate(name, shape[dim], dim)
        if torch.is_tensor(msg["scale"]) and msg["scale"].dim() > self.nesting:
            raise refusals.scaled_unevenly(name)
        scope = msg["infer"].get("_markov_scope")
        owners = self._owners.items() if scope is not None else ()
        free = (dim for dim, own in owners if own.recycled and own.name not in scope)
        dim = next(free, -self.nesting - 1 - len(self._owners))
        if -dim > MOST_DIMENSIONS:
            raise refusals.too_many(name)
        try:
            values = distribution.enumerate_support(expand=False)
        except NotImplementedError as error:
            raise refusals.not_enumerable(name, distribution) from error
        values = values.reshape(-1, *distribution.event_shape)
        msg["value"] = values.reshape(-1, *[1] * (-dim - 1), *distribution.event_shape)
        variable = Variable(name, values, dim, plates, msg["scale"], scope is not None)
        self.variables[name] = self._owners[dim] = variable
        if self.watcher:
            self.watcher.enumerated(len(values))

    def _record(self, msg: Any, distribution: Any, enumerated: bool = False) -> bool:
        """Returns whether the site is to be hidden."""
        name, value, plates = msg["name"], msg["value"], plates_of(msg)
        weights = (each.dim() for each in (msg["mask"], msg["scale"]) if torch.is_tensor(each))
        ranks = len(distribution.batch_shape), value.dim() - len(distribution.event_shape), *weights
        hidden = max(ranks) > self.nesting
        if not (hidden or self.every) or (msg["mask"] is False and not enumerated):
            return hidden
        table = weighted(site_table(name, distribution, value, self.watcher)[0], msg, enumerated)
        own = distribution.batch_shape[max(len(distribution.batch_shape) - self.nesting, 0) :]
        table = table.expand(torch.broadcast_shapes(table.shape, own))
        dims = [dim for dim in range(-table.dim(), -self.nesting) if table.shape[dim] > 1]
        if any(dim not in self._owners for dim in dims):
            raise refusals.not_broadcast(name)
        scope = tuple(self._owners[dim] for dim in dims)
        names = {plate.name for plate in plates}
        for variable in scope:
            if table.shape[variable.dim] != len(variable.values):
                raise refusals.not_broadcast(name)
            if left := [plate.name for plate in variable.plates if plate.name not in names]:
                raise refusals.outside_its_plate(name, variable.name, left[0])
        self.terms.append(Term(name, table, scope, plates))
        return hidden
