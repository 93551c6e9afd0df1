"""`edge-data harvest`: a dataset from the frames that devices kept and the user's verdicts on their alerts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.datasets.dataset import Dataset
from edge.datasets.labels import Shape
from edge.datasets.writers import YoloWriter
from edge.device.storage.samples import SampleRecord, read_sample_record
from edge.images import ImageArray, read_photo
from edge.inference.manifest import UNIDENTIFIED
from edge.inference.tiling import plan_regions
from edge.utils.console import report_error
from edge.utils.errors import DataError, ImageError
from edge.utils.files import create_directory_atomically
from edge.vision.boxes import compute_area, contains_point, normalize_boxes

UNREADABLE = "unreadable"
"""The category of the frames whose image or record cannot be read."""
_BACKGROUND_TILES_PER_FRAME = 6
# A tile that shows a fraction of a damage box between these two is dropped: a label would train on a fragment,
# and no label would train the damage as background.
_MIN_LABELLED_VISIBILITY = 0.5
_MAX_UNLABELLED_VISIBILITY = 0.15


@dataclass(frozen=True)
class _ReviewedDetection:
    label: str
    xyxy: NDArray[np.float64]
    """In pixels of the frame."""
    is_damage: bool
    verdict: str | None = None

    @property
    def needs_review(self) -> bool:
        """Damage without a verdict may be a false positive, and damage marked `other_name` lacks its class."""
        return self.is_damage and self.verdict not in ("right", "wrong")


@dataclass(frozen=True)
class _Tile:
    image: ImageArray
    shapes: list[Shape]
    needs_review: bool


def import_samples(
    sample_directories: Sequence[Path],
    verdicts: Mapping[str, str],
    base_dataset: Dataset | None,
    output_directory: Path,
) -> Counter[str]:
    """Write the tiles of the kept frames as a YOLO dataset, and return the number of frames in each category.

    `verdicts` maps alert ids to `right`, `wrong` or `other_name`. `base_dataset` is copied in first; the tiles join
    its `train` split, so its `val` remains a valid measure of the result.
    """
    frame_counts: Counter[str] = Counter()
    entries = list(_read_records(sample_directories, frame_counts))
    if not entries:
        raise DataError(f"{sample_directories[0]} holds no kept frames. Fetch some with `edge fleet frames`.")
    records = [record for _, record in entries]
    class_names = _collect_class_names(records, verdicts, base_dataset)
    with create_directory_atomically(output_directory) as temporary_directory:
        writer = YoloWriter(temporary_directory, class_names)
        if base_dataset:
            _copy_base_dataset(base_dataset, output_directory, writer)
        for image_path, record in entries:
            try:
                image = read_photo(image_path)
            except ImageError as error:
                report_error(error)
                frame_counts[UNREADABLE] += 1
                continue
            frame_wh = (image.shape[1], image.shape[0])
            detections = [_apply_verdict(detection, record, verdicts, frame_wh) for detection in record.detections]
            frame_counts[_categorize_frame(detections)] += 1
            for index, tile in enumerate(_extract_tiles(image, record, detections, class_names)):
                split = "review" if tile.needs_review else "train"
                writer.add_sample(split, f"{image_path.stem}-{index}", tile.image, tile.shapes)
        model_ids = sorted({record.model_id for record in records})
        writer.write_config(is_model_labelled=True, labelled_by=", ".join(model_ids))
    return frame_counts


def _read_records(directories: Sequence[Path], frame_counts: Counter[str]) -> Iterator[tuple[Path, SampleRecord]]:
    """Yield each frame's path and record. An unreadable record is reported, and counted in `frame_counts`."""
    for image_path in sorted({path for directory in directories for path in directory.rglob("[!.]*.jpg")}):
        try:
            record = read_sample_record(image_path)
        except (OSError, ValueError):
            report_error(f"{image_path} has no readable .json beside it. Fetch it again.")
            frame_counts[UNREADABLE] += 1
        else:
            yield image_path, record


