"""Checkpoint format 3, as release 0.2.0 wrote it. Never regenerate the sample files.

The sample is a LightTeaNet that was fine-tuned for two epochs on synthetic scenes.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from edge.datasets.dataset import Dataset
from edge.utils.errors import CheckpointError
from tests.support.commands import REPOSITORY
from tests.support.photos import CLASS_NAMES, write_scenes
from training.checkpoint import load_checkpoint, read_tensors, save_checkpoint
from training.config import TrainingConfig
from training.engine.trainer import Trainer
from training.export_model import ExportModel, TorchSession
from training.starter.distillation import load_crop_network

SAMPLES = Path(__file__).parent / "samples"
CHECKPOINT_PATH = SAMPLES / "checkpoint-3.safetensors"
EXPECTED = json.loads((SAMPLES / "checkpoint-3.expected.json").read_text())
HEADER = EXPECTED["header"]


def read_header(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["teawatch"])


def write_header(path, header):
    save_file({}, path, {"teawatch": json.dumps(header)})
    return path


@pytest.fixture(scope="module")
def checkpoint():
    return load_checkpoint(CHECKPOINT_PATH)


def test_checkpoint_3_loads_every_header_value(checkpoint):
    metadata = checkpoint.metadata
    assert metadata.format_version == 3
    assert metadata.architecture == "lightteanet"
    assert metadata.class_names == CLASS_NAMES
    assert metadata.input_hw == (64, 96)
    assert metadata.completed_epochs == 2
    assert metadata.run_fingerprint == HEADER["recipe"]


def test_checkpoint_3_gives_its_recorded_logits(checkpoint):
    pixels = (np.arange(64 * 96 * 3) % 251).astype(np.uint8).reshape(1, 64, 96, 3)
    activation_maps = TorchSession(ExportModel(checkpoint.model, (64, 96))).run(pixels)["scores_16"]
    assert activation_maps.mean((0, 1, 2)) == pytest.approx(EXPECTED["logits"], abs=0.001)


def test_save_checkpoint_reproduces_checkpoint_3_byte_for_byte(checkpoint, tmp_path):
    save_checkpoint(tmp_path / "copy.safetensors", checkpoint)
    assert (tmp_path / "copy.safetensors").read_bytes() == CHECKPOINT_PATH.read_bytes()


def test_trainer_state_keeps_released_tensor_names_and_fingerprint(synthetic_dataset, tmp_path):
    background_directory = tmp_path / "frames/canopy"
    write_scenes(background_directory, [0])
    config = TrainingConfig(
        "lightteanet",
        input_hw=(64, 96),
        epochs=2,
        batch_size=4,
        seed=7,
        background_directory=background_directory,
        synthetic_scene_count=1,
        initial_checkpoint=SAMPLES / "checkpoint-2.safetensors",
    )
    state_path = tmp_path / "run.resume"
    list(Trainer(config, Dataset(synthetic_dataset), state_path, torch.device("cpu")).run_epoch())
    tensors, _ = read_tensors(state_path)
    shapes = sorted((name, list(tensor.shape)) for name, tensor in tensors.items())
    assert hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16] == EXPECTED["resume_tensor_digest"]
    assert read_header(state_path) == HEADER | {"epochs_done": 1}


@pytest.mark.parametrize("key", HEADER)
def test_read_tensors_names_missing_header_key(key, tmp_path):
    path = write_header(tmp_path / "a.safetensors", {name: value for name, value in HEADER.items() if name != key})
    with pytest.raises(CheckpointError, match=f"header key '{key}' is missing"):
        read_tensors(path)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"architecture": "scout"}, "header key 'architecture' is unknown"),
        ({"names": "healthy"}, "header key 'names' has an invalid value"),
        ({"format_version": 99, "new_key": 1}, "newer teawatch"),
    ],
)
def test_read_tensors_rejects_invalid_header(changes, expected_message, tmp_path):
    with pytest.raises(CheckpointError, match=expected_message):
        read_tensors(write_header(tmp_path / "a.safetensors", HEADER | changes))


CROP_NETWORK_PATH = REPOSITORY / "weights/starter-classifier.safetensors"
DETECTOR_PATHS = sorted(set((REPOSITORY / "weights").glob("*.safetensors")) - {CROP_NETWORK_PATH})


def test_load_crop_network_opens_shipped_weights():
    stored_kernel = read_tensors(CROP_NETWORK_PATH)[0]["context.weight"]
    assert load_crop_network(CROP_NETWORK_PATH).context.weight.equal(stored_kernel.float())


@pytest.mark.parametrize("path", DETECTOR_PATHS, ids=lambda path: path.stem)
def test_load_checkpoint_opens_released_weights(path):
    assert load_checkpoint(path).metadata.class_names == read_header(path)["names"]
