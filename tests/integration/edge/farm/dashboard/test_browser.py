"""The dashboard in Chromium, at a phone's screen size."""

from contextlib import closing
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from edge.device.storage.journal import OutboxMessage, Priority
from edge.device.storage.store import StateStore
from edge.farm.config import load_farm_config
from edge.farm.dashboard.app import create_app
from edge.farm.service import run_dashboard
from edge.images import encode_jpeg
from edge.utils.web import serve_app
from tests.support.brokers import run_publisher
from tests.support.farm import (
    CONNECTED,
    build_alert,
    build_report,
    format_timestamp,
    open_browser_page,
    receive_message,
    run_dashboard_process,
)
from tests.support.photos import get_scene
from tests.support.servers import HOST
from tests.support.tools import require_tool

SCREEN_WIDTH = 360
SCREEN_HEIGHT = 700
HTML_LABEL = "<img src=x onerror=document.title=1>"
# Taps (x, y) again as soon as the content is replaced, when the next card has moved there.
SECOND_TAP_SCRIPT = """([x, y]) => new MutationObserver((_, observer) => {
    observer.disconnect();
    const tap = new MouseEvent("click", {bubbles: true, cancelable: true, detail: 1, clientX: x, clientY: y});
    Object.defineProperty(tap, "timeStamp", {value: lastSubmitTap.timeStamp + 300});
    const button = document.elementFromPoint(x, y);
    window.secondTap = {buttonValue: button.value, isCancelled: !button.dispatchEvent(tap)};
}).observe(document.querySelector("main"), {childList: true})"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def page():
    viewport = {"width": SCREEN_WIDTH, "height": SCREEN_HEIGHT}
    with open_browser_page(require_tool("chromium"), viewport=viewport) as page:
        yield page


@pytest.fixture
def open_page_with_ten_episodes(page, history):
    """Open the home page with the diseases d0 to d9, of which d9 is first."""
    for number in range(10):
        alert = build_alert(number, disease=f"d{number}", measure=2, unit="found per frame", frames_checked=5)
        receive_message(history, "alert", alert)
    with serve_app(create_app(history, CONNECTED), "0", None) as url:
        page.goto(url)
        yield
        page.goto("about:blank")


def test_dashboard_shows_live_alerts_and_those_sent_during_downtime(page, mosquitto, tmp_path):
    mosquitto.start()
    long_camera_name = "n" * 60
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    with run_dashboard_process(tmp_path, mosquitto.port) as (url, _):
        page.goto(url)
        expect(page.locator("h1")).to_have_text("Waiting for the first device")
        mosquitto.publish("teawatch/block-7/alert", build_alert(1, disease=HTML_LABEL, camera=long_camera_name))
        jpeg = encode_jpeg(get_scene(0).render(1))
        mosquitto.publish(f"teawatch/block-7/cameras/{long_camera_name}/evidence/id-1", jpeg)
        expect(page.locator("h3")).to_have_text(HTML_LABEL)
        expect(page.locator(".card img")).to_have_js_property("naturalWidth", 640)
        page.get_by_role("button", name="Right").click()
        expect(page.get_by_role("button", name="Right")).to_have_attribute("aria-pressed", "true")
        for link_text in ("block-7 /", "block-7", "Map", "Devices", "History", "Its episode", "Today"):
            page.get_by_role("link", name=link_text).first.click()
            page.wait_for_load_state()
            assert page.evaluate("document.documentElement.scrollWidth") <= SCREEN_WIDTH
        assert "teawatch" in page.title()
        assert all(requested_url.startswith(url) for requested_url in requested_urls)
    expect(page.locator("#stale")).to_be_visible()
    for number in (1, 2, 2):
        mosquitto.publish("teawatch/block-7/alert", build_alert(number))
    with run_dashboard_process(tmp_path, mosquitto.port) as (url, _):
        page.goto(url)
        expect(page.locator("h3")).to_have_text(["leaf rust", HTML_LABEL])


@pytest.mark.usefixtures("open_page_with_ten_episodes")
def test_double_tap_dismisses_one_compact_card_and_undo_restores_it(page):
    assert page.evaluate("document.documentElement.scrollHeight") < 3 * SCREEN_HEIGHT
    assert page.locator(".card").nth(1).bounding_box()["y"] < SCREEN_HEIGHT
    button_box = page.get_by_role("button", name="Wrong").first.bounding_box()
    tap_xy = [button_box["x"] + 9, button_box["y"] + 9]
    page.evaluate(SECOND_TAP_SCRIPT, tap_xy)
    page.mouse.click(*tap_xy)
    expect(page.locator(".card")).to_have_count(9)
    assert page.evaluate("secondTap.buttonValue") == "wrong"
    assert page.evaluate("secondTap.isCancelled") is True
    expect(page.locator("#toast")).to_contain_text("Marked wrong: d9")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".card")).to_have_count(10)


@pytest.mark.usefixtures("open_page_with_ten_episodes")
def test_verdict_form_preserves_focus_and_reports_failed_save(page, history):
    right_button = page.get_by_role("button", name="Right").first
    right_button.press("Enter")
    expect(right_button).to_have_attribute("aria-pressed", "true")
    expect(right_button).to_be_focused()
    page.get_by_role("button", name="Wrong").first.press("Enter")
    expect(page.get_by_role("link", name="d8")).to_be_focused()
    page.get_by_role("button", name="Another name").first.press("Enter")
    expect(page.get_by_label("Its right name")).to_be_focused()
    page.keyboard.type("Blight\n")
    expect(page.get_by_label("Its right name")).to_have_value("blight")
    # The page refreshes although the field still has the focus.
    receive_message(history, "alert", build_alert(10, disease="mildew", time=format_timestamp(1)))
    expect(page.get_by_role("link", name="mildew")).to_be_attached(timeout=10_000)
    with history.begin_write() as db:
        db.execute("PRAGMA query_only = 1")
    right_button.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Not saved. The dashboard cannot use its state directory")
    expect(right_button).to_have_attribute("aria-pressed", "false")


def test_episode_page_records_note_treatment_and_closure_with_tls_broker(page, mosquitto, tmp_path):
    mosquitto.create_certificates()
    mosquitto.start("certfile broker.pem\nkeyfile broker.key")
    ca_file = mosquitto.directory / "ca.pem"
    (tmp_path / "farm.toml").write_text(f"[mqtt]\nurl = 'mqtts://{HOST}:{mosquitto.port}'\nca_file = '{ca_file}'")
    config, broker = load_farm_config(tmp_path / "farm.toml", None)
    episode = {"episode": "episode-1", "disease": "leaf_rust", "unit": "spots", "daily": [4, 4, 2, 2]}
    with (
        run_dashboard(broker, tmp_path / "farm", "0", None, config) as url,
        closing(StateStore(tmp_path / "device")) as store,
        run_publisher(store, mosquitto.port, "mqtts", ca_file=ca_file) as publisher,
    ):
        page.goto(url)
        alert = build_alert(1, time=format_timestamp(3), time_trusted=True)
        store.enqueue_messages([OutboxMessage("alert", alert, Priority.ESSENTIAL)])
        expect(page.locator(".card")).to_contain_text("Opened 3 days ago")
        page.get_by_role("link", name="leaf rust").click()
        page.get_by_label("Note").fill("Worst by the drain")
        page.get_by_label("Note").blur()
        state = build_report(usable=True, episodes=[episode], journal=store.journal.get_head()[0], sequence=1)
        publisher.publish_retained("teawatch/block-7/cameras/north/state", state)
        expect(page.locator("figure")).to_be_visible()
        page.get_by_role("button", name="Add note").press("Enter")
        expect(page.locator(".user-text")).to_have_text(["Worst by the drain"])
        page.get_by_label("Treatment").fill("Pruned")
        page.get_by_label("Date").fill(str(date.today() - timedelta(2)))
        page.get_by_role("button", name="Record treatment").press("Enter")
        expect(page.locator("main")).to_contain_text("4 before, 2 since")
        page.get_by_role("button", name="Close").press("Enter")
        expect(page.locator("main")).to_contain_text("It has left the first page")
        page.get_by_role("link", name="History").click()
        page.get_by_label("From").fill(str(date.today()))
        page.get_by_role("button", name="Filter").click()
        expect(page.locator(".events")).to_have_text("Nothing here.")
        page.goto("about:blank")
