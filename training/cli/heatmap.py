"""The `edge-heatmap` command."""

from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from numpy.typing import NDArray

from edge.cameras.inputs import expand_input_paths, read_frames
from edge.images import ImageArray, encode_jpeg, save_jpeg
from edge.utils.console import create_cli_app, report_error, run_command
from edge.utils.errors import WORKSTATION_MODULES, TeawatchError, require_extra
from edge.utils.text import escape_unprintable

app = create_cli_app()


@app.command("heatmap")
def write_heatmaps(
    checkpoint_path: Annotated[
        Path,
        typer.Argument(metavar="checkpoint", help="A .safetensors file from edge-train, or an Ultralytics .pt file."),
    ],
    photos: Annotated[list[Path], typer.Argument(help="Image files, or directories of images.")],
    output_directory: Annotated[
        Path, typer.Option("--out", help="Directory in which to write each image beside its heatmap.")
    ] = Path("runs/heat-maps"),
    label: Annotated[
        str | None, typer.Option(help="Name of the class to explain.", show_default="each image's top class")
    ] = None,
) -> None:
    """Write Grad-CAM heatmaps of the regions that raise a class's score. Exits with 1 if an image is unreadable."""
    require_extra("export", WORKSTATION_MODULES)
    # These import PyTorch, which takes seconds and is not needed for --help.
    from training.checkpoint import load_checkpoint
    from training.grad_cam import GradCam

    checkpoint = load_checkpoint(checkpoint_path)
    class_names = checkpoint.metadata.class_names
    if label is not None and label not in class_names:
        raise TeawatchError(f"--label is {label}. Use one of the model's classes: {', '.join(class_names)}.")
    errors = []

    def on_error(error: TeawatchError) -> None:
        errors.append(error)
        report_error(error)

    grad_cam = GradCam(checkpoint)
    for frame in read_frames(expand_input_paths(photos, on_error), on_error):
        heatmap, class_name, score = grad_cam.compute_heatmap(frame.image, label)
        side_by_side = np.hstack([frame.image, _overlay_heatmap(frame.image, heatmap)])
        output_path = save_jpeg(output_directory, frame.source, encode_jpeg(side_by_side))
        print(escape_unprintable(f"{class_name} {score:.2f}  {output_path}"))
    if errors:
        raise typer.Exit(1)


def _overlay_heatmap(image: ImageArray, heatmap: NDArray[np.float32]) -> ImageArray:
    colors = cv2.applyColorMap(cv2.convertScaleAbs(heatmap, alpha=255), cv2.COLORMAP_INFERNO)
    opacity = 0.45 + 0.3 * heatmap
    return np.asarray(cv2.blendLinear(colors, image, opacity, 1 - opacity), np.uint8)


def main() -> None:
    """Run `edge-heatmap`."""
    run_command(app)
