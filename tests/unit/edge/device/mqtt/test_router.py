import pytest

from edge.device.mqtt.router import Subscription, TopicRouter


@pytest.mark.parametrize(
    ("topic", "payload", "is_retained", "expected_handlers"),
    [
        ("request", b"x", False, ["request"]),
        ("request", b"x", True, []),
        ("retained", b"x", True, ["retained"]),
        ("retained", b"", True, []),
        ("parent/1", b"x", True, ["parent/1"]),
        ("parent/1/2", b"x", True, []),
        ("chunk", b"x", True, ["download"]),
        ("unknown", b"x", False, []),
    ],
)
def test_dispatch_message_calls_matching_handler(topic, payload, is_retained, expected_handlers):
    called_handlers = []
    router = TopicRouter()
    router.add_request_handler("request", lambda _: called_handlers.append("request"))
    router.add_retained_handler("retained", lambda _: called_handlers.append("retained"))
    router.add_wildcard_handler("parent", lambda topic, _: called_handlers.append(topic))
    router.download_subscription = Subscription("chunk", lambda _: called_handlers.append("download"))
    router.dispatch_message(topic, payload, is_retained)
    assert called_handlers == expected_handlers
