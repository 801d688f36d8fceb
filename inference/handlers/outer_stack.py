"""What the handlers that hide enumerated sites have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pyro.ops.provenance import detach_provenance
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.do_messenger import DoMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.replay_messenger import ReplayMessenger
from pyro.poutine.runtime import _PYRO_STACK

from pgmm._runtime.errors import InputError

SUMMED = "summed"  # marks the ``infer`` of a factor that stands for hidden sites


class UnsupportedProgramError(InputError):
    """A program that the handler cannot sum exactly."""


def apply_outer_values(hiding: Messenger, msg: Any) -> None:
    """A hidden site never reaches outer handlers, so ask those that can fix its value."""
    for handler in _PYRO_STACK[: _PYRO_STACK.index(hiding)][::-1]:
        if isinstance(handler, ConditionMessenger | ReplayMessenger) and msg["value"] is None:
            handler._process_message(msg)
        elif isinstance(handler, DoMessenger) and msg["name"] in handler.data:
            raise UnsupportedProgramError(
                f"put poutine.do on {msg['name']!r} inside the handler, not around it"
            )


@contextmanager
def refusing_inner_plates() -> Iterator[None]:
    """Pyro fails on a plate that takes the dimension of enumerated values, so say why."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith("Shape mismatch inside plate") or "dim -1," in str(error):
            raise
        raise UnsupportedProgramError(
            f"{str(error).splitlines()[0]}: a site that depends on an enumerated site can have no "
            "further plate; make that axis an event, by to_event"
        ) from error


def fixed_sites() -> list[str]:
    """Those to which a handler gives a value by name."""
    names: list[str] = []
    for handler in _PYRO_STACK:
        if isinstance(handler, ConditionMessenger | DoMessenger | ReplayMessenger):
            given: Any = handler.trace if isinstance(handler, ReplayMessenger) else handler.data
            names += getattr(given, "nodes", given) or ()
    return names


class Within(Messenger):
    """Puts a site back into the plate and scale that the hidden sites had."""

    def __init__(self, plates: tuple[Any, ...], scale: Any) -> None:
        super().__init__()
        self.plates, self.scale = plates, scale

    def _pyro_sample(self, msg: Any) -> None:
        msg["cond_indep_stack"], msg["scale"] = self.plates, self.scale
        msg["infer"][SUMMED] = True


def same_values(first: Any, second: Any) -> bool:
    """Whether two tensors or numbers are equal, in shape too."""
    if first is second or not any(map(torch.is_tensor, (first, second))):
        return first is second or bool(first == second)
    return torch.equal(*(torch.as_tensor(detach_provenance(each)) for each in (first, second)))
