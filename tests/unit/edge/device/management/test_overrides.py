import threading
import time

import pytest

from edge.cameras.factory import open_camera
from edge.device.camera_config import CameraConfig
from edge.device.management.command_store import CommandStore
from edge.device.management.overrides import OverrideManager
from edge.device.pipeline.capture import CaptureLoop
from edge.protocol.signed_commands import SettingsTask
from edge.utils.errors import BundleError, TeawatchError

PATH_ZONE = {"name": "path", "points": [[0, 0.8], [1, 1]], "ignore": True}
SELF_INTERSECTING_ZONE = {"name": "bow", "points": [[0, 0], [1, 1], [1, 0], [0, 1]]}


@pytest.fixture
def notice_kinds():
    return []


@pytest.fixture
def start_manager(tmp_path, notice_kinds):
    """Each call simulates a start of the daemon after an unclean stop."""

    def start(device_id="block-7", **file_values):
        camera = CameraConfig(**{"name": "north", "source": "simulated", "interval": 600} | file_values)
        return OverrideManager([camera], CommandStore(tmp_path, device_id), lambda kind, _: notice_kinds.append(kind))

    return start


def apply_settings(manager, **fields):
    manager.apply_task(SettingsTask(**fields), ["leaf_rust", "mosquito_bug"])


def confirm_change(manager):
    manager.update_confirmation(time.monotonic(), stopping=True)


def get_interval_s(manager):
    return manager.cameras[0].resolved_source.interval_s


def test_overrides_accumulate_and_persist_across_restarts(start_manager):
    manager = start_manager()
    apply_settings(manager, thresholds={"leaf_rust": 0.6}, hours="06:00-18:00", zones=[PATH_ZONE])
    apply_settings(manager, thresholds={"mosquito_bug": 0.3}, latitude=-0.4, longitude=35.3)
    confirm_change(manager)
    for _ in range(4):
        (camera,) = start_manager().cameras
    assert camera.thresholds == {"leaf_rust": 0.6, "mosquito_bug": 0.3}
    assert not camera.is_active(5 * 60)
    assert camera.zone[0].name == "path"
    assert camera.latitude == -0.4


def test_file_edit_permanently_cancels_override_of_that_key_only(start_manager):
    manager = start_manager()
    apply_settings(manager, interval=60, block="7")
    confirm_change(manager)
    manager = start_manager(interval=300)
    assert get_interval_s(manager) == 300
    assert manager.cameras[0].block == "7"
    assert get_interval_s(start_manager()) == 600


def test_change_is_rolled_back_after_repeated_crashes(start_manager, notice_kinds):
    manager = start_manager()
    apply_settings(manager, interval=60)
    confirm_change(manager)
    apply_settings(manager, interval=0)
    assert [get_interval_s(start_manager()) for _ in range(4)] == [0, 60, 60, 60]
    assert notice_kinds[-1] == "settings_rolled_back"


def test_change_is_rolled_back_when_on_change_raises(start_manager):
    attempted_intervals = []

    def apply_cameras(cameras):
        attempted_intervals.append(cameras[0].interval)
        if cameras[0].interval == 0:
            raise BundleError("No memory.")

    manager = start_manager()
    manager.on_change = apply_cameras
    with pytest.raises(TeawatchError, match="rolled back"):
        apply_settings(manager, interval=0)
    assert attempted_intervals == [0, 600]
    assert get_interval_s(manager) == 600
    assert get_interval_s(start_manager()) == 600


@pytest.mark.parametrize(
    "invalid_fields",
    [{"zones": [SELF_INTERSECTING_ZONE]}, {"remove_zones": ["none"]}, {"latitude": 3}, {"cameras": "south"}],
)
def test_apply_task_changes_nothing_when_partly_invalid(start_manager, invalid_fields):
    manager = start_manager()
    with pytest.raises(TeawatchError):
        apply_settings(manager, interval=60, **invalid_fields)
    assert get_interval_s(manager) == 600
    assert get_interval_s(start_manager()) == 600


def test_roll_back_undoes_last_change_and_reset_undoes_all(start_manager):
    manager = start_manager()
    for interval in (60, 30, 30):
        apply_settings(manager, interval=interval)
    manager.roll_back()
    assert get_interval_s(manager) == 60
    apply_settings(manager, reset=True)
    assert get_interval_s(manager) == 600


def test_overrides_are_ignored_when_file_is_cloned_or_corrupt(start_manager, tmp_path):
    apply_settings(start_manager(), interval=60)
    assert get_interval_s(start_manager("block-8")) == 600
    (tmp_path / "orders.json").write_text("{")
    assert get_interval_s(start_manager()) == 600
    assert CommandStore(tmp_path, "block-7").state.last_serial > 1000 * (time.time() - 60)


def test_new_interval_takes_effect_before_old_interval_ends(start_manager):
    manager = start_manager()
    capture_loop = CaptureLoop(
        manager.cameras[0],
        open_camera=lambda camera: open_camera(camera.resolved_source),
        get_detector=lambda: None,
        is_hot=lambda: False,
    )
    captures = iter(capture_loop)
    next(captures)
    apply_settings(manager, interval=0)
    threading.Timer(0.05, capture_loop.configure, manager.cameras).start()
    assert [next(captures).is_on_demand for _ in range(2)] == [False, False]
