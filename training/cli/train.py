"""The `edge-train` command."""

from pathlib import Path
from typing import Annotated

import typer

from calibration.cli.common import exit_if_images_excluded
from edge.datasets.dataset import DATASET_HELP, Dataset
from edge.datasets.image_scan import validate_images
from edge.utils.console import create_cli_app, run_command
from edge.utils.errors import WORKSTATION_MODULES, CheckpointError, require_extra
from edge.utils.files import path_exists

_DEFAULT_OUTPUT_DIRECTORY = Path("runs")

app = create_cli_app()


@app.command("train")
def train_model(
    architecture: Annotated[
        str,
        typer.Argument(
            metavar="arch",
            help="Model architecture: scout(-edge, -mini, -seg), yolo-ssm(-edge), tds-yolo(-edge), daonet, "
            "lightteanet, or an Ultralytics name such as yolov8n.",
        ),
    ],
    dataset_path: Annotated[Path, typer.Option("--data", help=DATASET_HELP)],
    background_directory: Annotated[
        Path | None,
        typer.Option(
            "--background",
            help="Directory of disease-free frames, used as negative examples and for copy-paste augmentation.",
        ),
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out", help="Checkpoint file to write. It must not exist.", show_default="runs/ARCH.safetensors"
        ),
    ] = None,
    imgsz: Annotated[str, typer.Option(help="Input size in pixels: one side, or HEIGHTxWIDTH.")] = "320",
    epochs: Annotated[int, typer.Option(min=1, help="Number of training epochs.")] = 50,
    batch_size: Annotated[int, typer.Option("--batch", min=1, help="Number of images in a batch.")] = 16,
    device_name: Annotated[
        str | None,
        typer.Option("--device", help="Device to train on: cpu, cuda or cuda:N.", show_default="cuda if available"),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, help="Random seed for initialization, shuffling and augmentation.")
    ] = 0,
    synthetic_scene_count: Annotated[
        int,
        typer.Option(
            "--drawn-scenes",
            min=0,
            max=1000,
            help="Number of synthetic scenes to add, like the simulated camera's. Only a demo model needs them.",
        ),
    ] = 0,
    strong_augmentation: Annotated[
        bool,
        typer.Option(
            "--harden/--no-harden",
            help="Use strong augmentation: camera effects, and copy-paste of diseased and healthy leaves "
            "onto the --background frames.",
        ),
    ] = True,
    initial_checkpoint: Annotated[
        Path | None,
        typer.Option(
            "--start-from",
            help="Checkpoint to fine-tune: of the same architecture, or of the parent of a pruned one.",
        ),
    ] = None,
    teacher_checkpoint: Annotated[
        Path | None,
        typer.Option(
            "--teacher",
            help="Detection or segmentation checkpoint to use as the teacher for knowledge distillation.",
            show_default="the --start-from checkpoint, if it is the parent of a pruned architecture",
        ),
    ] = None,
) -> None:
    """Train a model and write a checkpoint. After an interruption, the same command resumes the run.

    Without --start-from, scout downloads a pretrained backbone from huggingface.co, and the other architectures
    start from random weights.
    """
    require_extra("export", WORKSTATION_MODULES)

    dataset = Dataset(dataset_path)
    dataset.require_labels()
    if output_path is None:
        dataset.require_external_output(_DEFAULT_OUTPUT_DIRECTORY)

    # These import PyTorch, which takes seconds and is not needed for --help or the checks above.
    from training.checkpoint import CHECKPOINT_SUFFIX
    from training.config import TrainingConfig, parse_imgsz
    from training.engine.trainer import run_training, select_device

    architecture = architecture.lower().removesuffix(".yaml")
    output_path = output_path or _DEFAULT_OUTPUT_DIRECTORY / f"{architecture}{CHECKPOINT_SUFFIX}"
    if output_path.suffix != CHECKPOINT_SUFFIX:
        raise CheckpointError(f"--out is {output_path}. Give a file name that ends in {CHECKPOINT_SUFFIX}.")
    if path_exists(output_path):
        raise CheckpointError(f"{output_path} already holds a finished run. Choose another --out, or delete it.")
    config = TrainingConfig(
        architecture=architecture,
        input_hw=parse_imgsz(imgsz),
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
        background_directory=background_directory,
        synthetic_scene_count=synthetic_scene_count,
        strong_augmentation=strong_augmentation,
        initial_checkpoint=initial_checkpoint,
        teacher_checkpoint=teacher_checkpoint,
    )
    device = select_device(device_name)
    validate_images(dataset, ["train", "val"], include_test=True)
    run_training(config, dataset, output_path, device)
    exit_if_images_excluded(dataset)


def main() -> None:
    """Run `edge-train`."""
    run_command(app)
