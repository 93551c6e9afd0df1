"""Information about the host's hardware and this process."""

import os
import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil

# The instruction set extensions that determine INT8 speed and rounding.
_INT8_CPU_FLAGS = ("avx2", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def get_software_version() -> str:
    """Return the installed version of teawatch."""
    return metadata.version("teawatch")


def read_system_file(path: str | Path) -> str:
    """Return the stripped text of a file in /proc or /sys, or an empty string if it cannot be read."""
    try:
        return Path(path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _read_cpuinfo_field(field_pattern: str) -> str:
    match = re.search(rf"^(?:{field_pattern})\s*: (.*)$", read_system_file("/proc/cpuinfo"), re.MULTILINE)
    return match[1] if match else ""


def describe_hardware() -> str:
    """Return the board or processor model, with its architecture, core count and INT8 instruction sets."""
    model = read_system_file("/proc/device-tree/model") or _read_cpuinfo_field("model name") or platform.processor()
    cpu_flags = _read_cpuinfo_field("flags|Features").split()
    int8_flags = [flag for flag in _INT8_CPU_FLAGS if flag in cpu_flags]
    return f"{model} ({', '.join([platform.machine(), f'{count_usable_cores()} cores', *int8_flags])})"


def get_peak_memory_mb() -> float:
    """Return this process's peak resident memory, in MB. Unlike `getrusage`, it excludes the parent's peak."""
    match = re.search(r"VmHWM:\s*(\d+) kB", read_system_file("/proc/self/status"))
    return (int(match[1]) * 1024 if match else int(psutil.Process().memory_info().rss)) / 1e6
