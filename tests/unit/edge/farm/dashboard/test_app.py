import pytest
from jinja2 import UndefinedError

from edge.farm.dashboard.app import create_app
from edge.farm.history.database import read_verdicts
from edge.utils.errors import ConfigError
from edge.utils.web import parse_listen_address
from tests.support.farm import CONNECTED, build_alert, get_client, receive_message


def test_template_raises_undefined_error_for_unknown_attribute(history):
    template = create_app(history, CONNECTED).jinja_env.from_string("{{ broker_status.is_conected }}")
    with pytest.raises(UndefinedError, match="is_conected"):
        template.render()


def test_error_page_renders_without_content_version(history):
    response = get_client(history).get("/no-such-page")
    assert response.status_code == 404
    assert '<main data-version="">' in response.text


def test_app_drops_duplicate_alert_and_keeps_episode_resolved_in_any_order(history):
    for payload in (
        build_alert(1),
        build_alert(1),
        build_alert(2, event="resolved"),
        build_alert(3, episode="episode-2"),
    ):
        receive_message(history, "alert", payload)
    client = get_client(history)
    assert client.get("/").text.count("<article") == 1
    assert len(client.get("/alerts.csv").text.splitlines()) == 4


def test_app_stores_verdict_only_from_same_origin(history, tmp_path):
    receive_message(history, "alert", build_alert(1))
    client = get_client(history)
    form = {"verdict": "wrong"}
    assert client.post("/verdicts/1", data=form, headers={"Origin": "http://other.example"}).status_code == 403
    assert client.post("/verdicts/1", data=form).status_code == 303
    assert "<article" not in client.get("/").text
    assert read_verdicts(tmp_path) == {"id-1": "wrong"}


def test_app_requires_password_beyond_loopback(history):
    with pytest.raises(ConfigError, match="Add --password-file"):
        parse_listen_address("0.0.0.0:0", None)
    assert get_client(history).get("/", headers={"Host": "rebound.example"}).status_code == 403
    client = get_client(history, "correct hörse")
    for path in ("/", "/alerts.csv", "/photos/1.jpg", "/version", "/metrics"):
        assert client.get(path).status_code == 401
        assert client.get(path, auth=("me", "")).status_code == 401
    assert client.get("/", auth=("me", "wrong")).status_code == 401
    assert client.get("/", auth=("me", "correct hörse")).status_code == 200
