"""The preview in Chromium, with mock cameras."""

import io
import signal
import threading
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from edge.device.config import load_config
from edge.images import encode_jpeg
from tests.support.farm import open_browser_page, run_web_command
from tests.support.ip_cameras import create_jpeg_response
from tests.support.photos import get_scene, write_photo, write_scenes
from tests.support.servers import serve_http
from tests.support.tools import require_tool

PORTRAIT = {"width": 360, "height": 700}
LANDSCAPE = {"width": 700, "height": 320}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def page():
    with open_browser_page(require_tool("chromium"), viewport=PORTRAIT) as browser_page:
        browser_page.on("dialog", lambda dialog: dialog.accept())
        yield browser_page


def run_preview(device, **sources):
    cameras = "".join(f'[[camera]]\nname = "{name}"\nsource = "{source}"\n' for name, source in sources.items())
    config_file = device.write_config(1, extra_config=cameras)
    return run_web_command(device.log_file, "preview", "--config", config_file, "--listen", "0")


def click_points(page, *points):
    box = page.locator("#overlay").bounding_box()
    for x, y in points:
        page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])


def measure_half_brightness(page):
    """Return the mean brightness of the left and the right half of the image on screen."""
    image = np.asarray(Image.open(io.BytesIO(page.locator("#frame").screenshot())))
    return np.array([half[:, 10:-10].mean() for half in np.array_split(image[..., :3], 2, axis=1)])


def test_zone_is_drawn_saved_shaded_and_removed_in_landscape(page, device):
    write_scenes(device.photo_directory, [0])
    page.set_viewport_size(LANDSCAPE)
    with run_preview(device, north="photos") as (url, _):
        page.goto(url)
        expect(page.locator("#status-message")).to_have_text("This stored picture is usable")
        expect(page.locator("#summary")).to_contain_text("640×640 pixels. Found:")
        unshaded_brightness = measure_half_brightness(page)

        page.get_by_role("button", name="Draw a zone").click()
        page.get_by_label("Name").fill("<b>row 1")
        click_points(page, (0.01, 0.01), (0.5, 0.01), (0.5, 0.01), (0.01, 0.99), (0.5, 0.99))
        page.get_by_role("button", name="Save zone").click()
        expect(page.locator("#editor-error")).to_contain_text("its sides cross")

        for _ in range(2):
            page.get_by_role("button", name="Undo").click()
        click_points(page, (0.5, 0.99), (0.01, 0.99))
        page.get_by_role("button", name="Save zone").click()
        expect(page.locator("#zones")).to_contain_text("<b>row 1: watched")
        expect(page.locator("#restart")).to_contain_text("systemctl restart teawatch")
        [zone] = load_config(device.config_file).camera[0].zone
        np.testing.assert_allclose(zone.points, [(0, 0), (0.5, 0), (0.5, 1), (0, 1)], atol=0.01)
        assert measure_half_brightness(page) / unshaded_brightness == pytest.approx([1, 0.4], abs=0.15)

        page.get_by_role("button", name="Remove").click()
        expect(page.locator("#zones")).to_have_text("The whole picture is watched.")
        for selector in ("#status-message", "#image"):
            expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
        assert load_config(device.config_file).camera[0].zone == []


def test_large_blurred_frame_is_unusable_and_cropped_at_full_size(page, device):
    image = cv2.GaussianBlur(np.tile(get_scene(0).render(1), (3, 4, 1)), (0, 0), 6)
    write_photo(device.photo_directory / "a.jpg", image)
    page.set_viewport_size(PORTRAIT)
    with run_preview(device, north="photos") as (url, _):
        page.goto(url)
        expect(page.locator("#status-message")).to_contain_text("Blurred")
        expect(page.locator("#crop-text")).to_contain_text("At full size")
        assert page.locator("#crop").bounding_box()["width"] == 320
        assert page.evaluate("document.documentElement.scrollWidth") <= PORTRAIT["width"]


def test_status_is_good_only_while_new_frames_arrive(page, device):
    camera = SimpleNamespace(create_response=create_jpeg_response)
    unblocked = threading.Event()
    frozen_jpeg = encode_jpeg(get_scene(0).render(0))
    status = page.locator("#status-message")

    def handle_request(request):
        if request.path == "/hung":
            unblocked.wait()
        return (401, {}, b"") if request.path == "/locked" else camera.create_response()

    with serve_http(handle_request) as host:
        sources = {name: f"http://{host}/{name}" for name in ("hung", "north", "locked")}
        with run_preview(device, **sources) as (url, process):
            page.goto(url)
            page.get_by_role("link", name="north").click()
            expect(status).to_have_text("The view is usable", timeout=15_000)
            expect(page.locator("#age")).to_contain_text("s old")
            expect(page.locator("nav .tag")).to_have_text(["waiting", "usable", "failed"])

            camera.create_response = lambda: (200, {}, frozen_jpeg)
            expect(status).to_contain_text("Frozen")
            camera.create_response = create_jpeg_response
            expect(status).to_have_text("The view is usable")

            camera.create_response = lambda: unblocked.wait() and create_jpeg_response()
            expect(status).to_have_text("Waiting for a new frame…")
            unblocked.set()
            expect(status).to_have_text("The view is usable")

            process.send_signal(signal.SIGSTOP)
            expect(status).to_have_text("The device does not answer.", timeout=8000)
            expect(page.locator(".good")).to_have_count(0)
            process.send_signal(signal.SIGCONT)

            page.get_by_role("link", name="locked").click()
            expect(status).to_contain_text("refuses the login")
            assert "systemctl stop" not in status.inner_text()
