"""Real brokers on loopback, a device's publisher, and a subscriber that records what it receives."""

import getpass
import json
import subprocess
import threading
from contextlib import contextmanager

from paho.mqtt.publish import single

from edge.device.mqtt.limits import DataBudget
from edge.device.mqtt.publisher import Publisher
from edge.protocol.config import MqttConfig
from edge.protocol.loopback import LOOPBACK_HOST, find_free_port, run_subscriber
from tests.support.commands import is_listening, wait_until
from tests.support.tools import require_tool


class Mosquitto:
    """A Mosquitto process on a free loopback port. It can be stopped and started again on the same port."""

    def __init__(self, directory):
        self._executable = require_tool("mosquitto")
        directory.mkdir()
        self.directory = directory
        self.port = find_free_port()
        self._process = None

    def start(self, settings=""):
        """Start the broker, with `settings` appended to its config file, and wait until it listens."""
        config_file = self.directory / "mosquitto.conf"
        config_file.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} {LOOPBACK_HOST}\nallow_anonymous true\n{settings}\n"
        )
        command = [self._executable, "-c", config_file]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=self.directory)
        wait_until(self._is_listening)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def publish(self, topic, payload, retain=False):
        single(topic, payload, qos=1, retain=retain, hostname=LOOPBACK_HOST, port=self.port)

    def run_command(self, command_line):
        """Run a program in the broker's directory."""
        subprocess.run(command_line.split(), cwd=self.directory, check=True, capture_output=True)

    def create_certificates(self, *client_names):
        """Create a certificate authority and certificates for the broker and the clients, as docs/recipes.md does."""
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650"
        self.run_command(f"{request} -subj /CN=farm-ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem")
        issuer = "-CA ca.pem -CAkey ca.key"
        extensions = f"-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{LOOPBACK_HOST}"
        for name in ("broker", *client_names):
            self.run_command(f"{request} {issuer} {extensions} -subj /CN={name} -keyout {name}.key -out {name}.pem")

    def _is_listening(self):
        assert self._process.poll() is None, "Mosquitto did not start"
        return is_listening(self.port)


@contextmanager
def run_publisher(store, port, scheme="mqtt", budget_bytes=None, device="block-7", **settings):
    """Yield a running publisher for `store`. `settings` are further keys of the [mqtt] section."""
    broker = MqttConfig(url=f"{scheme}://{LOOPBACK_HOST}:{port}", **settings).build_broker()
    publisher = Publisher(broker, device, ["north"], store, DataBudget(store, budget_bytes, lambda: "today"))
    thread = threading.Thread(target=publisher.run)
    thread.start()
    try:
        yield publisher
    finally:
        publisher.stop()
        thread.join()


class MessageRecorder:
    """The `(topic, payload)` pairs that a subscriber has received, in order."""

    def __init__(self):
        self.messages = []

    def get_payloads(self, topic_suffix):
        """Return the parsed JSON of the messages whose topic ends in `/topic_suffix`."""
        return [json.loads(payload) for topic, payload in self.messages if topic.endswith(f"/{topic_suffix}")]

    @property
    def alerts(self):
        return self.get_payloads("alert")

    @property
    def statuses(self):
        return [payload for topic, payload in self.messages if topic.endswith("/status")]


@contextmanager
def record_messages(port):
    """Yield a recorder of all that devices publish during the block."""
    recorder = MessageRecorder()
    with run_subscriber(LOOPBACK_HOST, port, lambda *message: recorder.messages.append(message)):
        yield recorder
