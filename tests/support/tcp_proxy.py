"""A loopback TCP proxy that can delay, drop and meter connections."""

import socket
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from edge.protocol.loopback import LOOPBACK_HOST

# IPv4 and TCP with timestamps.
_HEADER_BYTES = 52
# tcpi_segs_out and tcpi_segs_in, in Linux's struct tcp_info.
_SEGMENT_COUNTS = struct.Struct("136xII")


class TcpProxy:
    """Forwards `port` to `upstream_port`. The first connections are each delayed by one of `delays_s`."""

    def __init__(self, upstream_port: int, delays_s: Iterable[float] = ()) -> None:
        self._upstream_port = upstream_port
        self._delays_s = iter(delays_s)
        self._server = socket.create_server((LOOPBACK_HOST, 0))
        self.port = self._server.getsockname()[1]
        self._clients: list[socket.socket] = []
        self._payload_bytes = 0
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def drop_connections(self) -> None:
        """Shut down every client connection. New ones are still accepted."""
        for client in self._clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Drop the connections and stop listening."""
        self.drop_connections()
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def count_transferred_bytes(self) -> int:
        """Return the bytes sent in both directions, with TCP/IP headers."""
        segment_count = 0
        for client in self._clients:
            tcp_info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SEGMENT_COUNTS.size)
            segment_count += sum(_SEGMENT_COUNTS.unpack(tcp_info))
        return self._payload_bytes + _HEADER_BYTES * segment_count

    def _accept_clients(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve_client, args=(client, next(self._delays_s, 0)), daemon=True).start()

    def _serve_client(self, client: socket.socket, delay_s: float) -> None:
        time.sleep(delay_s)
        try:
            upstream = socket.create_connection((LOOPBACK_HOST, self._upstream_port))
        except OSError:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            return
        threading.Thread(target=self._forward_bytes, args=(upstream, client), daemon=True).start()
        self._forward_bytes(client, upstream)

    def _forward_bytes(self, source: socket.socket, destination: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                self._payload_bytes += len(data)
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)
