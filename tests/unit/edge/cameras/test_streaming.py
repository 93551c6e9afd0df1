import numpy as np
import pytest

from edge.cameras import streaming


class FakeSensor:
    """Serves as both the capture and the clock: each frame advances the time."""

    def __init__(self, fps, get_level):
        self._fps = fps
        self._get_level = get_level
        self.now_s = 0

    def read(self):
        self.now_s += 1 / self._fps
        return True, np.full((8, 8, 3), self._get_level(self.now_s), np.uint8)

    def monotonic(self):
        return self.now_s


@pytest.mark.parametrize("fps", [2, 30])
@pytest.mark.parametrize(
    ("get_level", "expected_level"),
    [
        pytest.param(lambda time_s: min(120, 40 * time_s), 120, id="rises slowly"),
        pytest.param(lambda time_s: 255 if time_s < 2.5 else 110, 110, id="starts overexposed"),
        pytest.param(lambda time_s: 120 + 100 * np.exp(-time_s) * np.cos(5 * time_s), 120, id="overshoots"),
        pytest.param(lambda _: 4, 4, id="night"),
    ],
)
def test_wait_for_exposure_returns_after_convergence_or_timeout(monkeypatch, fps, get_level, expected_level):
    sensor = FakeSensor(fps, get_level)
    monkeypatch.setattr(streaming, "time", sensor)
    streaming.wait_for_exposure(sensor)
    assert sensor.read()[1].mean() == pytest.approx(expected_level, abs=3)
    assert sensor.now_s <= streaming.EXPOSURE_TIMEOUT_S + 1
