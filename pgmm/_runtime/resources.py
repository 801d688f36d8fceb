"""What the work may use: a number of threads, a GPU, or a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pgmm._runtime.errors import InputError


@dataclass(frozen=True)
class Resources:
    """The arguments of :func:`using`, with the scheduler as a client.

    Attributes:
        forks: whether this thread may fork. A new thread starts without that.
    """

    jobs: int | None = None
    device: str = "cpu"
    client: Any = None
    forks: bool = False


_CURRENT: ContextVar[Resources | None] = ContextVar("resources", default=None)


def current() -> Resources:
    """What is in force here."""
    return _CURRENT.get() or Resources()


@contextmanager
def in_force(resources: Resources) -> Iterator[None]:
    """Replace all the resources for the block."""
    token = _CURRENT.set(resources)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def checked_device(device: str) -> str:
    """The name, if this machine has that device."""
    if device == "cpu":
        return device
    kind, colon, number = device.partition(":")
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    import torch

    if int(number or 0) >= torch.cuda.device_count():
        cause = "finds no such GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"the device {device} cannot be used, as torch {torch.__version__} {cause}; "
            "use the device cpu, or install a CUDA build on a machine with an NVIDIA GPU"
        )
    return device
