"""Runs a command as on a new user's machine, and records every host that it tries to reach.

An audit hook sees Python's own calls and blocks all but loopback. strace, where installed, also sees native code.
"""

import os
import re
import shutil
import subprocess

_AUDIT_HOOK = """
import os, sys
def record_address(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host, port = arguments[1][:2]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host, port = (*arguments, None)[:2]
    else:
        return
    # paho wakes its own thread through a loopback connection to itself.
    is_self_connection = sys._getframe(1).f_code.co_name == "_socketpair_compat"
    with open(os.environ["NETWORK_LOG"] + (".self" if is_self_connection else ""), "a") as log:
        log.write(f"{host}:{port}\\n")
    if host != "127.0.0.1":
        raise OSError("blocked by the test")
sys.addaudithook(record_address)
"""
# Libraries disable their telemetry when variables with these prefixes are set, and this process has set some.
_OPT_OUT_PREFIXES = (
    "CI",
    "TF_BUILD",
    "JENKINS_URL",
    "YOLO_",
    "ORT_",
    "OPENVINO_",
    "NNCF_",
    "HF_HUB_OFFLINE",
    "XDG_",
    "PYTEST_",
)


class NetworkMonitor:
    def __init__(self, directory):
        self._directory = directory
        self.home = directory / "home"
        self.home.mkdir(parents=True)
        (directory / "sitecustomize.py").write_text(_AUDIT_HOOK)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_OPT_OUT_PREFIXES)}
        self.env |= {"HOME": str(self.home), "PYTHONPATH": str(directory), "NETWORK_LOG": str(directory / "python.log")}

    def run(self, arguments):
        strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
        prefix = [*strace, "-A", "-o", self._directory / "native.log"] if shutil.which("strace") else []
        return subprocess.run([*prefix, *arguments], env=self.env, capture_output=True, text=True, timeout=900)

    @property
    def addresses(self):
        """Every host:port that the commands tried to reach."""
        matches = re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', self._read_log("native.log"))
        addresses = {f"{host}:{port}" for port, host in matches} | set(self._read_log("python.log").split())
        return addresses - set(self._read_log("python.log.self").split())

    def _read_log(self, name):
        path = self._directory / name
        return path.read_text() if path.exists() else ""
