"""Fixtures and hooks for all tests. Support modules are imported on use, so the unit tests need only their own."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

import training  # noqa: F401 (keeps Ultralytics offline, whichever test imports it first; it loads no torch)

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Prefixes of the slowest test files.
SLOW_TEST_PREFIXES = (
    "tests/integration/export/",
    "tests/integration/training/cli/",
    "tests/integration/training/engine/",
    "tests/integration/calibration/",
    "tests/integration/edge/inference/",
)


def pytest_collection_modifyitems(items):
    """Run the slowest files first and the unit tests last, so that all workers finish at about the same time."""
    items.sort(key=lambda item: (not item.nodeid.startswith(SLOW_TEST_PREFIXES), item.nodeid.startswith("tests/unit/")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skip as a failure in CI, which provides every dependency."""
    report = yield
    if report.skipped and os.environ.get("TEAWATCH_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped although TEAWATCH_NO_SKIPS is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of the real photo datasets."""
    if not os.environ.get("TEAWATCH_DATA"):
        pytest.skip("TEAWATCH_DATA is not set to the directory of the real photos")
    return Path(os.environ["TEAWATCH_DATA"])


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """The directory of a small YOLO dataset of synthetic scenes."""
    from tests.support.photos import write_synthetic_dataset

    return write_synthetic_dataset(tmp_path_factory.mktemp("synthetic"))


@pytest.fixture
def device(tmp_path):
    from tests.support.device import Device

    return Device(tmp_path)


@pytest.fixture
def mosquitto(tmp_path):
    """A broker that is not yet started."""
    from tests.support.brokers import Mosquitto

    broker = Mosquitto(tmp_path / "mosquitto")
    yield broker
    broker.stop()


@pytest.fixture
def fleet(tmp_path, mosquitto):
    """A fleet whose broker is not yet started."""
    from tests.support.fleet import FleetHarness

    return FleetHarness(tmp_path, mosquitto.port)
