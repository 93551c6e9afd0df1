"""The CSI cameras in a subprocess, against fakes of their drivers."""

import os

import numpy as np
import pytest

from edge.utils.errors import CameraError
from tests.support.commands import REPOSITORY
from tests.support.ip_cameras import read_first_frame

FAKES_DIRECTORY = REPOSITORY / "tests/support/fakes"
RED_CARD = np.full((48, 64, 3), (0, 0, 255))


@pytest.fixture(autouse=True)
def install_fake_drivers(monkeypatch):
    monkeypatch.syspath_prepend(FAKES_DIRECTORY)
    monkeypatch.setenv("PATH", f"{FAKES_DIRECTORY}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("index", "failure", "expected_message"),
    [
        (1, "loose_ribbon", r"Reseat its ribbon cable\.$"),
        (2, "", "No camera number 2"),
        (0, "busy", r"stop teawatch.* says: ERROR Camera Pipeline handler in use by another process\.$"),
        (0, "unexpected_exception", "ZeroDivisionError: a bug in the driver"),
    ],
)
def test_pi_camera_error_includes_driver_log(monkeypatch, index, failure, expected_message):
    monkeypatch.setenv("PICAMERA_FAILURE", failure)
    with pytest.raises(CameraError, match=expected_message):
        read_first_frame(f"picamera2:{index}")


def test_jetson_camera_uses_supported_frame_rate_and_waits_for_exposure():
    np.testing.assert_allclose(read_first_frame("csi:0", resolution=(64, 48)).image, RED_CARD, atol=3)


def test_jetson_camera_error_names_unsupported_frame_rate():
    with pytest.raises(CameraError, match="Frame Rate specified is greater than supported"):
        read_first_frame("csi:0", fps=30)
