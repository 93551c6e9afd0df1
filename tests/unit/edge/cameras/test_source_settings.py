"""Which config keys apply to which source type."""

import pytest
from pydantic import ValidationError

from edge.device.camera_config import CameraConfig


@pytest.mark.parametrize(
    ("source", "settings", "expected_message"),
    [
        ("http://camera/?password={password}", {}, "Add a password_file"),
        ("http://camera/?password=", {"password_file": "secret"}, "put {password} where"),
        ("rtsps://camera/", {"fingerprint": "ab" * 32}, "only to https://"),
        ("https://camera/", {"fingerprint": "AB:" * 19 + "AB"}, "not a SHA-256"),
        ("csi:0", {"focus_metres": 1}, "only to picamera2"),
        ("/dev/video0", {"fps": 5}, "`interval` sets how often"),
    ],
)
def test_camera_config_rejects_setting_without_effect(source, settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        CameraConfig(name="north", source=source, **settings)
