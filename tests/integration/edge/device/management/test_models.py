import base64
import multiprocessing
import os
import shutil
import sys
from itertools import count

import pytest
from nacl.signing import SigningKey

from edge.device.config import ModelConfig
from edge.device.management import models as models_module
from edge.device.management.active_model import load_active_model
from edge.device.management.downloads import UpdateReceiver
from edge.device.management.models import ModelManager
from edge.inference.bundle import compute_checksum
from edge.protocol.updates import UpdateManifest, sign_update_manifest
from edge.utils.errors import TeawatchError
from tests.support.bundles import write_modified_bundle
from tests.support.photos import get_scene

PRIVATE_KEY = b"k" * 32
PUBLIC_KEY = base64.b64encode(bytes(SigningKey(PRIVATE_KEY).verify_key)).decode()
TEST_CHUNK_BYTES = 1_000_000


@pytest.fixture(autouse=True)
def skip_isolated_self_test(monkeypatch):
    """Loading the model still self-tests it, in this process."""
    monkeypatch.setattr(models_module, "call_isolated", lambda *_, **__: None)


def build_bundle(directory, name, members=None):
    path = write_modified_bundle(
        directory / "sent.teawatch", lambda manifest: manifest.update(name=name), members, only_variant="tflite-int8"
    )
    return path.read_bytes()


def read_model_files(state_dir):
    return {path: path.read_bytes() for path in (state_dir / "models").iterdir()}


class UpdateTarget:
    """The update components of a daemon. Each instance simulates one start."""

    def __init__(self, state_dir, public_key=PUBLIC_KEY, conf=None):
        self.notice_kinds = []
        self.model_config = ModelConfig(variant="tflite-int8", conf=conf)
        self.models = ModelManager(self.model_config, state_dir, lambda kind, _: self.notice_kinds.append(kind))
        self.receiver = UpdateReceiver(public_key, "block-7", self.models)

    @property
    def model_name(self):
        return self.models.detector.bundle.manifest.name

    def send_update(self, data, serial=1, private_key=PRIVATE_KEY, is_corrupted=False, max_chunks=99, **fields):
        """Sign and send `data`, and return the offsets that the receiver requested."""
        manifest_fields = {"sha256": compute_checksum(data), "size": len(data), "serial": serial, "device": "block-7"}
        signed_manifest = sign_update_manifest(UpdateManifest(**manifest_fields | fields), private_key)
        sent_data = data[:-1] + b"x" if is_corrupted else data
        status = self.receiver.start_transfer(signed_manifest)
        offsets = []
        while status["state"] == "receiving" and len(offsets) < max_chunks:
            offset = status["offset"]
            offsets.append(offset)
            status = self.receiver.add_chunk(offset, sent_data[offset : offset + TEST_CHUNK_BYTES])
        return offsets

    def confirm_update(self):
        for _ in range(10):
            self.models.record_success(self.models.detector)


def test_update_resumes_after_restart_and_persists_once_confirmed(tmp_path):
    data = build_bundle(tmp_path, "new")
    UpdateTarget(tmp_path).send_update(data, max_chunks=1)
    target = UpdateTarget(tmp_path)
    assert target.model_name == "starter"
    assert target.send_update(data, serial=2)[0] == TEST_CHUNK_BYTES
    assert target.model_name == "new"
    target.confirm_update()
    for _ in range(3):
        target = UpdateTarget(tmp_path)
        assert target.model_name == "new"
        assert target.models.update_status == "kept"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"private_key": b"x" * 32}, "not signed with this device's key"),
        ({"device": "block-8"}, "another device"),
        ({"size": 10**9}, "over the limit"),
        ({"serial": 5}, "already acted on"),
        ({"is_corrupted": True}, "not the bundle that was signed"),
    ],
)
def test_invalid_update_changes_nothing(tmp_path, options, expected_message):
    target = UpdateTarget(tmp_path)
    data = build_bundle(tmp_path, "other")
    target.send_update(build_bundle(tmp_path, "good"), serial=5)
    files_before = read_model_files(tmp_path)
    with pytest.raises(TeawatchError, match=expected_message):
        target.send_update(data, **{"serial": 6} | options)
    assert target.model_name == "good"
    assert read_model_files(tmp_path) == files_before


def test_update_is_rejected_without_public_key(tmp_path):
    with pytest.raises(TeawatchError, match="Updates are off"):
        UpdateTarget(tmp_path, public_key=None).send_update(b"data")
    assert not (tmp_path / "models").exists()


