import pytest

from tests.support.ip_cameras import write_password_file


@pytest.fixture(autouse=True)
def isolate_marker_files(tmp_path, monkeypatch):
    """Start each test with no login backoff and no crash marker."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture
def password_file(tmp_path):
    return write_password_file(tmp_path)
