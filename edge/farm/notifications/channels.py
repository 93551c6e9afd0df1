"""Notification channels. Their URLs contain secrets, so no URL leaves this module."""

import hashlib
import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from edge.farm.config import FarmConfig, NotifyConfig
from edge.images import encode_jpeg
from edge.utils.config import load_config_file
from edge.utils.errors import ConfigError, MissingExtraError, require_extra
from edge.vision.synthetic import SyntheticScene

# With Apprise's default of 4 s, a slow server would accept a message and then receive it again.
_MIN_READ_TIMEOUT_S = 30.0
# Of the service's length limit. The remainder is for the title and for HTML escapes.
_BODY_LENGTH_FRACTION = 0.7
_TEST_TITLE = "A test from teawatch"
_TEST_BODY = "Alerts will arrive like this, each with its photo. This picture is drawn."
_TEST_JPEG_QUALITY = 60


class Channel:
    """One Apprise destination, from the `[[notify]]` section with the 1-based number `section_number`.

    Attributes:
        key: A hash of the URL, which identifies the channel in the history.
        label: A name that is safe to log and display.
        max_body_bytes: The length at which a body is truncated.
    """

    def __init__(self, url: str, section_number: int) -> None:
        from apprise import Apprise, AppriseAsset

        logging.getLogger("apprise").disabled = True  # its log can quote a URL
        # Without image URLs, no client fetches Apprise's logo.
        asset = AppriseAsset(app_id="teawatch", app_desc="teawatch", image_url_mask="", image_url_logo="")
        service = Apprise.instantiate(url, asset)
        if service is None:
            raise ConfigError(
                f"`notify[{section_number}]` is not an address that Apprise can use. A webhook starts with json:// or "
                "jsons://, and docs/notifications.md shows the others."
            )
        service.socket_read_timeout = max(service.socket_read_timeout, _MIN_READ_TIMEOUT_S)
        self._apprise = Apprise(service, asset)
        self._supports_attachments = service.attachment_support
        self.key = hashlib.sha256(url.encode()).hexdigest()[:16]
        self.label = f"notify[{section_number}] ({service.service_name})"
        self.max_body_bytes = int(_BODY_LENGTH_FRACTION * service.body_maxlen)

    def send_message(self, title: str, body: str, jpegs: Sequence[bytes] = ()) -> bool:
        """Send one message, with `jpegs` attached if the service supports that. Return whether it was accepted."""
        if len(body.encode()) > self.max_body_bytes:  # the service would reject every retry
            body = body.encode()[: self.max_body_bytes].decode(errors="ignore") + "…"
        with tempfile.TemporaryDirectory() as directory:
            attachments = []
            for number, jpeg in enumerate(jpegs if self._supports_attachments else (), 1):
                path = Path(directory, f"photo-{number}.jpg")
                path.write_bytes(jpeg)
                attachments.append(str(path))
            single_line_title = " ".join(title.split())
            return bool(self._apprise.notify(body, single_line_title, body_format="text", attach=attachments or None))


def load_channels(configs: Sequence[NotifyConfig]) -> list[Channel]:
    """Return one channel for each distinct URL in `configs`."""
    try:
        require_extra("notify", ["apprise"] if configs else [])
    except MissingExtraError as error:
        raise MissingExtraError(f"[[notify]] needs Apprise, but {error}") from None
    urls = [config.read_url() for config in configs]
    return [Channel(url, urls.index(url) + 1) for url in dict.fromkeys(urls)]


def send_test_notification(config_path: Path, on_sent: Callable[[str], object]) -> None:
    """Send a test message with a synthetic image to every channel, and call `on_sent(label)` after each success.

    Raise ConfigError if the file has no channel or, after trying all of them, if any failed.
    """
    if not (channels := load_channels(load_config_file(config_path, FarmConfig).notify)):
        raise ConfigError(f"{config_path} has no address to notify. Add a [[notify]] section with a `url`.")
    jpeg = encode_jpeg(SyntheticScene(0).render(1), _TEST_JPEG_QUALITY)
    failed_labels = []
    for channel in channels:
        if channel.send_message(_TEST_TITLE, _TEST_BODY, [jpeg]):
            on_sent(channel.label)
        else:
            failed_labels.append(channel.label)
    if failed_labels:
        raise ConfigError(
            f"Not sent to {', '.join(failed_labels)}. "
            "Check the address, its login, the network, and that it takes photos."
        )
