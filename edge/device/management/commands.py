"""Handlers of the unsigned remote requests: rate-limited commands, pushed update chunks and verdicts."""

import base64
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError

from edge.device.management.downloads import UpdateReceiver
from edge.device.management.models import ModelManager
from edge.device.management.worker import Worker
from edge.device.mqtt.limits import DataBudget, TokenBucket
from edge.device.mqtt.publisher import Publisher
from edge.device.pipeline.camera_pipeline import CameraPipeline
from edge.device.storage.samples import SampleStore
from edge.inference.runtimes.registry import get_runtime_versions
from edge.protocol.messages.base import MAX_TEXT_LENGTH
from edge.protocol.messages.device import Command, Health, Reply
from edge.protocol.messages.journal import VerdictList
from edge.protocol.topics import REPLY, VERDICTS, build_device_topic, build_evidence_topic
from edge.protocol.updates import CHUNK_BYTES, StaleSerialError, unpack_chunk
from edge.utils.errors import RequestError, TeawatchError, summarize_error, summarize_validation_error
from edge.utils.system import describe_hardware

ReplyResult = dict[str, Any]

_MAX_REQUEST_BYTES = 300_000
_MAX_PENDING_JOBS = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Action:
    handler: Callable[[Command], ReplyResult]
    rate_limit: TokenBucket