def test_update_is_not_installed_when_self_test_fails(tmp_path):
    target = UpdateTarget(tmp_path)
    with pytest.raises(TeawatchError, match="failed its self-test"):
        target.send_update(build_bundle(tmp_path, "bad", {"tflite-int8/model.tflite": b"junk"}))
    assert target.model_name == "starter"
    assert UpdateTarget(tmp_path).model_name == "starter"
    assert list(tmp_path.glob("models/*.teawatch")) == []


def test_update_is_rolled_back_after_crashes_but_not_after_clean_stops(tmp_path):
    target = UpdateTarget(tmp_path)
    target.send_update(build_bundle(tmp_path, "good"))
    target.confirm_update()
    data = build_bundle(tmp_path, "unstable")
    target.send_update(data, serial=2)
    for _ in range(3):
        target.models.record_clean_stop()
        target = UpdateTarget(tmp_path)
        assert target.model_name == "unstable"

    after_first_crash = UpdateTarget(tmp_path)
    assert after_first_crash.model_name == "unstable"
    assert after_first_crash.notice_kinds == []
    after_second_crash = UpdateTarget(tmp_path)
    assert after_second_crash.model_name == "good"
    assert after_second_crash.notice_kinds == ["update_rolled_back"]
    with pytest.raises(TeawatchError, match="already acted on"):
        UpdateTarget(tmp_path).send_update(data, serial=2)


def update_and_exit_at(exit_step, state_dir, data):
    """Send an update, and exit abruptly at file system call number `exit_step`."""
    models_module.call_isolated = lambda *_, **__: None
    target = UpdateTarget(state_dir)
    steps = count()

    def on_audit_event(event, arguments):
        is_state_access = event in ("open", "os.rename", "os.remove") and str(state_dir) in str(arguments[0])
        if is_state_access and next(steps) == exit_step:
            os._exit(9)

    sys.addaudithook(on_audit_event)
    target.send_update(data, serial=2)


def test_update_leaves_working_model_when_killed_at_any_step(tmp_path):
    initial_state_dir = tmp_path / "initial"
    initial_state_dir.mkdir()
    target = UpdateTarget(initial_state_dir)
    target.send_update(build_bundle(tmp_path, "old"))
    target.confirm_update()
    data = build_bundle(tmp_path, "new")
    frame = get_scene(0).render(1)
    model_names = []
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "edge.inference.runtimes.tflite"])
    for step in count():
        state_dir = shutil.copytree(initial_state_dir, tmp_path / f"step{step}")
        child = context.Process(target=update_and_exit_at, args=(step, state_dir, data))
        child.start()
        child.join()
        target = UpdateTarget(state_dir)
        model_names.append(target.model_name)
        assert child.exitcode in (0, 9)
        assert target.models.detector(frame).labels[:1] == ["mosquito_bug"]
        target.send_update(data, serial=3)
        assert target.model_name == "new"
        if child.exitcode == 0:
            break
    assert model_names == sorted(model_names, reverse=True)  # every "old" precedes every "new"
    assert set(model_names) == {"old", "new"}
    assert step > 10


@pytest.mark.parametrize(
    ("site_calibration", "expected_threshold", "expected_source"),
    [
        (None, 0.1, "[model] conf, in place of the bundle"),
        (
            {"frames": 300, "false_alarm_rate": 0.01, "calibrated_from": "starter@1"},
            0.77,
            "the bundle's calibration on 300 frames, in place of [model] conf = 0.1",
        ),
    ],
)
def test_conf_is_overridden_only_by_calibrated_update(tmp_path, site_calibration, expected_threshold, expected_source):
    def modify_manifest(manifest):
        manifest.update(site=site_calibration, classes=[info | {"threshold": 0.77} for info in manifest["classes"]])

    target = UpdateTarget(tmp_path, conf=0.1)
    assert set(target.models.detector.thresholds.values()) == {0.1}
    bundle_path = write_modified_bundle(tmp_path / "sent.teawatch", modify_manifest, only_variant="tflite-int8")
    target.send_update(bundle_path.read_bytes())
    for model in (target.models.active_model, load_active_model(target.model_config, tmp_path)):
        assert set(model.detector.thresholds.values()) == {expected_threshold}
        assert model.format_thresholds().endswith(f"{expected_threshold} (from {expected_source})")
