"""The limits that Linux's control groups, of either version, set on this process."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> float:
    """The memory that control groups allow this process, in bytes, or infinity."""
    names = "memory.max", "memory.limit_in_bytes"
    found = (size for group in _groups("memory") for size in _numbers(group, names))
    return min(found, default=math.inf)


def cpu_quota() -> float:
    """The number of cores that control groups allow this process, or infinity."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    pairs = (pair for group in _groups("cpu") if len(pair := _numbers(group, names)) == 2)
    return min((quota / period for quota, period in pairs), default=math.inf)


def _groups(controller: str) -> Iterator[Path]:
    """The process's control groups, and those above them. A container may see only the top."""
    with suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (MOUNT / controllers / group for group in (own, *own.parents))


def _numbers(group: Path, names: tuple[str, ...]) -> list[int]:
    """The numbers in a group's files. No limit is written as "max" or -1, and left out."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
