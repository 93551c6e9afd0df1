from dataclasses import replace

import pytest
import torch

from edge.datasets.dataset import Dataset
from edge.utils.errors import CheckpointError, DataError
from tests.support.photos import write_synthetic_dataset
from training.config import TrainingConfig
from training.engine.trainer import Trainer

CONFIG = TrainingConfig("yolo-ssm", input_hw=(64, 64), epochs=3, batch_size=4)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def polygon_dataset(tmp_path_factory):
    return Dataset(write_synthetic_dataset(tmp_path_factory.mktemp("polygons"), polygons=True))


def test_trainer_resumes_to_same_weights_and_only_with_same_config(synthetic_dataset, tmp_path):
    state_path = tmp_path / "resumed"
    uninterrupted = Trainer(CONFIG, Dataset(synthetic_dataset), tmp_path / "uninterrupted", CPU)
    for _ in range(CONFIG.epochs):
        list(uninterrupted.run_epoch())
        resumed = Trainer(CONFIG, Dataset(synthetic_dataset), state_path, CPU)
        list(resumed.run_epoch())
    torch.testing.assert_close(resumed.checkpoint.model.state_dict(), uninterrupted.checkpoint.model.state_dict())
    with pytest.raises(CheckpointError, match=r"other settings \(imgsz, epochs\)"):
        Trainer(replace(CONFIG, epochs=9, input_hw=(96, 96)), Dataset(synthetic_dataset), state_path, CPU)


@pytest.mark.parametrize("architecture", ["yolo-ssm", "daonet", "tds-yolo", "yolo11n-seg", "yolo26n"])
def test_trainer_updates_backbone_kernels(polygon_dataset, tmp_path, architecture):
    trainer = Trainer(replace(CONFIG, architecture=architecture), polygon_dataset, tmp_path / "state", CPU)
    kernel = trainer.checkpoint.model.model[1].conv.weight
    initial_kernel = kernel.clone()
    list(trainer.run_epoch())
    # Weight decay alone would change the kernel's norm, but not its direction.
    assert torch.cosine_similarity(kernel.flatten(), initial_kernel.flatten(), dim=0) < 0.99999


def test_trainer_rejects_box_only_dataset_for_segmentation(synthetic_dataset, tmp_path):
    with pytest.raises(DataError, match="has only boxes"):
        Trainer(replace(CONFIG, architecture="yolo11n-seg"), Dataset(synthetic_dataset), tmp_path / "state", CPU)
