"""Refusing work that cannot fit in memory, before the memory is taken."""

import os
from contextlib import suppress

from pgmm._runtime.cgroups import memory_limit
from pgmm._runtime.errors import InputError


def memory_size() -> float:
    """The bytes that this process can have at most, as far as the system says."""
    sizes = [memory_limit()]
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ImportError):
        import resource

        sizes += [resource.getrlimit(k)[0] for k in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(size for size in sizes if size > 0)


def check_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse ``what`` if it takes more bytes than there are."""
    if needed > (size := memory_size()):
        raise InputError(
            f"{what} would take about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{size / 1e9:,.1f}; {remedy}"
        )
