"""The board's temperature, throttling and supply voltage, from sysfs and a Raspberry Pi's firmware."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from edge.utils.system import read_system_file

# The low bits of a Pi's `get_throttled` flags give the current state: under-voltage, then three kinds of throttling.
_UNDER_VOLTAGE_MASK = 0x1
_THROTTLED_MASK = 0xE
# Other thermal zones can be powered off, or report a constant.
_CPU_THERMAL_ZONE = re.compile(r"cpu|soc|tj-|pkg", re.IGNORECASE)
_CPU_COOLING_DEVICE = re.compile("cpufreq|Processor")
_VOLTAGE_MONITOR = re.compile("rpi_volt")
_VCGENCMD_TIMEOUT_S = 2


@dataclass(frozen=True)
class HardwareStatus:
    """One reading of the board. A field is None if the board does not report it."""

    temperature_c: float | None
    throttled: bool | None
    under_voltage: bool | None


def read_hardware_status(sysfs_root: Path = Path("/sys")) -> HardwareStatus:
    """Read the highest CPU temperature, and whether the CPU is throttled or the supply voltage is too low."""

    def read_values(glob_pattern: str, name_file: str, name_pattern: re.Pattern[str]) -> list[int]:
        """Read the integer files whose sibling `name_file` matches `name_pattern`."""
        paths = sysfs_root.glob(glob_pattern)
        matching_paths = (path for path in paths if name_pattern.search(read_system_file(path.with_name(name_file))))
        return [int(text) for text in map(read_system_file, matching_paths) if re.fullmatch(r"-?\d+", text)]

    millidegrees = read_values("class/thermal/thermal_zone*/temp", "type", _CPU_THERMAL_ZONE)
    throttle_states = read_values("class/thermal/cooling_device*/cur_state", "type", _CPU_COOLING_DEVICE)
    voltage_alarms = read_values("class/hwmon/hwmon*/in0_lcrit_alarm", "name", _VOLTAGE_MONITOR)
    if (flags := _read_firmware_flags(sysfs_root)) is not None:
        throttle_states.append(flags & _THROTTLED_MASK)
        voltage_alarms.append(flags & _UNDER_VOLTAGE_MASK)
    return HardwareStatus(
        temperature_c=max(millidegrees) / 1000 if millidegrees else None,
        throttled=any(throttle_states) if throttle_states else None,
        under_voltage=any(voltage_alarms) if voltage_alarms else None,
    )


def _read_firmware_flags(sysfs_root: Path) -> int | None:
    """Read a Pi's throttling flags: from sysfs on older kernels, and from `vcgencmd` on newer ones."""
    text = next(map(read_system_file, sysfs_root.glob("devices/platform/soc*/*firmware/get_throttled")), "")
    if not text:
        try:
            result = subprocess.run(
                ["vcgencmd", "get_throttled"], capture_output=True, text=True, timeout=_VCGENCMD_TIMEOUT_S, check=False
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        text = result.stdout.strip().removeprefix("throttled=0x")
    return int(text, 16) if re.fullmatch("[0-9a-fA-F]+", text) else None
