"""Writes detections to files: CSV, GeoJSON, a YOLO dataset, and annotated images and videos.

Each writer is a context manager that yields a function to call with every frame. The output is complete on exit.
"""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np

from edge.cameras.base import Frame
from edge.datasets.labels import Shape
from edge.datasets.writers import YoloWriter
from edge.images import (
    ImageArray,
    encode_jpeg,
    get_output_stem,
    read_photo,
    read_photo_position,
    read_photo_time,
    save_jpeg,
)
from edge.inference.detections import Detections
from edge.inference.detector import Detector
from edge.utils.errors import TeawatchError
from edge.utils.files import create_directory_atomically, find_unused_path, write_atomically
from edge.utils.text import BYTE_ORDER_MARK, format_csv_line
from edge.vision.boxes import normalize_boxes
from edge.vision.drawing import annotate_image, draw_detections

WriteFrame = Callable[[Frame, Detections], None]

_CSV_COLUMNS = (
    *("source", "label", "disease", "score", "x1", "y1", "x2", "y2", "width", "height"),
    *("area_percent", "area_of", "latitude", "longitude", "taken", "taken_from"),
)
_EMPTY_RECORD = {"label": None, "score": None, "box": [None] * 4}
_DEFAULT_VIDEO_FPS = 25

log = logging.getLogger(__name__)


@contextmanager
def open_csv_writer(path: Path, detector: Detector) -> Iterator[WriteFrame]:
    """Write a CSV file with a row for each detection, and one for each frame that has none."""
    _validate_suffix(path, "--csv", ".csv")
    diseases = detector.bundle.manifest.diseases
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):

        def write_frame(frame: Frame, detections: Detections) -> None:
            areas = detector.affected_areas(detections)
            metadata_cells = [*(_read_position(frame) or (None, None)), *_read_capture_time(frame).values()]
            for record in detections.records() or [_EMPTY_RECORD]:
                label = record["label"]
                area = areas.get(label)
                cells = [frame.source, label, int(label in diseases), record["score"], *record["box"]]
                cells += detections.frame_wh
                cells += [round(area.percent, 2), area.of] if area else [None, None]
                file.write(format_csv_line([*cells, *metadata_cells]))

        file.write(BYTE_ORDER_MARK + format_csv_line(_CSV_COLUMNS))
        yield write_frame


@contextmanager
def open_geojson_writer(path: Path, detector: Detector) -> Iterator[WriteFrame]:
    """Write a GeoJSON point for each geotagged photo, even without detections, so that a map shows the coverage."""
    _validate_suffix(path, "--geojson", ".geojson", ".json")
    diseases = detector.bundle.manifest.diseases
    features = []
    untagged_count = 0

    def write_frame(frame: Frame, detections: Detections) -> None:
        nonlocal untagged_count
        if not (position := _read_position(frame)):
            untagged_count += 1
            return
        counts = {disease: detections.labels.count(disease) for disease in diseases}
        top_disease = next((label for label in detections.labels if label in diseases), None)
        properties = {"source": frame.source, "disease": top_disease, "count": sum(counts.values()), "counts": counts}
        geometry = {"type": "Point", "coordinates": position[::-1]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties | _read_capture_time(frame)})

    with write_atomically(path) as temporary_path:
        temporary_path.touch()  # fail now, not after the last photo
        yield write_frame
        temporary_path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    if untagged_count:
        log.warning("%d frames have no position, so they are not on the map.", untagged_count)


@contextmanager
def open_label_writer(output_directory: Path, detector: Detector) -> Iterator[WriteFrame]:
    """Write a new YOLO dataset of the frames, with the detections as pseudo-labels."""
    class_names = detector.bundle.manifest.class_names
    with create_directory_atomically(output_directory) as temporary_directory:
        writer = YoloWriter(temporary_directory, class_names)

        def write_frame(frame: Frame, detections: Detections) -> None:
            shapes = _convert_to_shapes(detections, class_names)
            writer.add_sample("train", get_output_stem(frame.source), frame.path or frame.image, shapes)

        yield write_frame
        writer.write_config(is_model_labelled=True, labelled_by=detector.bundle.model_id)


