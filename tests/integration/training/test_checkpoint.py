import pytest
import torch

from edge.utils.errors import CheckpointError
from tests.support.commands import REPOSITORY
from training.checkpoint import CheckpointMetadata, load_checkpoint, load_initial_weights, write_tensors
from training.models.registry import build_model

METADATA = CheckpointMetadata(architecture="yolo-ssm", class_names=["a"], imgsz=64)


@pytest.fixture
def checkpoint_path(tmp_path):
    """A file with a valid header and the wrong tensors."""
    path = tmp_path / "a.safetensors"
    write_tensors(path, {"x": torch.zeros(9)}, METADATA)
    return path


def test_load_checkpoint_rejects_mismatched_tensors(checkpoint_path):
    with pytest.raises(CheckpointError, match="does not hold the weights of a yolo-ssm"):
        load_checkpoint(checkpoint_path)


def test_load_checkpoint_rejects_truncated_file(checkpoint_path):
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:-8])
    with pytest.raises(CheckpointError, match="Copy the checkpoint again"):
        load_checkpoint(checkpoint_path)


def test_load_checkpoint_rejects_newer_format_version(checkpoint_path):
    write_tensors(checkpoint_path, {}, METADATA.model_copy(update={"format_version": 99}))
    with pytest.raises(CheckpointError, match="newer teawatch"):
        load_checkpoint(checkpoint_path)


class FileCreatingPickle:
    """Creates the file at `path` if it is unpickled without restrictions."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_load_checkpoint_rejects_pickled_code_without_running_it(tmp_path):
    marker_path = tmp_path / "marker"
    torch.save({"model": FileCreatingPickle(marker_path)}, tmp_path / "best.pt")
    with pytest.raises(CheckpointError, match="more than stock Ultralytics layers"):
        load_checkpoint(tmp_path / "best.pt")
    assert not marker_path.exists()


def test_load_initial_weights_rejects_other_architecture():
    with pytest.raises(CheckpointError, match="is a yolo-ssm"):
        load_initial_weights(build_model("yolov8n", 2), "yolov8n", REPOSITORY / "weights/yolo-ssm.safetensors")


def test_load_initial_weights_migrates_version_2_yolo_ssm_edge(tmp_path):
    version_2_model = build_model("yolo-ssm-edge-1", 4)
    metadata = CheckpointMetadata(format_version=2, architecture="yolo-ssm-edge", class_names=list("abcd"), imgsz=64)
    path = tmp_path / "version-2.safetensors"
    write_tensors(path, version_2_model.state_dict(), metadata)
    model = build_model("yolo-ssm-edge", 4)
    parent = load_initial_weights(model, "yolo-ssm-edge", path)
    torch.testing.assert_close(parent.model.state_dict(), version_2_model.state_dict())
    torch.testing.assert_close(model.model[3:9].state_dict(), version_2_model.model[3:9].state_dict())
