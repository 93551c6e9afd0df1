"""Checkpoints as release 0.1.0 wrote them, with the outputs that it gave. Never rewrite the samples.

Both hold LightTeaNet's weights, which are the smallest. The first has the header of version 1.
"""

import hashlib
import json

import pytest

from edge.images import read_photo
from tests.support.bundles import SAMPLES_DIRECTORY
from training.checkpoint import CheckpointMetadata, load_checkpoint, read_tensors, write_tensors
from training.export_model import ExportModel, TorchSession
from training.models.registry import build_model

EXPECTED = json.loads((SAMPLES_DIRECTORY / "expected-detections.json").read_text())


@pytest.mark.parametrize(("version", "epochs"), [(1, 50), (2, 24)])
def test_checkpoint_keeps_its_metadata_and_gives_released_outputs(version, epochs):
    checkpoint = load_checkpoint(SAMPLES_DIRECTORY / f"checkpoint-{version}.safetensors")
    metadata = checkpoint.metadata
    assert metadata.architecture == "lightteanet"
    assert metadata.input_hw == (256, 256)
    assert metadata.class_names == ["healthy", "leaf_rust", "mosquito_bug", "red_spider"]
    assert metadata.completed_epochs == epochs
    assert metadata.run_fingerprint["epochs"] == epochs
    image = read_photo(SAMPLES_DIRECTORY / "synthetic-leaf.png")
    cams = TorchSession(ExportModel(checkpoint.model, image.shape[:2])).run(image[None])["scores_16"]
    assert cams.mean((0, 1, 2)) == pytest.approx(EXPECTED["checkpoint_logits"], abs=0.001)


@pytest.mark.parametrize("architecture", EXPECTED["tensor_digests"])
def test_architecture_keeps_the_tensors_of_its_released_checkpoints(architecture, tmp_path):
    path = tmp_path / "released"
    write_tensors(
        path, {}, CheckpointMetadata(format_version=2, architecture=architecture, class_names=["a"], imgsz=64)
    )
    model = build_model(read_tensors(path)[1].architecture, 4)
    shapes = sorted((name, list(tensor.shape)) for name, tensor in model.state_dict().items())
    assert hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16] == EXPECTED["tensor_digests"][architecture]