@contextmanager
def open_annotation_writer(output_directory: Path, detector: Detector) -> Iterator[WriteFrame]:
    """Write an annotated JPEG for each photo and an annotated MP4 for each video. No file is overwritten."""
    output_directory.mkdir(parents=True, exist_ok=True)
    diseases = detector.bundle.manifest.diseases
    video_writer: cv2.VideoWriter

    def write_frame(frame: Frame, detections: Detections) -> None:
        nonlocal video_writer
        if frame.fps is None:
            # Drawn in place: a photo may be too large to copy, and the other writers use its file.
            image = draw_detections(_load_full_size_image(frame), detections, diseases)
            save_jpeg(output_directory, frame.source, encode_jpeg(image))
            return
        video_name, _, frame_index = frame.source.rpartition("#")
        if frame_index == "0":
            open_video.close()
            path = find_unused_path(output_directory, Path(video_name).stem, ".mp4")
            video_writer = open_video.enter_context(_open_video_writer(path, frame))
        video_writer.write(annotate_image(frame.image, detections, diseases))

    with ExitStack() as open_video:
        yield write_frame


@contextmanager
def _open_video_writer(path: Path, first_frame: Frame) -> Iterator[cv2.VideoWriter]:
    # Written under a plain name, since FFmpeg interprets some file names as protocols or patterns.
    temporary_path = find_unused_path(path.parent.absolute(), ".annotating", ".mp4")
    fps = first_frame.fps or _DEFAULT_VIDEO_FPS
    writer = cv2.VideoWriter(str(temporary_path), cv2.VideoWriter.fourcc(*"mp4v"), fps, first_frame.image.shape[1::-1])
    if not writer.isOpened():
        raise TeawatchError(f"Cannot write a video into {path.parent}. Check its permissions and free space.")
    try:
        yield writer
    finally:
        writer.release()
        temporary_path.replace(path)


def _load_full_size_image(frame: Frame) -> ImageArray:
    """Return the frame's image, or decode its file again if the detector was given a reduced one."""
    if frame.path and frame.original_wh and frame.original_wh != frame.image.shape[1::-1]:
        return read_photo(frame.path)
    return frame.image


def _convert_to_shapes(detections: Detections, class_names: list[str]) -> list[Shape]:
    """Return each detection's normalized polygon, or its normalized box if it has no polygon."""
    boxes = normalize_boxes(detections.xyxy.astype(float), detections.frame_wh)
    shapes: list[Shape] = []
    for index, label in enumerate(detections.labels):
        # Contour points are pixel indices, so 0.5 moves them to the pixels' centres.
        polygon = np.zeros((0, 2)) if detections.box_masks is None else detections.get_polygon(index) + 0.5
        shapes.append((class_names.index(label), polygon / detections.frame_wh if len(polygon) >= 3 else boxes[index]))
    return shapes


def _validate_suffix(path: Path, option: str, *suffixes: str) -> None:
    """Reject another suffix. If the file name is forgotten, this protects the photo that follows the option."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise TeawatchError(f"{option} is {path}. Give a file name that ends in {suffixes[0]}.")


def _read_position(frame: Frame) -> tuple[float, float] | None:
    return read_photo_position(frame.path) if frame.path else None


def _read_capture_time(frame: Frame) -> dict[str, str | None]:
    """Return the time and where it is from, since a file's modification time is often just when it was copied."""
    if not frame.path:
        return {"taken": None, "taken_from": None}
    exif_time = read_photo_time(frame.path)
    capture_time = exif_time or datetime.fromtimestamp(frame.path.stat().st_mtime).astimezone()
    return {"taken": capture_time.isoformat(timespec="seconds"), "taken_from": "camera" if exif_time else "file"}