class CommandHandler:
    """Executes unsigned requests on the worker's thread, and publishes the replies.

    The `on_*` methods are the MQTT handlers. `read_log_tail` takes a line count.
    """

    def __init__(
        self,
        *,
        device_id: str,
        publisher: Publisher,
        budget: DataBudget,
        worker: Worker,
        pipelines: Sequence[CameraPipeline],
        models: ModelManager,
        update_receiver: UpdateReceiver,
        sample_store: SampleStore,
        build_health: Callable[[], Health],
        read_log_tail: Callable[[int], list[str]],
    ) -> None:
        self._device_id = device_id
        self._publisher = publisher
        self._budget = budget
        self._worker = worker
        self._pipelines = {pipeline.camera.name: pipeline for pipeline in pipelines}
        self._models = models
        self._update_receiver = update_receiver
        self._sample_store = sample_store
        self._build_health = build_health
        self._read_log_tail = read_log_tail
        # One entry for each value of `Command.action`.
        self._actions = {
            "photo": _Action(self._send_snapshot, TokenBucket(capacity=5, refill_interval_s=60)),
            "diagnostics": _Action(self._collect_diagnostics, TokenBucket(capacity=10, refill_interval_s=30)),
            "frames": _Action(self._list_samples, TokenBucket(capacity=5, refill_interval_s=60)),
            "frame": _Action(self._read_sample_chunk, TokenBucket(capacity=500, refill_interval_s=0.2)),
            "logs": _Action(self._read_logs, TokenBucket(capacity=5, refill_interval_s=60)),
            "update": _Action(self._start_update, TokenBucket(capacity=30, refill_interval_s=10)),
        }
        self._error_reply_limit = TokenBucket(capacity=20, refill_interval_s=30)

    def on_command(self, payload: bytes) -> None:
        """Queue a JSON Command."""
        self._enqueue_request(self._execute_command, payload)

    def on_chunk(self, payload: bytes) -> None:
        """Queue a binary chunk of a pushed update."""
        self._enqueue_request(self._add_update_chunk, payload)

    def on_verdicts(self, payload: bytes) -> None:
        """Queue a JSON VerdictList."""
        self._enqueue_request(self._apply_verdicts, payload)

    def _enqueue_request(self, handler: Callable[[bytes], None], payload: bytes) -> None:
        if len(payload) <= _MAX_REQUEST_BYTES and self._worker.pending_job_count < _MAX_PENDING_JOBS:
            self._worker.submit_job(partial(handler, payload))

    def _execute_command(self, payload: bytes) -> None:
        try:
            command = Command.model_validate_json(payload)
        except ValidationError as error:
            self._publish_error("", f"Not a command. {summarize_validation_error(error)}.")
            return
        action = self._actions[command.action]
        if action.rate_limit.try_acquire():
            self._run_and_reply(command.id, partial(action.handler, command))
        else:
            message = f"Too many requests. Try again in {action.rate_limit.refill_interval_s:g} s."
            self._publish_error(command.id, message, retry=True)

    def _add_update_chunk(self, payload: bytes) -> None:
        if chunk := unpack_chunk(payload):
            request_id, offset, data = chunk
            self._run_and_reply(request_id, partial(self._update_receiver.add_chunk, offset, data))

    def _apply_verdicts(self, payload: bytes) -> None:
        """Save each verdict before the list is acknowledged. A repeated list changes nothing."""
        try:
            verdict_list = VerdictList.model_validate_json(payload)
        except ValidationError as error:
            log.warning("Dropped a message on %s: %s", VERDICTS, summarize_validation_error(error))
            return
        for entry in verdict_list.verdicts:
            if pipeline := self._pipelines.get(entry.camera):
                pipeline.recorder.apply_verdict(entry.alert, entry.episode, entry.verdict)
        self._publisher.acknowledge_revision(VERDICTS, verdict_list.revision)

    def _run_and_reply(self, request_id: str, operation: Callable[[], ReplyResult]) -> None:
        try:
            self._publisher.publish_reply(REPLY, Reply(id=request_id, ok=True, result=operation()).to_bytes())
        except StaleSerialError as error:
            self._publish_error(request_id, str(error), serial=error.serial)
        except TeawatchError as error:
            self._publish_error(request_id, str(error))
        except OSError as error:
            self._publish_error(request_id, f"The device's disk failed: {summarize_error(error)}.")

    def _publish_error(self, request_id: str, message: str, **result: object) -> None:
        if self._error_reply_limit.try_acquire():
            log.info("Refused a request: %s", message)
            reply = Reply(id=request_id, ok=False, error=message[:MAX_TEXT_LENGTH], result=result)
            self._publisher.publish_reply(REPLY, reply.to_bytes())

    def _send_snapshot(self, command: Command) -> ReplyResult:
        camera_name = command.camera or next(iter(self._pipelines))
        if not (pipeline := self._pipelines.get(camera_name)):
            raise RequestError(f"There is no such camera. Use one of: {', '.join(self._pipelines)}.")
        jpeg, capture = pipeline.capture_snapshot()
        self._check_budget(len(jpeg))
        topic = build_evidence_topic(camera_name, command.id)
        self._publisher.publish_reply(topic, jpeg)
        return {
            "topic": build_device_topic(self._device_id, topic),
            "age_s": round(time.monotonic() - capture.monotonic_s),
            "reason": capture.quality_issue,
        }

    def _collect_diagnostics(self, _command: Command) -> ReplyResult:
        model = self._models.active_model
        states = {name: pipeline.recorder.build_camera_state() for name, pipeline in self._pipelines.items()}
        return {
            "health": self._build_health().model_dump(mode="json", by_alias=True),
            "thresholds": {"by_class": model.thresholds, "source": model.threshold_source},
            "hardware": describe_hardware(),
            "runtimes": get_runtime_versions(),
            "cameras": {name: state and state.model_dump(mode="json", by_alias=True) for name, state in states.items()},
        }

    def _list_samples(self, _command: Command) -> ReplyResult:
        return {"sizes": self._sample_store.get_file_sizes()}

    def _read_sample_chunk(self, command: Command) -> ReplyResult:
        # Only listed names are served, which prevents path traversal.
        if command.name not in self._sample_store.get_file_sizes():
            raise RequestError("There is no such frame. Ask for `frames` again.")
        data = base64.b64encode(self._sample_store.read_chunk(command.name, command.offset, CHUNK_BYTES))
        self._check_budget(len(data))
        return {"data": data.decode()}

    def _read_logs(self, command: Command) -> ReplyResult:
        lines = self._read_log_tail(command.lines)
        self._check_budget(sum(map(len, lines)))
        return {"lines": lines}

    def _start_update(self, command: Command) -> ReplyResult:
        return self._update_receiver.start_transfer(command.offer)

    def _check_budget(self, payload_bytes: int) -> None:
        if not self._budget.can_send(payload_bytes):
            raise RequestError("Today's data budget is spent. Try tomorrow, or raise mqtt.daily_budget_mb.")
