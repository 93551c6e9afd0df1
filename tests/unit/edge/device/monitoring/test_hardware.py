from edge.device.monitoring.hardware import HardwareStatus, read_hardware_status


def test_read_hardware_status_returns_none_without_sensors(tmp_path):
    assert read_hardware_status(tmp_path) == HardwareStatus(None, None, None)


def test_read_hardware_status_parses_raspberry_pi_sysfs(tmp_path):
    for path, text in {
        "class/thermal/thermal_zone0/type": "cpu-thermal",
        "class/thermal/thermal_zone0/temp": "71500",
        "class/thermal/thermal_zone1/type": "PMIC-Die",
        "class/thermal/thermal_zone1/temp": "100000",
        "devices/platform/soc/soc:firmware/get_throttled": "60001",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert read_hardware_status(tmp_path) == HardwareStatus(71.5, throttled=False, under_voltage=True)
