"""Live cameras as the daemon's capture loop opens, closes and reopens them."""

import signal
import time
from contextlib import closing
from itertools import islice

import psutil
import pytest

from edge.cameras import isolated
from edge.cameras.factory import open_camera
from edge.device.camera_config import CameraConfig
from edge.device.pipeline import capture as capture_module
from edge.device.pipeline.capture import CaptureLoop
from tests.support.ip_cameras import create_jpeg_response
from tests.support.servers import RtspServer, serve_http


@pytest.fixture(autouse=True)
def disable_reopen_delay(monkeypatch):
    monkeypatch.setattr(capture_module, "_REOPEN_DELAY_RANGE_S", (0, 0))


def create_capture_loop(is_hot=False, **settings):
    config = CameraConfig(**{"name": "north", "interval": 0} | settings)
    return CaptureLoop(config, lambda camera: open_camera(camera.resolved_source), lambda: None, lambda: is_hot)


def start_captures(**settings):
    return closing(iter(create_capture_loop(**settings)))


def list_camera_processes():
    return [child for child in psutil.Process().children() if "edge.cameras.isolated" in str(child.cmdline())]


def test_rtsp_camera_returns_latest_frames_and_recovers_from_hang_and_reboot(tmp_path, monkeypatch, caplog, capfd):
    with RtspServer(tmp_path) as server, start_captures(source=server.url) as captures:
        assert next(captures).frame.image.mean() == pytest.approx(50, abs=5)
        assert "hunter2" not in str([child.cmdline() for child in list_camera_processes()])

        server.grey_level = 200
        time.sleep(3)
        assert next(captures).frame.image.mean() == pytest.approx(200, abs=5)

        with monkeypatch.context() as patch:
            patch.setattr(isolated, "FRAME_TIMEOUT_S", 1)
            server.process.send_signal(signal.SIGSTOP)
            assert any(
                capture.quality_issue == "offline" and "hung" in capture.hint for capture in islice(captures, 20)
            )

        server.stop()
        assert "gives no stream" in next(captures).hint
        server.start()
        assert any(capture.frame for capture in islice(captures, 5))
    assert list_camera_processes() == []
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize(("interval_s", "expected_process_count"), [(600, 0), (1, 1)])
def test_camera_is_closed_between_frames_only_at_long_intervals(interval_s, expected_process_count):
    with (
        serve_http(lambda _: (200, {}, create_jpeg_response()[2])) as host,
        start_captures(source=f"http://{host}/", interval=interval_s) as captures,
    ):
        assert next(captures).quality_issue is None
        assert len(list_camera_processes()) == expected_process_count


def test_missing_camera_is_retried_and_logged_once(caplog):
    with start_captures(source="/dev/video987") as captures:
        assert [capture.quality_issue for capture in islice(captures, 2)] == ["offline"] * 2
    assert sum("There is no camera at /dev/video987" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("hour", "is_clock_synchronized", "is_hot", "expected_capture_count", "expected_delays_s"),
    [
        (12, True, False, 1, [0, 100]),
        (12, True, True, 1, [0, 200]),
        (3, True, False, 0, [0, 20]),
        (3, False, False, 1, [0, 100]),
    ],
)
def test_capture_loop_idles_outside_hours_and_slows_when_hot(
    monkeypatch, hour, is_clock_synchronized, is_hot, expected_capture_count, expected_delays_s
):
    monkeypatch.setattr(capture_module, "is_clock_synchronized", lambda: is_clock_synchronized)
    monkeypatch.setattr(capture_module.time, "localtime", lambda *_: time.gmtime(3600 * hour))
    loop = create_capture_loop(is_hot, source="simulated", interval=100, hours="6:00 - 18:00")
    delays_s = []

    def record_delay(delay_s):
        delays_s.append(delay_s)
        if len(delays_s) > 1:
            loop.stop()

    monkeypatch.setattr(loop._interrupt, "wait", record_delay)
    assert len(list(loop)) == expected_capture_count
    assert delays_s == pytest.approx(expected_delays_s, abs=9)
