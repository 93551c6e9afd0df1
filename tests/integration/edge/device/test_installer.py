"""The generated units, checked by systemd. `edge install` itself runs in benchmarks/reliability/under_systemd.sh."""

import re
import subprocess
from pathlib import Path

from edge.device.installer import render_service_unit, render_timer_unit
from tests.support.commands import build_command
from tests.support.tools import require_tool


def run_systemd_analyze(*arguments):
    return subprocess.run([require_tool("systemd-analyze"), *arguments], capture_output=True, text=True)


def assert_valid_units(*unit_paths):
    result = run_systemd_analyze("verify", *unit_paths)
    assert result.returncode == 0, result.stderr
    assert "teawatch" not in result.stderr


def test_service_unit_is_valid_with_exposure_at_most_3(tmp_path):
    executable = tmp_path / "tea 100%" / "edge"
    executable.parent.mkdir()
    executable.symlink_to(Path(*build_command("edge")))
    unit_path = tmp_path / "teawatch.service"
    unit_path.write_text(render_service_unit(executable, ["video"]))
    assert_valid_units(unit_path)
    report = run_systemd_analyze("security", "--offline=true", unit_path).stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 3.0


def test_timer_unit_is_valid_and_its_service_runs_once(tmp_path):
    service_text = render_service_unit(Path(*build_command("edge")), ["video"], 20)
    timer_text = render_timer_unit(20)
    (tmp_path / "teawatch.service").write_text(service_text)
    (tmp_path / "teawatch.timer").write_text(timer_text)
    assert_valid_units(tmp_path / "teawatch.service", tmp_path / "teawatch.timer")
    assert "run --once --every 20 --config" in service_text
    assert "Restart=" not in service_text
    assert "network-online" in service_text
    assert "OnUnitActiveSec=20min" in timer_text