def _collect_class_names(
    records: Sequence[SampleRecord], verdicts: Mapping[str, str], base_dataset: Dataset | None
) -> list[str]:
    """Return the classes of `base_dataset` first, so that its class ids stay valid, and then those of `records`."""
    class_names = list(base_dataset.class_names) if base_dataset else []
    class_names += [name for record in records for name in record.classes]
    if any(verdicts.get(alert_id) == "other_name" for record in records for alert_id in record.alerts):
        class_names.append(UNIDENTIFIED)
    return list(dict.fromkeys(class_names))


def _copy_base_dataset(dataset: Dataset, output_directory: Path, writer: YoloWriter) -> None:
    dataset.require_labels()
    dataset.require_external_output(output_directory)
    for split in dataset.split_names:
        for sample in dataset.get_samples(split):
            if sample.labels.is_image_level:
                raise DataError(f"{dataset.path} has no boxes. Generate some with `edge-data label` first.")
            writer.add_sample(split, sample.image_path.stem, sample.image_path, sample.labels.to_shapes())


def _apply_verdict(
    detection: dict[str, Any], record: SampleRecord, verdicts: Mapping[str, str], frame_wh: tuple[int, int]
) -> _ReviewedDetection:
    """Attach the verdict of the alert that covers `detection`, if any.

    An alert covers the detections whose centre is in one of its boxes. If it has no boxes, as in version 1 of the
    record, it covers all detections of its disease.
    """
    label = detection["label"]
    xyxy = np.array(detection["box"], float)
    centre_xy = (xyxy[:2] + xyxy[2:]) / 2 / frame_wh
    for alert_id, disease in record.alerts.items():
        if alert_boxes := record.alert_boxes.get(alert_id):
            is_covered = label in (disease, UNIDENTIFIED) and any(contains_point(box, centre_xy) for box in alert_boxes)
        else:
            is_covered = label == disease
        if is_covered and (verdict := verdicts.get(alert_id)):
            return _ReviewedDetection(UNIDENTIFIED if verdict == "other_name" else disease, xyxy, True, verdict)
    return _ReviewedDetection(label, xyxy, label in record.diseases)


def _categorize_frame(detections: Sequence[_ReviewedDetection]) -> str:
    verdicts = {detection.verdict for detection in detections if detection.is_damage}
    if not verdicts:
        return "ordinary, as background"
    if "other_name" in verdicts:
        return "another name, left for review"
    if None in verdicts:
        return "left for review"
    return "right alerts, with boxes" if "right" in verdicts else "wrong alerts, as background"


def _extract_tiles(
    image: ImageArray, record: SampleRecord, detections: Sequence[_ReviewedDetection], class_names: list[str]
) -> Iterator[_Tile]:
    """Yield tiles at the scale that the device's model saw: those with damage, or a few of an ordinary frame."""
    regions = plan_regions((image.shape[1], image.shape[0]), record.tile_hw)
    regions = regions[1:] or regions  # the first is the whole frame
    if not any(detection.is_damage for detection in detections):
        regions = regions[:: max(1, len(regions) // _BACKGROUND_TILES_PER_FRAME)]
    for left, top, right, bottom in regions:
        tile_wh = (right - left, bottom - top)
        visible_detections = []
        shapes: list[Shape] = []
        has_truncated_damage = False
        for detection in detections:
            box = detection.xyxy - (left, top, left, top)
            clipped_box = box.clip(0, tile_wh * 2)
            visibility = compute_area(clipped_box) / max(compute_area(box), 1)
            if visibility >= _MIN_LABELLED_VISIBILITY:
                visible_detections.append(detection)
                if detection.verdict != "wrong":
                    shapes.append((class_names.index(detection.label), normalize_boxes(clipped_box, tile_wh)))
            elif visibility > _MAX_UNLABELLED_VISIBILITY and detection.is_damage and detection.verdict != "wrong":
                has_truncated_damage = True
        is_useful = record.kind == "ordinary" or any(detection.is_damage for detection in visible_detections)
        if is_useful and not has_truncated_damage:
            needs_review = any(detection.needs_review for detection in visible_detections)
            yield _Tile(image[top:bottom, left:right], shapes, needs_review)
