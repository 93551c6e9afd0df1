"""Installation, confirmation and rollback of model updates. One atomic write of `slots.json` switches models."""

import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from edge.device.config import ModelConfig
from edge.device.management.active_model import (
    MODELS_DIRECTORY_NAME,
    SLOTS_FILE_NAME,
    UPDATE_CONFIRMED,
    UPDATE_PENDING_CONFIRMATION,
    UPDATE_ROLLED_BACK,
    ActiveModel,
    compute_score_floor,
    get_update_path,
    load_model,
    read_model_slots,
    select_update_variant,
)
from edge.device.management.rollback import INITIAL_UNCLEAN_START_COUNT, CrashCounter
from edge.device.notices import NoticeCallback
from edge.inference.bundle import Bundle
from edge.inference.detector import Detector
from edge.inference.variant_selection import get_load_timeout_s, time_variant
from edge.utils.errors import BundleError, RequestError, TeawatchError, summarize_error
from edge.utils.processes import call_isolated

_CONFIRMATION_FRAME_COUNT = 10

log = logging.getLogger(__name__)


class ModelManager:
    """Keeps the daemon's `active_model`: the configured bundle, or the last update that works.

    `minimum_thresholds` has the lowest threshold that any camera sets, by class.
    """

    def __init__(
        self,
        model_config: ModelConfig,
        state_dir: Path,
        send_notice: NoticeCallback,
        minimum_thresholds: Mapping[str, float] | None = None,
    ) -> None:
        self._model_config = model_config
        self._state_dir = state_dir
        self._directory = state_dir / MODELS_DIRECTORY_NAME
        self._send_notice = send_notice
        self._minimum_thresholds = minimum_thresholds or {}
        self._lock = threading.Lock()
        self.slots = read_model_slots(model_config, state_dir)
        self._success_count = self.slots.success_count
        self._crash_counter = CrashCounter(
            get_count=lambda: self.slots.unclean_start_count if self._is_pending_confirmation else None,
            save_count=lambda count: self._try_save_slots(unclean_start_count=count, success_count=self._success_count),
            roll_back=lambda: self._revert_slots("the daemon kept crashing with it"),
        )
        self._crash_counter.record_start()
        self.active_model = self._load_with_fallback()

    @property
    def detector(self) -> Detector:
        """The active model's detector."""
        return self.active_model.detector

    @property
    def update_status(self) -> str | None:
        """The status of the last update, or None if there was none."""
        return self.slots.update_status

    @property
    def _is_pending_confirmation(self) -> bool:
        return self.slots.update_status == UPDATE_PENDING_CONFIRMATION

    def get_update_path(self, sha256: str) -> Path:
        """Return the path at which `install_update` expects the bundle whose checksum is `sha256`."""
        return get_update_path(self._state_dir, sha256)

    def install_update(self, sha256: str, serial: int) -> None:
        """Self-test a downloaded bundle and switch to it. If this raises, the active model is unchanged."""
        # An update that is itself unconfirmed is not a safe fallback.
        fallback_sha256 = self.slots.previous_sha256 if self._is_pending_confirmation else self.slots.current_sha256
        try:
            bundle = Bundle(self.get_update_path(sha256))
            # Without a configured variant, loading already tests each variant in a subprocess.
            if variant := select_update_variant(self._model_config, bundle):
                call_isolated(time_variant, get_load_timeout_s(variant), path=str(bundle.path), variant=variant)
            model = self._load_model(sha256, self._minimum_thresholds)
        except TeawatchError as error:
            with self._lock:
                self._save_slots(last_serial=serial)
            self._delete_unused_bundles()
            raise BundleError(f"The update failed its self-test, so nothing has changed: {error}") from None
        with self._lock:
            self._save_slots(
                last_serial=serial,
                current_sha256=sha256,
                previous_sha256=fallback_sha256,
                update_status=UPDATE_PENDING_CONFIRMATION,
                unclean_start_count=INITIAL_UNCLEAN_START_COUNT,
                success_count=0,
            )
            self.active_model = model
            self._success_count = 0
        self._delete_unused_bundles()
        text = f"Now running {bundle.model_id} as {model.detector.variant}. Thresholds: {model.format_thresholds()}."
        self._send_notice("update_installed", text)

    def roll_back(self) -> None:
        """Return to the previous model on the owner's command. If this raises, the active model is unchanged."""
        if not self.slots.current_sha256:
            raise RequestError("It runs the model that its config names, so there is no update to roll back.")
        model = self._load_model(self.slots.previous_sha256, self._minimum_thresholds)
        with self._lock:
            self._revert_slots("the owner ordered it")
            self.active_model = model
        self._delete_unused_bundles()

    def advance_serial(self, serial: int) -> None:
        """Reject every update manifest at or below `serial` from now on."""
        with self._lock:
            self._save_slots(last_serial=max(serial, self.slots.last_serial))

    def set_minimum_thresholds(self, minimum_thresholds: Mapping[str, float]) -> None:
        """Set the cameras' lowest thresholds, and reload the model if that changes its score floor."""
        thresholds = self.active_model.thresholds
        old_score_floor = compute_score_floor(thresholds, self._minimum_thresholds)
        if compute_score_floor(thresholds, minimum_thresholds) != old_score_floor:
            self.active_model = self._load_model(self.slots.current_sha256, minimum_thresholds)
        self._minimum_thresholds = minimum_thresholds

    def record_success(self, detector: Detector) -> None:
        """Count a frame that `detector` processed, and confirm a pending update after enough of them."""
        with self._lock:
            if self._is_pending_confirmation and detector is self.detector:
                self._success_count += 1
                if self._success_count >= _CONFIRMATION_FRAME_COUNT:
                    self._try_save_slots(update_status=UPDATE_CONFIRMED, unclean_start_count=0)

    def record_clean_stop(self) -> None:
        """Reset the crash count of a pending update, and save its count of successful frames."""
        with self._lock:
            self._crash_counter.record_clean_stop()

    def _load_with_fallback(self) -> ActiveModel:
        while self.slots.current_sha256:
            try:
                return self._load_model(self.slots.current_sha256, self._minimum_thresholds)
            except TeawatchError as error:
                self._revert_slots(str(error))
        return self._load_model(None, self._minimum_thresholds)

    def _load_model(self, sha256: str | None, minimum_thresholds: Mapping[str, float]) -> ActiveModel:
        update_path = self.get_update_path(sha256) if sha256 else None
        return load_model(self._model_config, update_path, self._state_dir, minimum_thresholds)

    def _revert_slots(self, reason: str) -> None:
        self._try_save_slots(
            current_sha256=self.slots.previous_sha256,
            previous_sha256=None,
            update_status=UPDATE_ROLLED_BACK,
            unclean_start_count=0,
        )
        self._send_notice("update_rolled_back", f"Went back to the model before the last update: {reason.rstrip('.')}.")

    def _save_slots(self, **changes: object) -> None:
        slots = self.slots.replace_fields(**changes)
        slots.write_file(self._directory / SLOTS_FILE_NAME)
        self.slots = slots

    def _try_save_slots(self, **changes: object) -> None:
        """Save `changes`, or apply them in memory if the disk fails, which must not stop a working model."""
        try:
            self._save_slots(**changes)
        except OSError as error:
            log.warning("Cannot write to %s: %s", self._directory, summarize_error(error))
            self.slots = self.slots.replace_fields(**changes)

    def _delete_unused_bundles(self) -> None:
        for path in self._directory.glob("*.teawatch"):
            if path.stem not in (self.slots.current_sha256, self.slots.previous_sha256):
                with suppress(OSError):
                    path.unlink()
