"""The training loop. It saves its state after every epoch, so an interrupted run loses at most one epoch."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from torch import Tensor
from torch.utils._pytree import tree_map_only
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import ModelEMA

from calibration.evaluation.evaluator import Evaluator
from edge.datasets.labels import Sample
from edge.utils.errors import CheckpointError, TeawatchError, summarize_error
from edge.utils.text import escape_unprintable, format_percent
from training.checkpoint import (
    Checkpoint,
    CheckpointMetadata,
    load_checkpoint,
    load_initial_weights,
    read_tensors,
    save_checkpoint,
    write_tensors,
)
from training.config import TrainingConfig, build_run_fingerprint, format_imgsz, validate_imgsz
from training.data.loader import Batch, BatchLoader, seed_augmentation
from training.engine.dataset_builder import (
    SampleSource,
    TrainingDatasetBuilder,
    build_training_dataset,
    get_training_samples,
)
from training.engine.distillation import Teacher
from training.engine.optimizer import MuonAdamW, has_fast_bfloat16
from training.export_model import ExportModel, TorchSession
from training.losses.assigner import build_criterion
from training.losses.classification import compute_foreground_loss, compute_multilabel_loss
from training.models.pruning import PRUNING_STEPS, get_pruning_chain
from training.models.registry import build_model, get_task
from training.models.scout import Scout

_MIN_VALIDATION_INTERVAL_EPOCHS = 10
_MAX_VALIDATION_COUNT = 5

_Criterion = Callable[..., tuple[Tensor, ...]]


def select_device(name: str | None) -> torch.device:
    """Return the device `name`, or if that is None a GPU when available. Raise `TeawatchError` if it is unusable."""
    try:
        return torch.zeros(1, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises AssertionError
        raise TeawatchError(f"Cannot train on {name}: {summarize_error(error)}. Use --device cpu.") from None


def seed_everything(seed: int) -> None:
    """Seed the global random number generators of Python, NumPy and PyTorch."""
    seed_augmentation(seed)
    torch.manual_seed(seed)


class Trainer:
    """Trains one model an epoch at a time, and resumes from `state_path` if that file exists."""

    def __init__(
        self,
        config: TrainingConfig,
        dataset: SampleSource,
        state_path: Path,
        device: torch.device,
        dataset_builder: TrainingDatasetBuilder = build_training_dataset,
    ) -> None:
        self._config = config
        self._state_path = state_path
        self._device = device
        seed_everything(config.seed)
        model = build_model(config.architecture, len(dataset.class_names))
        validate_imgsz(model, config.input_hw)
        model.args.epochs = config.epochs
        task = get_task(model)
        if config.teacher_checkpoint and task == "classify":
            raise CheckpointError(f"{config.architecture} does not support distillation. Leave out --teacher.")
        parent_checkpoint = self._initialize_weights(model)
        teacher = load_checkpoint(config.teacher_checkpoint) if config.teacher_checkpoint else parent_checkpoint
        self._teacher = Teacher(teacher, dataset.class_names, device) if teacher else None
        self._model = model.to(device, memory_format=torch.channels_last)

        samples = get_training_samples(dataset, config.architecture, task)
        loader = BatchLoader(dataset_builder(config, samples, dataset.class_names, task), config)
        self.steps_per_epoch = loader.steps_per_epoch
        self._optimizer = MuonAdamW(model)
        self._ema = ModelEMA(self._model, decay=0.998, tau=500)
        # These keys are the prefixes of the tensor names in the state file.
        self._components = {"network": self._model, "average": self._ema.ema, "optimizer": self._optimizer}
        self._metadata = CheckpointMetadata(
            architecture=config.architecture,
            class_names=dataset.class_names,
            imgsz=config.input_hw,
            run_fingerprint=build_run_fingerprint(config, samples),
        )
        if state_path.exists():
            self._load_state()
        self._batches = loader.iterate_from_epoch(self.completed_epochs, device)

    @property
    def completed_epochs(self) -> int:
        """The number of finished epochs, including those before an interruption."""
        return self._metadata.completed_epochs

    @property
    def checkpoint(self) -> Checkpoint:
        """The exponential moving average of the weights, with the run's metadata."""
        return Checkpoint(self._ema.ema, self._metadata)

    def run_epoch(self) -> Iterator[float]:
        """Train for one epoch, yielding each step's loss per image, and then save the state."""
        # Seeding each epoch makes a resumed run identical to an uninterrupted one.
        seed_everything(self._config.seed * 100_003 + self.completed_epochs)
        criterion = self._build_criterion()
        self._model.train()
        first_step = self.completed_epochs * self.steps_per_epoch + 1
        total_steps = self._config.epochs * self.steps_per_epoch
        for step, batch in enumerate(islice(self._batches, self.steps_per_epoch), first_step):
            device_batch = tree_map_only(Tensor, lambda tensor: tensor.to(self._device, non_blocking=True), batch)
            loss = self._compute_loss(criterion, device_batch)
            if not loss.isfinite():
                raise TeawatchError(
                    f"The loss is not finite in epoch {self.completed_epochs + 1}. "
                    "Try another --seed or a larger --batch."
                )
            loss.backward()
            self._optimizer.step(step / total_steps)
            self._ema.update(self._model)
            yield loss.item() / len(batch["img"])
        self._metadata.completed_epochs += 1
        self._save_state()

    def _initialize_weights(self, model: DetectionModel) -> Checkpoint | None:
        """Load initial weights into `model`, and return the checkpoint that it is pruned from, if any."""
        architecture = self._config.architecture
        if self._config.initial_checkpoint:
            return load_initial_weights(model, architecture, self._config.initial_checkpoint)
        if architecture in PRUNING_STEPS:
            raise CheckpointError(
                f"{architecture} is pruned from a trained {get_pruning_chain(architecture)[0]}. "
                "Train that, and give it as --start-from."
            )
        if isinstance(model, Scout) and not self._state_path.exists():
            model.load_pretrained_backbone()
        return None

    def _build_criterion(self) -> _Criterion:
        if get_task(self._model) == "classify":
            return compute_foreground_loss if self._config.strong_augmentation else compute_multilabel_loss
        criterion: _Criterion = build_criterion(self._model, self._config.input_hw, self.completed_epochs)
        return criterion

    def _compute_loss(self, criterion: _Criterion, batch: Batch) -> Tensor:
        images = batch["img"].contiguous(memory_format=torch.channels_last).float() / 255
        with torch.autocast(self._device.type, torch.bfloat16, enabled=has_fast_bfloat16(self._device)):
            student_outputs = self._model(images)
            teacher_outputs = self._teacher.predict(images) if self._teacher else None
        # Box coordinates and IoUs need more precision than bfloat16 has.
        predictions, teacher_predictions = tree_map_only(Tensor, Tensor.float, (student_outputs, teacher_outputs))
        loss = criterion(predictions, batch)[0].sum()
        return loss + self._teacher.compute_loss(predictions, teacher_predictions) if self._teacher else loss

    def _save_state(self) -> None:
        tensors = {
            f"{name}/{key}": tensor
            for name, component in self._components.items()
            for key, tensor in component.state_dict().items()
        }
        write_tensors(self._state_path, tensors, self._metadata)

    def _load_state(self) -> None:
        tensors, saved_metadata = read_tensors(self._state_path)
        saved = _get_run_settings(saved_metadata)
        current = _get_run_settings(self._metadata)
        if changed_keys := [key for key in current | saved if saved.get(key) != current.get(key)]:
            raise CheckpointError(
                f"{self._state_path} is an unfinished run with other settings ({', '.join(changed_keys)}). "
                "Repeat its command, choose another --out, or delete that file."
            )
        for name, component in self._components.items():
            prefix = f"{name}/"
            component.load_state_dict(
                {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
            )
        self._metadata = saved_metadata
        self._ema.updates = saved_metadata.completed_epochs * self.steps_per_epoch


def _get_run_settings(metadata: CheckpointMetadata) -> dict[str, Any]:
    """Return the values that must match for a run to resume, under the names that an error message shows."""
    return {
        "arch": metadata.architecture,
        "names": metadata.class_names,
        "imgsz": metadata.imgsz,
        **metadata.run_fingerprint,
    }


def run_training(
    config: TrainingConfig,
    dataset: SampleSource,
    output_path: Path,
    device: torch.device,
    dataset_builder: TrainingDatasetBuilder = build_training_dataset,
) -> None:
    """Train to the last epoch, printing progress and validation metrics, and write the checkpoint to `output_path`.

    Until then, the state of the run is kept beside `output_path`, in a `.resume` file.
    """
    state_path = output_path.with_suffix(".resume")
    validation_samples = dataset.get_samples("val")
    trainer = Trainer(config, dataset, state_path, device, dataset_builder)
    resume_note = f", resuming after epoch {trainer.completed_epochs}" if trainer.completed_epochs else ""
    imgsz = format_imgsz(config.input_hw)
    print(f"Training {config.architecture} at {imgsz} pixels on {device}{resume_note}", flush=True)

    validation_interval = max(_MIN_VALIDATION_INTERVAL_EPOCHS, config.epochs // _MAX_VALIDATION_COUNT)
    steps_per_epoch = trainer.steps_per_epoch
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, transient=True, speed_estimate_period=120, refresh_per_second=2) as progress:
        task_id = progress.add_task(
            "", total=config.epochs * steps_per_epoch, completed=trainer.completed_epochs * steps_per_epoch
        )
        while trainer.completed_epochs < config.epochs:
            heading = f"Epoch {trainer.completed_epochs + 1}/{config.epochs}"
            progress.update(task_id, description=heading)
            total_loss = 0.0
            for loss in trainer.run_epoch():
                total_loss += loss
                progress.advance(task_id)
            line = f"{heading}  loss {total_loss / steps_per_epoch:.3f}"
            if trainer.completed_epochs % validation_interval == 0 or trainer.completed_epochs == config.epochs:
                line += f"  {_run_validation(trainer.checkpoint, dataset, validation_samples, device)}"
            print(line, flush=True)
    save_checkpoint(output_path, trainer.checkpoint)
    state_path.unlink()
    print(escape_unprintable(f"Wrote {output_path}. Make a bundle of it with edge-export."))


def _run_validation(checkpoint: Checkpoint, dataset: SampleSource, samples: list[Sample], device: torch.device) -> str:
    """Evaluate `checkpoint` on `samples`, and return its metrics as one line."""
    model = ExportModel(checkpoint.model, checkpoint.metadata.input_hw).to(device)
    evaluator = Evaluator(model.spec, dataset.class_names, dataset.class_names, samples)
    accuracy = evaluator.evaluate(lambda _thread_count: TorchSession(model)).accuracy
    metrics = ", ".join(f"{name} {format_percent(value)}" for name, value in accuracy.get_metrics().items())
    class_metrics = ", ".join(f"{name} {format_percent(ap50)}" for name, ap50 in accuracy.ap50_by_class.items())
    split_name = "model-labelled val" if dataset.is_model_labelled else "val"
    return escape_unprintable(f"{split_name} {metrics} ({class_metrics})")
