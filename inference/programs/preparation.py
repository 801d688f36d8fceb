"""What is done to a program as it runs, so that the handlers and methods can take it."""

import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pgmm._runtime.errors import InputError
from pgmm.inference.handlers.chain.stretch import LATER
from pgmm.inference.handlers.elimination import refusals
from pgmm.inference.handlers.flat import Flat

STEP = re.compile(rf"[_.]?(\d+|{LATER})$")  # at the end of a site's name


def without_step(site: str) -> str:
    """The name that the sites of a loop share."""
    return STEP.sub("", site) or site


class Param(NamedTuple):
    """A ``pyro.param``, as a ``site`` with a flat prior. A module holds its own ``weight``."""

    site: str
    prior: Flat
    weight: Tensor | None


@dataclass(eq=False)
class Prepared:
    """The program with every discrete latent site enumerated, and a latent site for each param.

    Attributes:
        stored: the user's param store, for a ``pyro.param`` without an initial value. While it is
            given, the params are found, which needs a store of its own.
    """

    program: Callable[..., Any]
    stored: Mapping[str, Any] | None = None
    params: dict[str, Param] = field(default_factory=dict)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        values = {name: pyro.sample(own.site, own.prior) for name, own in self.params.items()}
        swaps = {
            id(own.weight): values[n] for n, own in self.params.items() if own.weight is not None
        }
        with _Preparing(self, values), _Swapping(swaps) if swaps else nullcontext():
            self.program(*args, **kwargs)


class _Preparing(Messenger):
    def __init__(self, prepared: Prepared, values: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.prepared, self.values = prepared, values

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            return
        if msg["is_observed"]:
            if torch.is_tensor(msg["mask"]):
                msg["value"] = _filled(msg["value"], msg["mask"], msg["fn"])
        elif msg["value"] is None and "enumerate" not in msg["infer"]:
            if msg["fn"].has_enumerate_support:
                msg["infer"] = msg["infer"] | {"enumerate": "parallel"}
            elif getattr(msg["fn"].support, "is_discrete", False):
                raise refusals.not_enumerable(msg["name"], msg["fn"])

    def _pyro_param(self, msg: Any) -> None:
        name, stored, store = msg["name"], self.prepared.stored, pyro.get_param_store()
        msg["stop"] = True
        if name in self.values:
            msg["value"], msg["done"] = self.values[name], True
            return
        if stored is None:
            raise InputError(f"the param {name!r} is not in every run; declare it before any `if`")
        if len(msg["args"]) < 2 and name not in store and name in stored["params"]:
            state: Any = {key: {name: own[name]} for key, own in stored.items()}
            store.set_state(state)
        copies = (each.detach().clone() if torch.is_tensor(each) else each for each in msg["args"])
        value = msg["fn"](*copies, **msg["kwargs"]).detach().clone()
        constraint = store.get_state()["constraints"].get(name, msg["kwargs"]["constraint"])
        given = [each for each in msg["args"][1:2] if isinstance(each, torch.nn.Parameter)]
        site = name.replace("$$$", ".")  # which joins a module's name to that of its weight
        self.prepared.params[name] = Param(site, Flat(value, constraint), next(iter(given), None))
        msg["value"], msg["done"] = value, True


def _filled(value: Tensor, mask: Tensor, distribution: Any) -> Tensor:
    """With a valid value for any NaN or -1 that the mask hides, which would spoil the sums."""
    if not torch.is_tensor(value) or (value.numel() and value.min() >= 0):
        return value
    events = len(distribution.event_shape)
    try:
        valid = distribution.support.check(value)
    except NotImplementedError:
        return value
    if valid.all() or valid.shape != value.shape[: value.dim() - events] or (mask & ~valid).any():
        return value
    usual = value[valid] if valid.any() else distribution.sample()
    usual = usual.reshape(-1, *distribution.event_shape)[0].to(value)
    return torch.where(valid[(..., *[None] * events)], value, usual)


class _Swapping(TorchFunctionMode):
    """Gives operations the sites' values in place of a module's weights, which stay unchanged."""

    def __init__(self, swaps: Mapping[int, Tensor]) -> None:
        super().__init__()
        self.swaps = swaps

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is Tensor.requires_grad:  # pyro.module asks for it
            return func(*args)
        named = {name: self._swapped(each) for name, each in (kwargs or {}).items()}
        return func(*map(self._swapped, args), **named)

    def _swapped(self, each: Any) -> Any:
        if type(each) in (list, tuple):
            return type(each)(map(self._swapped, each))
        return self.swaps.get(id(each), each)
