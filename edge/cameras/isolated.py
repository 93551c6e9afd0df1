"""Runs a camera driver in a subprocess, because a hung driver can only be stopped by killing its process."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO
from urllib.parse import unquote, urlsplit

from edge.cameras.auth import AuthenticationError, check_auth_backoff, start_auth_backoff
from edge.cameras.base import Camera, Frame, Source
from edge.utils.errors import CameraError, summarize_error
from edge.utils.processes import build_python_command

# Enough to start Python, warm up and focus on a busy Raspberry Pi, or to wait for a stream's keyframe.
FRAME_TIMEOUT_S = 60.0
_CLOSE_TIMEOUT_S = 3.0
# OpenCV reports only that a stream did not open. FFmpeg logs the status code.
_RTSP_AUTH_FAILURE = re.compile(r"failed: 40[13]\b")

_MAX_BUFFERED_LINES = 200
_MAX_LINE_BYTES = 4096
_SUMMARY_LINE_COUNT = 3
_MAX_SUMMARY_LINE_LENGTH = 200
_DRAIN_TIMEOUT_S = 1.0
# A shorter path, such as /1, is no secret, and redacting it would garble the message.
_MIN_TOKEN_LENGTH = 8
_ANSI_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
# Timestamps, process ids and memory addresses would make one recurring error look like many different ones.
_VOLATILE_FIELD = re.compile(r"\[[^\]]*\d[^\]]*\]|\b(global )?\w+\.(cpp|hpp):\d+")
_ERROR_LINE = re.compile(
    r"error|fail|cannot|can't|could not|unable|denied|busy|time[d ]*out|invalid|fatal", re.IGNORECASE
)
# libcamera's progress messages, and a line that OpenCV adds to every failure.
_IGNORED_LINE = re.compile(r"\bINFO\b|backend is generally available")


class IsolatedCamera:
    """A proxy for the camera that the module-level function `open_driver` opens in a subprocess."""

    def __init__(self, source: Source, open_driver: Callable[[Source], Camera]) -> None:
        check_auth_backoff(source)
        self._source = source
        self._channel, child_channel = Pipe()
        with child_channel:
            self._process = subprocess.Popen(
                [*build_python_command(_serve_frames), str(child_channel.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[child_channel.fileno()],
                start_new_session=True,
            )
        assert self._process.stdout
        self._log = DriverLog(self._process.stdout, source)
        # The source may contain a password, so it is sent through the pipe, where `ps` cannot show it.
        with suppress(OSError):  # `read` reports a process that has died.
            self._channel.send((open_driver, source))

    def read(self) -> Frame:
        """Return the next frame. On failure, close the camera and raise CameraError with the driver's log."""
        response = self._request_frame()
        if isinstance(response, Frame):
            self._log.clear()
            return response
        self.close()
        log_summary = self._log.summarize()
        if isinstance(response, AuthenticationError) or _RTSP_AUTH_FAILURE.search(log_summary):
            start_auth_backoff(self._source)
            raise AuthenticationError(self._source.name)
        raise CameraError(f"{response} Its driver says: {log_summary}." if log_summary else str(response))

    def close(self) -> None:
        """Let the subprocess exit, and kill it if it does not."""
        if self._channel.closed:
            return
        self._channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_TIMEOUT_S)
        self._kill_process_group()
        with suppress(subprocess.TimeoutExpired):  # A process that is blocked in the kernel may never exit.
            self._process.wait(_CLOSE_TIMEOUT_S)
        assert self._process.stdin
        self._process.stdin.close()

    def _request_frame(self) -> Frame | CameraError:
        # Killing the subprocess also ends a `recv` that is blocked in the middle of a frame.
        kill_timer = threading.Timer(FRAME_TIMEOUT_S, self._kill_process_group)
        kill_timer.daemon = True
        kill_timer.start()
        try:
            self._channel.send(None)
            if not self._channel.poll(FRAME_TIMEOUT_S + _CLOSE_TIMEOUT_S):
                raise EOFError
            response: Frame | CameraError = self._channel.recv()
            return response
        except (EOFError, OSError):
            return CameraError(f"{self._source.name} hung or crashed. Check its cable and power.")
        finally:
            kill_timer.cancel()

    def _kill_process_group(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _serve_frames() -> None:
    """Run in the subprocess: send one frame for each request."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    channel = Connection(int(sys.argv[-1]))
    open_driver, source = channel.recv()
    try:
        channel.recv()
        with closing(open_driver(source)) as camera:
            while True:
                channel.send(camera.read())
                channel.recv()
    except CameraError as error:
        channel.send(error)
    except EOFError:
        pass
    except Exception as error:  # Each driver has its own exception types.
        print(f"{type(error).__name__}: {summarize_error(error)}", file=sys.stderr, flush=True)
        channel.send(CameraError(f"{source.name} failed."))
    finally:
        os._exit(0)  # A driver's threads could keep the process alive.


def _exit_with_parent() -> None:
    """Kill this process group when standard input closes, which it does when the parent exits."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


class DriverLog:
    """Buffers a driver's output, which often names the cause of a failure and can contain the password."""

    def __init__(self, output: IO[bytes], source: Source) -> None:
        self._source = source
        self._lines: deque[bytes] = deque(maxlen=_MAX_BUFFERED_LINES)
        self._reader_thread = threading.Thread(target=self._read_lines, args=(output,), daemon=True)
        self._reader_thread.start()

    def clear(self) -> None:
        """Discard the buffered lines."""
        self._lines.clear()

    def summarize(self) -> str:
        """Return the first error lines, which give the cause, or else the last lines. Secrets are redacted."""
        self._reader_thread.join(_DRAIN_TIMEOUT_S)
        lines = (self._sanitize_line(line.decode(errors="replace")) for line in self._lines.copy())
        unique_lines = [line for line in dict.fromkeys(lines) if line and not _IGNORED_LINE.search(line)]
        error_lines = [line for line in unique_lines if _ERROR_LINE.search(line)]
        return "; ".join(error_lines[:_SUMMARY_LINE_COUNT] or unique_lines[-_SUMMARY_LINE_COUNT:])

    def _read_lines(self, output: IO[bytes]) -> None:
        with output:
            while line := output.readline(_MAX_LINE_BYTES):
                self._lines.append(line)

    def _sanitize_line(self, line: str) -> str:
        if self._source.transport == "network":
            line = _redact_secrets(line, self._source)
        line = _VOLATILE_FIELD.sub("", _ANSI_COLOUR_CODE.sub("", line))
        return " ".join(line.split())[:_MAX_SUMMARY_LINE_LENGTH].rstrip(".")


def _redact_secrets(line: str, source: Source) -> str:
    parts = urlsplit(source.location)
    line = re.sub(r"\w+://\S+", lambda _: source.name, line.replace(source.location, source.name))
    tokens = [part for part in (parts.query, parts.path.lstrip("/")) if len(part) >= _MIN_TOKEN_LENGTH]
    for secret in filter(None, [*tokens, parts.password]):
        for encoding in (secret, unquote(secret)):
            line = re.sub(rf"(?<!\w){re.escape(encoding)}(?!\w)", "…", line)
    return line
