"""Against a fake of picamera2."""

import numpy as np
import pytest

from edge.cameras import picamera2
from edge.cameras.factory import open_in_process
from edge.utils.errors import CameraError
from tests.support.commands import REPOSITORY
from tests.support.ip_cameras import read_first_frame

RED_CARD = np.full((48, 64, 3), (0, 0, 255))
DEFOCUSED_LEVEL = 128


@pytest.fixture(autouse=True)
def install_fake_driver(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tests/support/fakes")
    monkeypatch.setattr(picamera2, "_EXPOSURE_DELAY_S", 0)


@pytest.mark.parametrize(("index", "failure"), [(0, ""), (1, ""), (0, "endless_scan"), (0, "no_af_state")])
def test_read_returns_full_size_bgr_frame_for_any_autofocus_result(monkeypatch, index, failure):
    monkeypatch.setenv("PICAMERA_FAILURE", failure)
    np.testing.assert_array_equal(read_first_frame(f"picamera2:{index}", open_in_process).image, RED_CARD)


def test_manual_focus_sets_lens_position():
    np.testing.assert_array_equal(read_first_frame("picamera2:0", open_in_process, focus_metres=0.5).image, RED_CARD)
    assert (read_first_frame("picamera2:0", open_in_process, focus_metres=2).image == DEFOCUSED_LEVEL).all()


def test_manual_focus_raises_without_focus_motor():
    with pytest.raises(CameraError, match="no focus motor"):
        read_first_frame("picamera2:1", open_in_process, focus_metres=0.5)
