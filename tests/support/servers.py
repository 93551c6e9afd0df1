"""HTTP and RTSP servers on loopback."""

import itertools
import json
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import numpy as np
import psutil

from edge.protocol.loopback import LOOPBACK_HOST as HOST
from edge.protocol.loopback import find_free_port
from tests.support.commands import is_listening, wait_until
from tests.support.tools import require_tool


@contextmanager
def serve_http(handler, tls=None):
    """Yield the host:port of a server. `handler(request)` returns the status, headers and body, whole or in chunks."""

    class RequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = handler(self)
            with suppress(OSError):
                self.send_response(status)
                for name, value in headers.items() if isinstance(headers, dict) else headers:
                    self.send_header(name, value)
                self.end_headers()
                for chunk in [body] if isinstance(body, bytes) else body:
                    self.wfile.write(chunk)

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), RequestHandler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{HOST}:{server.server_port}"
        finally:
            server.shutdown()


class RtspServer:
    """MediaMTX with a password. It streams uniform frames of `grey_level` at each of `paths`."""

    FPS = 25

    def __init__(
        self, directory, codec="libx264", keyframe_interval_s=0.2, paths=("tea",), password="hunter2", digest=False
    ):
        self.port = find_free_port()
        self.grey_level = 50
        self.url = f"rtsp://viewer:{quote(password, safe='')}@{HOST}:{self.port}/{paths[0]}"
        self._codec = codec
        self._keyframe_interval = round(keyframe_interval_s * self.FPS)
        self._paths = paths
        self._config_path = directory / "mediamtx.yml"
        self._log_path = directory / "mediamtx.log"
        settings = {
            "rtspAddress": f"{HOST}:{self.port}",
            "rtspTransports": ["tcp"],
            "paths": {"all_others": {}},
            "rtspAuthMethods": ["digest" if digest else "basic"],
            "authInternalUsers": [
                {"user": "viewer", "pass": password, "permissions": [{"action": "read"}]},
                {"user": "any", "permissions": [{"action": "publish"}]},
            ],
        }
        self._config_path.write_text(json.dumps(settings))

    def start(self):
        # Its other protocols would listen on every address.
        environment = {f"MTX_{protocol}": "false" for protocol in ("RTMP", "HLS", "WEBRTC", "SRT", "MOQ")}
        with self._log_path.open("a") as log:
            arguments = [require_tool("mediamtx"), self._config_path]
            self.process = subprocess.Popen(arguments, stdout=log, cwd=self._config_path.parent, env=environment)
        wait_until(lambda: is_listening(self.port))
        assert {connection.laddr.ip for connection in psutil.Process(self.process.pid).net_connections()} == {HOST}
        for path in self._paths:
            stream_started = threading.Event()
            threading.Thread(target=self._publish_stream, args=(path, stream_started), daemon=True).start()
            assert stream_started.wait(30)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def count_connections(self):
        """Return how many connections readers and publishers have opened."""
        return self._log_path.read_text().count("] opened")

    def _publish_stream(self, path, stream_started):
        import av  # The unit tests use this module without PyAV installed.

        url = f"rtsp://{HOST}:{self.port}/{path}"
        parameters = f"keyint={self._keyframe_interval}:min-keyint={self._keyframe_interval}:scenecut=0"
        options = {"tune": "zerolatency", "preset": "ultrafast"}
        if self._codec == "libx265":
            options["x265-params"] = f"{parameters}:log-level=none:pools=none"
        else:
            options["x264-params"] = parameters
        with suppress(av.FFmpegError, OSError), av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
            stream = output.add_stream(self._codec, self.FPS, options, width=160, height=120)
            for frame_index in itertools.count():
                image = np.full((120, 160, 3), self.grey_level, np.uint8)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
                if frame_index >= 5:  # A reader that connects now has missed the first keyframe.
                    stream_started.set()
                time.sleep(1 / self.FPS)
