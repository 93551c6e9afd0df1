"""The notification rules and the sender, on a fake clock."""

import time
from typing import NamedTuple

import pytest

from edge.farm.config import SiteConfig
from edge.farm.history.status import query_fleet_status
from edge.farm.notifications import outbox, rules
from edge.farm.notifications.sender import Sender
from tests.support.farm import build_alert, build_alert_with_photo, build_report, format_timestamp, receive_message

CONFIG = SiteConfig(page_url="http://farm.example/", digest_at=False)


class SentMessage(NamedTuple):
    title: str
    body: str
    photo_count: int


class FakeChannel:
    label = "fake"
    max_body_bytes = 1000

    def __init__(self, key):
        self.key = key
        self.is_available = True
        self.accepts_photos = True
        self.messages = []

    def send_message(self, title, body, jpegs=()):
        is_accepted = self.is_available and (self.accepts_photos or not jpegs)
        if is_accepted:
            self.messages.append(SentMessage(title, body, len(jpegs)))
        return is_accepted


class SteppedNotifier:
    """The notifier's loop for one fake channel, stepped by the test."""

    def __init__(self, history, channel_key="first", config=CONFIG):
        self.channel = FakeChannel(channel_key)
        self.is_connected = True
        self._history = history
        self._config = config
        self._now_s = time.time()
        self._sender = Sender(history, self.channel, config.page_url)
        with history.begin_write() as db:
            outbox.register_channels(db, [self.channel])
            rules.initialize_cursor(db, config, self._now_s)

    def run_for(self, duration_s):
        """Step now, after `duration_s`, and after the debounce time. Return the titles that were sent."""
        previous_count = len(self.channel.messages)
        for step_s in (0, duration_s, 3):
            self._now_s += step_s
            with self._history.begin_write() as db:
                fleet = query_fleet_status(db)
                rules.enqueue_event_notifications(db, self._config, self._now_s)
                rules.enqueue_outage_notifications(db, fleet, self._config, self.is_connected, self._now_s)
                rules.enqueue_digest(db, fleet, self._config, self.is_connected, self._now_s)
            self._sender.send_due_notifications(self._now_s)
        return [message.title for message in self.channel.messages[previous_count:]]


@pytest.fixture
def notifier(history):
    receive_message(history, "status", b"online")
    return SteppedNotifier(history)


def test_sender_waits_for_photo_until_timeout(history, notifier):
    first_alert, first_photo = build_alert_with_photo(1)
    second_alert, _ = build_alert_with_photo(2)
    receive_message(history, "alert", first_alert.payload)
    assert notifier.run_for(10) == []
    receive_message(history, first_photo.topic, first_photo.payload)
    receive_message(history, "alert", second_alert.payload)
    notifier.run_for(60)
    assert [message.photo_count for message in notifier.channel.messages] == [1, 0]
    assert "http://farm.example/episode?device=block-7&episode=episode-1" in notifier.channel.messages[0].body


def test_sender_batches_backlog_within_length_limit_after_url_change(history, notifier):
    notifier.channel.is_available = False
    for number in range(40):
        receive_message(history, "alert", build_alert(number))
    assert notifier.run_for(3600) == []
    replacement = SteppedNotifier(history, "replacement")
    assert replacement.run_for(5) + replacement.run_for(3600) == ["40 alerts from the estate"]
    body = replacement.channel.messages[0].body
    assert len(body.encode()) <= replacement.channel.max_body_bytes
    assert body.endswith(f"and {40 - body.count('Inspect')} more.")


def test_sender_batches_alerts_over_rate_limit_and_drops_none(history, notifier):
    for number in range(50):
        receive_message(history, "alert", build_alert(number))
        notifier.run_for(10)
    assert notifier.run_for(600) == ["38 alerts from the estate"]
    assert len(notifier.channel.messages) == 13


def test_sender_falls_back_to_text_when_photos_are_rejected(history, notifier):
    notifier.channel.accepts_photos = False
    for message in build_alert_with_photo(1):
        receive_message(history, message.topic, message.payload)
    assert notifier.run_for(10) == []
    assert len(notifier.run_for(600)) == 1


def test_rules_notify_old_alerts_only_for_open_episodes(history, notifier):
    receive_message(history, "alert", build_alert(1, time=format_timestamp(30)))
    receive_message(history, "alert", build_alert(2, time=format_timestamp(20), episode="episode-1", event="resolved"))
    receive_message(history, "alert", build_alert(3, time=format_timestamp(20), disease="blight"))
    assert notifier.run_for(5) == ["Inspect block-7 / north for blight"]


def test_rules_report_cleared_only_for_reason_clear(history, notifier):
    for number, reason in enumerate(("view_changed", "clear", "marked_wrong")):
        receive_message(history, "alert", build_alert(number, event="resolved", reason=reason))
    assert [title.partition(": ")[2] for title in notifier.run_for(5)] == ["closed: view changed", "cleared"]


def test_rules_notify_each_device_outage_once_and_ignore_brief_disconnection(history, notifier):
    receive_message(history, "status", b"offline")
    assert notifier.run_for(60) == []
    assert notifier.run_for(300) + notifier.run_for(86400) == ["Silent device: block-7"]
    receive_message(history, "status", b"online")
    notifier.run_for(60)
    receive_message(history, "status", b"offline")
    assert notifier.run_for(300) == ["Silent device: block-7"]


def test_rules_notify_camera_outage_once_and_ignore_darkness(history, notifier):
    receive_message(history, "cameras/north/state", build_report(usable=False, reason="dark"))
    assert notifier.run_for(7200) == []
    receive_message(history, "cameras/north/state", build_report(usable=False, reason="covered"))
    assert notifier.run_for(60) + notifier.run_for(3600) == ["Blind camera: block-7 / north"]
    receive_message(history, "notice", build_alert(1, kind="blind"))
    assert notifier.run_for(86400) == []


def test_rules_notify_broker_outage_instead_of_device_outages(history, notifier):
    receive_message(history, "status", b"offline")
    notifier.is_connected = False
    assert notifier.run_for(600) == ["The broker cannot be reached"]


def test_rules_send_digest_once_a_day_grouped_by_block(history):
    cameras = {"north": {"block": "Upper"}, "south": {"block": "Lower"}}
    receive_message(history, "settings", build_report(cameras=cameras))
    for camera in cameras:
        receive_message(history, f"cameras/{camera}/state", build_report(usable=True))
    receive_message(history, "alert", build_alert(1, measure=3, unit="spots", trend="rising"))
    one_minute_ago = time.strftime("%H:%M", time.localtime(time.time() - 60))
    notifier = SteppedNotifier(history, config=SiteConfig(digest_at=one_minute_ago))
    assert notifier.run_for(3600) == []
    assert notifier.run_for(86400) == ["Daily digest: 1 open episode, 0 blind cameras, 0 silent devices"]
    assert notifier.channel.messages[0].body.splitlines() == [
        "Upper: leaf rust at block-7 / north, 3 spots, rising.",
        "Lower: no open episode on 1 camera.",
    ]
