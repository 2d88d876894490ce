"""Waiting for a device, and deciding whether a trial fits in the host's memory."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import torch

from autograd_lint.trials.errors import TooLarge, is_out_of_memory

# A trial may plan to use this share of the host memory that is free when it starts.
MEMORY_SHARE = 0.75
# Needs below this are not worth asking the system about.
_NEGLIGIBLE = 2**26
_ASSUMED_FREE = 8 * 2**30
# The files that hold a container's limit and its present use, in both versions of cgroups.
_CGROUP_FILES = (("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))


def synchronize(devices: Iterable[torch.device]) -> None:
    """Wait for all queued work, so that an error of a kernel is raised here and not at some later copy."""
    for device in devices:
        module = getattr(torch, device.type, None)
        if device.type != "cpu" and hasattr(module, "synchronize"):
            module.synchronize(*([] if device.type == "mps" else [device]))  # type: ignore[union-attr]
        elif device.type != "meta":
            torch.zeros(1, device=device).cpu()


def is_alive(devices: Iterable[torch.device]) -> bool:
    """Return whether the devices still work. After an illegal access, CUDA fails every call of the process."""
    try:
        synchronize(devices)
    except RuntimeError as error:
        return is_out_of_memory(error)
    return True


def require_host_memory(needed: float) -> None:
    """Raise TooLarge unless this many bytes fit. Linux answers a lack of memory by killing the process."""
    if needed > _NEGLIGIBLE and needed > (budget := MEMORY_SHARE * free_host_memory()):
        raise TooLarge(f"it needs about {needed / 2**30:.1f} GiB of host memory, and may use {budget / 2**30:.1f}")


def free_host_memory() -> int:
    """Return the bytes that this process can still take, or a cautious guess where the system does not say."""
    with suppress(OSError, StopIteration):
        rows = Path("/proc/meminfo").read_text(encoding="ascii").splitlines()
        available = next(int(row.split()[1]) * 1024 for row in rows if row.startswith("MemAvailable:"))
        return min([available, *_free_in_container()])
    with suppress(AttributeError, ValueError, OSError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    return _ASSUMED_FREE


def _free_in_container() -> list[int]:
    found = []
    for names in _CGROUP_FILES:
        # Without a limit, the file is missing or says "max".
        with suppress(OSError, ValueError):
            paths = [Path("/sys/fs/cgroup", name) for name in names]
            limit, used = (int(path.read_text(encoding="ascii")) for path in paths)
            rows = paths[0].with_name("memory.stat").read_text(encoding="ascii").splitlines()
            # Cached files count as used, although the kernel gives them up on demand.
            cached = sum(int(row.split()[1]) for row in rows if row.startswith(("inactive_file ", "active_file ")))
            found.append(limit - used + cached)
    return found
