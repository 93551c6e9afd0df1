"""`edge detect`: prints the detections of each frame as soon as they are ready."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.options import ModelOption
from edge.utils.console import report_error
from edge.utils.errors import ImageError, TeawatchError
from edge.utils.text import escape_unprintable

if TYPE_CHECKING:
    from edge.inference.detections import Detections
    from edge.inference.detector import Detector
    from edge.inference.severity import AffectedArea

_NO_DETECTIONS = "(nothing)"
_SCORE_AND_BOX_WIDTH = 30  # characters


def detect_diseases(
    sources: Annotated[list[Path], typer.Argument(help="Photos, directories of photos, or video files.")],
    model: ModelOption = None,
    variant: Annotated[
        str | None,
        typer.Option(help="The runtime and precision, such as onnx-int8.", show_default="the fastest on this machine"),
    ] = None,
    conf: Annotated[
        float | None,
        typer.Option(help="One confidence threshold for all classes, 0 to 1.", show_default="the bundle's, by class"),
    ] = None,
    tile: Annotated[
        bool, typer.Option("--tile", help="Use tiled inference on large frames, to detect small leaves and lesions.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each frame.")] = False,
    annotation_directory: Annotated[
        Path | None, typer.Option("--save", help="Write annotated images and videos into this directory.")
    ] = None,
    csv_path: Annotated[
        Path | None, typer.Option("--csv", help="Write a .csv file with a row for each detection.")
    ] = None,
    geojson_path: Annotated[
        Path | None, typer.Option("--geojson", help="Write a .geojson file with a point for each geotagged photo.")
    ] = None,
    label_directory: Annotated[
        Path | None,
        typer.Option(
            "--labels", help="Write the images and their detections as a YOLO dataset, in this new directory."
        ),
    ] = None,
) -> None:
    """Detect diseases in photos and videos. Exits with 1 if any input could not be read."""
    from edge.batch import writers
    from edge.batch.detection import detect_in_files
    from edge.inference.detector import Detector

    outputs = [
        (writers.open_csv_writer, csv_path),
        (writers.open_geojson_writer, geojson_path),
        (writers.open_label_writer, label_directory),
        (writers.open_annotation_writer, annotation_directory),
    ]
    detector = Detector(model, variant, conf)
    printer = _ResultPrinter(detector, as_json)
    results = detect_in_files(detector, sources, tile, printer.print_error)
    with ExitStack() as stack:
        frame_writers = [stack.enter_context(open_writer(path, detector)) for open_writer, path in outputs if path]
        for frame, detections in results:
            printer.print_frame(frame.source, detections)
            for write_frame in frame_writers:
                try:
                    write_frame(frame, detections)
                except ImageError as error:  # a writer may decode the photo again, at full size
                    printer.print_error(error)
            del frame  # or it would stay in memory while the next one is decoded
    printer.print_summary()
    if printer.error_count:
        raise typer.Exit(1)


class _ResultPrinter:
    """Prints frames as table rows or JSON lines, and counts them for the summary."""

    def __init__(self, detector: "Detector", as_json: bool) -> None:
        self.error_count = 0
        self._detector = detector
        self._as_json = as_json
        self._diseases = set(detector.bundle.manifest.diseases)
        self._label_width = max(map(len, [_NO_DETECTIONS, *detector.bundle.manifest.class_names]))
        self._frame_count = 0
        self._diseased_count = 0

    def print_error(self, error: TeawatchError) -> None:
        self.error_count += 1
        report_error(error)

    def print_frame(self, source: str, detections: "Detections") -> None:
        areas = self._detector.affected_areas(detections)
        if self._as_json:
            print(_format_json_line(source, detections, areas), flush=True)
        else:
            if not self._frame_count:
                print(f"{'Found':<{self._label_width}}  Score     x1    y1    x2    y2  Source")
            print(_format_table_rows(source, detections, areas, self._label_width), flush=True)
        self._frame_count += 1
        if self._diseases.intersection(detections.labels):
            self._diseased_count += 1

    def print_summary(self) -> None:
        if not self._frame_count or (self._as_json and not self.error_count):
            return
        error_text = f"; {self.error_count} could not be read" if self.error_count else ""
        model_text = escape_unprintable(f"{self._detector.bundle.model_id} as {self._detector.variant}")
        print(
            f"\nDisease in {self._diseased_count} of {self._frame_count} frames{error_text}. Model: {model_text}.",
            file=sys.stderr if self._as_json else sys.stdout,
        )


def _format_json_line(source: str, detections: "Detections", areas: "dict[str, AffectedArea]") -> str:
    width, height = detections.frame_wh
    record = {"source": source, "width": width, "height": height, "detections": detections.records()}
    if areas:
        record["areas"] = [
            {"label": label, "percent": round(area.percent, 2), "of": area.of} for label, area in areas.items()
        ]
    return json.dumps(record)


def _format_table_rows(
    source: str, detections: "Detections", areas: "dict[str, AffectedArea]", label_width: int
) -> str:
    rows = [
        f"{label:<{label_width}}  {score:5.2f}  {' '.join(f'{coordinate:5.0f}' for coordinate in box)}"
        for label, score, box in zip(detections.labels, detections.scores, detections.xyxy, strict=True)
    ]
    rows += [
        f"{label:<{label_width}}  {f'covers {area.percent:.1f}% of the {area.of}':<{_SCORE_AND_BOX_WIDTH}}"
        for label, area in areas.items()
        if area.percent
    ]
    rows = rows or [_NO_DETECTIONS.ljust(label_width + 2 + _SCORE_AND_BOX_WIDTH)]
    return "\n".join(escape_unprintable(f"{row}  {source}") for row in rows)
