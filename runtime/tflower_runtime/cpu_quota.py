"""The share of the processors' time that Linux's control groups allow this process."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
"""For each version's file system. Together they hold a quota and its period, in microseconds."""


def quota_in_cores(process: Path = Path("/proc/self")) -> int | None:
    """The lowest quota of the process's group and of those above it, rounded up, if any has one."""
    try:
        quotas = [_quota(files) for files in _quota_files(process)]
    except (OSError, ValueError):
        return None
    return min(filter(None, quotas), default=None)


def _quota(files: list[Path]) -> int | None:
    # A group without a quota has `max` or -1 in its place, or lacks the files.
    with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
        quota, period = (int(word) for file in files for word in file.read_text().split())
        return -(-quota // period) if quota > 0 else None
    return None


def _quota_files(process: Path) -> Iterator[list[Path]]:
    """proc(5) and cgroups(7) describe the two lists that say where they are."""
    groups = {}
    for line in (process / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (process / "mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if system[:1] == ["cgroup2"] or (
            system[:1] == ["cgroup"] and "cpu" in system[-1].split(",")
        ):
            root, folder = map(_unescaped, mount[3:5])
            group = groups.get(system[0])
            # A container may see only the part of the tree that starts at its own group.
            if group and group.is_relative_to(root):
                inside = group.relative_to(root)
                for level in (inside, *inside.parents):
                    yield [Path(folder, level, name) for name in _QUOTA_FILES[system[0]]]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)
