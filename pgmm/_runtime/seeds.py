"""Repeatable draws from torch's global generators."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pgmm._runtime.locks import exclusive
from pgmm._runtime.resources import current


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's and those of GPUs in use, and leave the caller's random state as it was.

    ``torch.manual_seed`` would also queue a seed for GPUs that start later, which nothing undoes.
    """
    in_use = torch.cuda.is_initialized() or current().device.startswith("cuda")
    gpus = range(torch.cuda.device_count() if in_use else 0)
    with exclusive(), torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield
