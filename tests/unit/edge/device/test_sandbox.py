import re
from pathlib import Path

from edge.device.installer import render_service_unit
from edge.device.sandbox import parse_sandbox_settings


def test_sandbox_settings_include_drop_ins_and_exclude_lifecycle_directives():
    drop_in = "# /etc/systemd/system/teawatch.service.d/a.conf\n[Service]\nLoadCredential = a:\\\n/root/a\n"
    settings = parse_sandbox_settings(f"{render_service_unit(Path('/opt/edge'), ['video'])}\n{drop_in}")
    assert {"User=teawatch", "SupplementaryGroups=video", "ProtectSystem=strict"} <= set(settings)
    assert settings[-1].split() == ["LoadCredential=a:", "/root/a"]
    assert [line for line in settings if re.match("Exec|Type|Restart=|Watchdog|RuntimeDir|WantedBy", line)] == []
