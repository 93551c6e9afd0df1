"""The size and float accuracy of checkpoints.

python -m benchmarks.accuracy.model_table CHECKPOINT... --data DATA
"""

from pathlib import Path
from typing import Annotated

import training  # noqa: F401 (keeps Ultralytics offline)

# isort: split
import typer
from ultralytics.utils.torch_utils import get_flops, get_num_params

from calibration.evaluation.evaluator import Evaluator
from edge.datasets.dataset import DATASET_HELP, Dataset
from edge.inference.manifest import Accuracy
from edge.utils.console import create_cli_app, run_command
from edge.utils.text import format_percent
from training.checkpoint import Checkpoint, load_checkpoint
from training.export_model import ExportModel, TorchSession

app = create_cli_app()


def _evaluate_checkpoint(checkpoint: Checkpoint, dataset: Dataset, split: str) -> Accuracy:
    model = ExportModel(checkpoint.model, checkpoint.metadata.input_hw)
    evaluator = Evaluator(model.spec, checkpoint.metadata.class_names, dataset.class_names, dataset.get_samples(split))
    return evaluator.evaluate(lambda _thread_count: TorchSession(model)).accuracy


@app.command()
def print_model_table(
    checkpoints: Annotated[list[Path], typer.Argument(help="The checkpoints to evaluate.")],
    dataset_path: Annotated[Path, typer.Option("--data", help=DATASET_HELP)],
    split: Annotated[str, typer.Option(help="The split to evaluate.")] = "test",
) -> None:
    """Print each checkpoint's parameter count, GFLOPs at 640 pixels, and accuracy."""
    dataset = Dataset(dataset_path)
    for path in checkpoints:
        checkpoint = load_checkpoint(path)
        accuracy = _evaluate_checkpoint(checkpoint, dataset, split)
        size = f"{get_num_params(checkpoint.model) / 1e6:.2f} M, {get_flops(checkpoint.model, 640):.1f} GFLOPs"
        metrics = accuracy.get_metrics() | accuracy.ap50_by_class
        formatted_metrics = ", ".join(f"{name} {format_percent(value)}" for name, value in metrics.items())
        print(f"{path.stem}: {size}; {formatted_metrics}", flush=True)


if __name__ == "__main__":
    run_command(app)
