"""A loop whose steps the handler takes all at once, and stock Pyro one by one."""

from collections.abc import Iterator
from typing import Any

import pyro
import torch
from pyro.poutine.runtime import _PYRO_STACK

from pgmm._runtime.errors import whole_number
from pgmm.inference.handlers.chain.handler import ChainMessenger
from pgmm.inference.handlers.chain.recording import WINDOW
from pgmm.inference.handlers.chain.stretch import LATER, Stretch

FEWEST = 4  # steps that are worth taking at once


def all_steps(count: int) -> Iterator[Any]:
    """``pyro.markov(range(count))``, for a chain whose steps after the first are all alike.

    Under ``ChainDP`` the body runs three times: for 0, for a tensor of every later step, and for
    the last step. It must have one enumerated site, put ``t`` into the names of its sites, and
    depend on nothing that changes but ``t`` and the state before.
    """
    handlers = (each for each in reversed(_PYRO_STACK) if isinstance(each, ChainMessenger))
    if (handler := next(handlers, None)) is None or whole_number("count", count, 0) < FEWEST:
        yield from pyro.markov(range(count))
        return
    recording = handler.recording
    for number in pyro.markov(range(3)):
        if number == 1:
            rank = 1 + WINDOW + len(recording.switches)
            recording.stretches.append(stretch := Stretch(count, rank, len(recording.chain)))
            handler.listed, handler.at_once = stretch.terms, True
            yield torch.arange(1, count).view(-1, *[1] * rank).as_subclass(_Later)
            handler.listed, handler.at_once = stretch.last, False
        else:
            yield number and count - 1
    handler.listed, stretch.finished = None, True


class _Later(torch.Tensor):
    """Every step but the first. It goes into a site's name, and is known not to be 0."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    __hash__ = torch.Tensor.__hash__

    def __format__(self, _: str) -> str:
        return LATER

    def __str__(self) -> str:
        return LATER

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: Any) -> Any:
        return torch.tensor(False) if _is_zero(other) else self.eq(other)

    def __ne__(self, other: Any) -> Any:
        return torch.tensor(True) if _is_zero(other) else self.ne(other)

    def __gt__(self, other: Any) -> Any:
        return torch.tensor(True) if _is_zero(other) else self.gt(other)


def _is_zero(value: object) -> bool:
    return isinstance(value, int) and value == 0
