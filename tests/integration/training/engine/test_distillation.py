import pytest
import torch

from edge.datasets.dataset import Dataset
from edge.utils.errors import CheckpointError
from tests.support.commands import REPOSITORY
from tests.support.photos import CLASS_NAMES
from training.checkpoint import Checkpoint, CheckpointMetadata, load_checkpoint, save_checkpoint
from training.config import TrainingConfig
from training.engine.distillation import Teacher
from training.engine.trainer import Trainer
from training.models.registry import build_model

CPU = torch.device("cpu")
YOLO_SSM_WEIGHTS = REPOSITORY / "weights/yolo-ssm.safetensors"
LIGHTTEANET_WEIGHTS = REPOSITORY / "weights/lightteanet.safetensors"


@pytest.fixture(scope="module")
def teacher():
    checkpoint = load_checkpoint(YOLO_SSM_WEIGHTS)
    return Teacher(checkpoint, checkpoint.metadata.class_names, CPU)


@pytest.fixture(scope="module")
def teacher_outputs(teacher):
    """Outputs with a high score in every cell, so that every box contributes to the loss."""
    outputs = teacher.predict(torch.rand(8, 3, 256, 256, generator=torch.Generator().manual_seed(0)))
    return outputs | {"scores": torch.ones_like(outputs["scores"])}


@pytest.fixture(scope="module")
def minimum_loss(teacher, teacher_outputs):
    return teacher.compute_loss(teacher_outputs, teacher_outputs).item()


@pytest.mark.parametrize(
    "perturb_outputs",
    [
        lambda outputs: {"feats": [level.flip(0) for level in outputs["feats"]]},
        lambda outputs: {"scores": outputs["scores"] + 2},
        lambda outputs: {"boxes": outputs["boxes"].flip(2)},
    ],
    ids=["features", "scores", "boxes"],
)
def test_distillation_loss_increases_when_outputs_differ(teacher, teacher_outputs, minimum_loss, perturb_outputs):
    student_outputs = teacher_outputs | perturb_outputs(teacher_outputs)
    assert teacher.compute_loss(student_outputs, teacher_outputs) > minimum_loss + 1


def test_distillation_loss_is_invariant_to_channel_order_scale_and_count(teacher, teacher_outputs, minimum_loss):
    features = [torch.cat([3 * level.flip(1), torch.zeros_like(level)], 1) for level in teacher_outputs["feats"]]
    loss = teacher.compute_loss(teacher_outputs | {"feats": features}, teacher_outputs)
    assert loss.item() == pytest.approx(minimum_loss, rel=0.01)


def test_distillation_loss_uses_only_features_when_classes_differ(teacher_outputs):
    teacher = Teacher(load_checkpoint(YOLO_SSM_WEIGHTS), ["blight"], CPU)
    feature_loss = teacher.compute_loss(teacher_outputs | {"scores": None, "boxes": None}, teacher_outputs)
    assert feature_loss == teacher.compute_loss(teacher_outputs, teacher_outputs)


@pytest.mark.parametrize(
    ("student_architecture", "teacher_architecture"), [("yolo26n", "scout"), ("yolov8n", "yolo26n")]
)
def test_trainer_adds_distillation_loss_across_architectures(
    synthetic_dataset, tmp_path, student_architecture, teacher_architecture
):
    metadata = CheckpointMetadata(architecture=teacher_architecture, class_names=CLASS_NAMES, imgsz=64)
    teacher_path = tmp_path / "teacher.safetensors"
    save_checkpoint(teacher_path, Checkpoint(build_model(teacher_architecture, len(CLASS_NAMES)), metadata))

    def compute_first_loss(checkpoint_path):
        config = TrainingConfig(student_architecture, (64, 64), 1, batch_size=2, teacher_checkpoint=checkpoint_path)
        return next(Trainer(config, Dataset(synthetic_dataset), tmp_path / "state", CPU).run_epoch())

    assert compute_first_loss(teacher_path) > compute_first_loss(None)


@pytest.mark.parametrize(
    ("student_architecture", "teacher_path", "expected_message"),
    [("yolov8n", LIGHTTEANET_WEIGHTS, "cannot teach"), ("lightteanet", YOLO_SSM_WEIGHTS, "Leave out --teacher")],
)
def test_trainer_rejects_classifier_as_teacher_or_student(
    synthetic_dataset, tmp_path, student_architecture, teacher_path, expected_message
):
    config = TrainingConfig(student_architecture, (64, 64), epochs=1, batch_size=2, teacher_checkpoint=teacher_path)
    with pytest.raises(CheckpointError, match=expected_message):
        Trainer(config, Dataset(synthetic_dataset), tmp_path / "state", CPU)
