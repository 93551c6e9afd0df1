import pytest

from edge.device.monitoring.hardware import HardwareStatus, read_hardware_status


@pytest.mark.parametrize(
    ("output", "throttled", "under_voltage"),
    [
        ("throttled=0x0", False, False),
        ("throttled=0x50000", False, False),
        ("throttled=0x50005", True, True),
        ("throttled=0xe0008", True, False),
        ("Can't open device file: /dev/vcio", None, None),
    ],
)
def test_read_hardware_status_falls_back_to_vcgencmd(tmp_path, monkeypatch, output, throttled, under_voltage):
    program = tmp_path / "vcgencmd"
    program.write_text(f'#!/bin/sh\necho "{output}"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_hardware_status(tmp_path) == HardwareStatus(None, throttled, under_voltage)
