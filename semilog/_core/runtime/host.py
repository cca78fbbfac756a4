"""What the operating system tells about this machine and this process."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path

#: In bytes. The system grants requests that add up to more, and kills the process that uses them.
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """How many cores' worth of time a Linux container may use, rounded up, or 0 for no limit.

    joblib.cpu_count reads the same files, but takes longer to import than most solves take to run.
    """
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:  # versions 2, 1
        with suppress(OSError, ValueError):  # no limit is written as "max" or as -1
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            return max(ceil(int(quota) / int(period)), 0)
    return 0


def was_forked() -> bool:
    """Whether this process began as a copy of another. Only Linux tells."""
    try:
        after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return False
    return bool(int(after_name.split()[6]) & _FORKED_WITHOUT_EXEC)


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse at once what needs at least `size` bytes, unless the machine has them."""
    if size > MEMORY:
        raise MemoryError(
            f"{what} needs at least {size // 10**9:,} GB of memory, but this machine has "
            f"{MEMORY / 1e9:.1f} GB. {remedy}"
        )
