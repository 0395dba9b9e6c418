"""The cores and memory that this process may really use, also inside a container."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_ASSUMED_FREE_BYTES = 2 << 30
_sharers = 1


def share_cores(processes: int) -> None:
    """This process is one of so many workers on its machine."""
    global _sharers
    _sharers = processes


def core_count() -> int:
    return max(1, _machine_cores() // _sharers)


def _machine_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def free_host_bytes() -> int:
    free = _ASSUMED_FREE_BYTES
    with suppress(OSError, ValueError, IndexError):
        free = 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    with suppress(OSError, ValueError):
        free = min(free, int((_CGROUP / "memory.max").read_text()))
    return free
