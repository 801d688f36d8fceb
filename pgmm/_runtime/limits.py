"""Refusing work that cannot fit in memory, before the memory is taken."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pgmm._runtime.errors import InputError

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_size() -> float:
    """The bytes that this process can have at most, as far as the system says."""
    sizes = [math.inf, *_group_limits()]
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


def _group_limits() -> Iterator[int]:
    """Those of the process's control groups and all above them, which psutil and joblib ignore."""
    with suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents) if name else ():
                with suppress(OSError, ValueError):  # no limit is written as "max"
                    yield int((MOUNT / controller / group / str(name)).read_text())
