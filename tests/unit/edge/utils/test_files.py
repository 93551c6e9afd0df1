import pytest

from edge.utils.files import path_exists


@pytest.mark.parametrize(("name", "expected"), [("file", True), ("missing", False), ("file/child", False)])
def test_path_exists_reports_existing_and_missing_paths(tmp_path, name, expected):
    (tmp_path / "file").touch()
    assert path_exists(tmp_path / name) is expected


def test_path_exists_raises_when_stat_fails(tmp_path):
    with pytest.raises(OSError, match="too long"):
        path_exists(tmp_path / ("p" * 300))
