import zipfile

import pytest

from edge.datasets.dataset import Dataset
from edge.utils.errors import DataError


@pytest.mark.parametrize(
    "member_name", ["../escaped.txt", "a/../../escaped.txt", "..\\escaped.txt", "{directory}/escaped.txt"]
)
def test_extract_archive_rejects_path_traversal(tmp_path, monkeypatch, member_name):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "dataset.zip", "w") as archive:
        archive.writestr(member_name.format(directory=tmp_path), "text")
    with pytest.raises(DataError, match="lies outside its directory"):
        Dataset(tmp_path / "dataset.zip")
    assert list(tmp_path.rglob("*escaped*")) == []


def test_extract_archive_rejects_excessive_compression_ratio(tmp_path):
    with zipfile.ZipFile(tmp_path / "dataset.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.jpg", bytes(210_000_000))
    with pytest.raises(DataError, match="over the limit of 100 times its own size"):
        Dataset(tmp_path / "dataset.zip")
