"""The environment variables, and what the machine says about this process."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from offload.errors import ClauseError

T = TypeVar("T")

# Each launcher's variables for a rank's number on its node, and for how many ranks share the node.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)
_WORLD_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")


@dataclass(frozen=True)
class Settings:
    """One reading of the environment. docs/settings.md describes each variable."""

    backend: str
    devices: tuple[int, ...] | None  # None means all devices.
    emulated_devices: int
    emulated_concurrent_managed: bool
    emulated_seed: int | None
    memory_limit: int | None
    pinned_limit: int
    copy_threads: int | None
    init: str
    report: int
    trace: str | None
    check: bool
    jit: bool | None
    kernels: bool | None  # None means wherever the device has them.
    progress: bool
    random: str
    rank: int | None
    local_rank: int
    local_size: int


def read_settings() -> Settings:
    """Reads every variable, and raises a `ClauseError` that names a bad one."""
    local_rank, local_size = _place_on_node()
    return Settings(
        backend=_read("BACKEND", _one_of("auto", "cuda", "emulated"), "auto"),
        devices=_read("DEVICES", _device_numbers, None),
        emulated_devices=_read("EMULATED_DEVICES", _count, 1),
        emulated_concurrent_managed=_read("EMULATED_CONCURRENT_MANAGED", _switch, True),
        emulated_seed=_read("EMULATED_SEED", _seed, None),
        memory_limit=_read("MEMORY_LIMIT", parse_size, None),
        pinned_limit=_read("PINNED_LIMIT", parse_size, host_memory() // 2),
        copy_threads=_read("COPY_THREADS", _count, None),
        init=_read("INIT", _one_of("on_start", "on_offload", "on_offload_all"), "on_offload"),
        report=int(_read("REPORT", _one_of("0", "1", "2", "3"), "0")),
        trace=_read("TRACE", str, None),
        check=_read("CHECK", _switch, False),
        jit=_read("JIT", _switch, None),
        kernels=_read("KERNELS", _switch, None),
        progress=_read("PROGRESS", _switch, False),
        random=_read("RANDOM", _one_of("device", "numpy"), "device"),
        rank=next((int(t) for n in _WORLD_RANKS if (t := os.environ.get(n, "")).isdecimal()), None),
        local_rank=local_rank,
        local_size=local_size,
    )


def cache_directory() -> Path:
    """Where builds are kept between runs."""
    if chosen := os.environ.get("OFFLOAD_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "offload"


def parse_size(text: str) -> int:
    """The number of bytes in a size such as `512M`, `1.5G` or `2GiB`.

    Units are powers of 1024, and a bare number counts bytes.
    """
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*(?:([KMGT])(?:i?B)?|B)?", text.strip(), re.I)
    if match:
        size = int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))
        if size:
            return size
    raise ValueError("a size above zero, such as 512M or 2G")


def host_memory() -> int:
    """Bytes of memory that this process may use, or a guess where the system does not say."""
    try:
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        return 16 << 30
    return min([physical, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")])


def usable_cpus(local_size: int) -> int:
    """The CPUs that this process may keep busy, when `local_size` ranks share the node."""
    mine = node = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        mine = len(os.sched_getaffinity(0))
        try:  # A launcher that binds each rank to some CPUs still has all of the job's CPUs itself.
            node = max(mine, len(os.sched_getaffinity(os.getppid())))
        except OSError:
            node = mine
    return max(1, min(mine, min(node, _cpu_quota() or node) // local_size))


def _cpu_quota() -> int | None:
    found = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return max(1, found[0] // found[1]) if found and found[0] > 0 else None


def _cgroup(*names: str) -> list[int]:
    """The numbers in the named cgroup files, or an empty list if the container sets no limit."""
    try:
        texts = [Path("/sys/fs/cgroup", name).read_text() for name in names]
        return [int(word) for text in texts for word in text.split()]
    except (OSError, ValueError):  # There is no such controller, or its limit is "max".
        return []


def _place_on_node() -> tuple[int, int]:
    for rank_name, size_name in _LAUNCHERS:
        rank = os.environ.get(rank_name, "")
        if rank.isdecimal():
            # Slurm lists the task count of every node, as in "4(x2),3", and the first node is the
            # fullest. Slurm also gives a rank to a batch script, which is one process however many
            # tasks the job has.
            size = os.environ.get(size_name, "")
            if not size and rank_name != "SLURM_LOCALID":
                size = os.environ.get("SLURM_TASKS_PER_NODE", "")
            digits = re.match(r"\d+", size)
            return int(rank), max(int(rank) + 1, int(digits[0]) if digits else 1)
    return 0, 1


def _read(suffix: str, parse: Callable[[str], T], default: T) -> T:
    name = f"OFFLOAD_{suffix}"
    text = os.environ.get(name, "").strip()
    try:
        return parse(text) if text else default
    except ValueError as expected:
        raise ClauseError(f"{name}={text!r} is not valid: expected {expected}") from None


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError("one of " + ", ".join(words))
        return text.lower()

    return parse


def _switch(text: str) -> bool:
    return _one_of("0", "1")(text) == "1"


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise ValueError("a whole number from 1 to 1024")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("a whole number")
    return int(text)


def _device_numbers(text: str) -> tuple[int, ...]:
    if text.lower() == "none":
        return ()
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() for word in words):
        raise ValueError("device numbers with commas, such as 0,2, or none")
    return tuple(dict.fromkeys(map(int, words)))
