import pytest

from edge.images import read_photo
from tests.support.commands import REPOSITORY, assert_success, get_error_line, run_cli
from tests.support.photos import write_scenes

WEIGHTS = REPOSITORY / "weights/scout.safetensors"


@pytest.fixture
def photo_path(tmp_path):
    return write_scenes(tmp_path, [1])[0]


def test_heatmap_command_writes_heatmap_beside_photo(photo_path, tmp_path):
    output = assert_success(run_cli("edge-heatmap", WEIGHTS, photo_path, "--out", tmp_path / "heatmaps"))
    assert "mosquito_bug" in output
    assert read_photo(tmp_path / "heatmaps/000.jpg").shape == (640, 1280, 3)


def test_heatmap_command_rejects_unknown_label(photo_path):
    result = run_cli("edge-heatmap", WEIGHTS, photo_path, "--label", "rot")
    assert "Use one of the model's classes" in get_error_line(result)
