"""How many threads this process can keep busy."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _groups(root: Path) -> Iterator[Path]:
    """The process's control groups and those above them, of version 2 and of version 1."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount, own = root / "sys/fs/cgroup" / controllers, Path(name.lstrip("/"))
                yield from (mount / group for group in (own, *own.parents))


def _quota(group: Path) -> float:
    for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):  # no limit is "max" or -1
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf


def usable_cores(root: Path = Path("/")) -> int:
    """A container's quota counts: threads beyond it would use it up by spinning."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min([cores, *map(_quota, _groups(root))]))
