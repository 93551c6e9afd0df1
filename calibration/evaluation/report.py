"""The self-contained HTML report of `edge-eval --report`: curves, confusion matrix, errors and corruptions."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import NDArray

from calibration.evaluation.corruptions import CORRUPTIONS, Corruption
from calibration.evaluation.errors import (
    ErrorExample,
    SampleMatches,
    compute_confusion_matrix,
    match_predictions,
    summarize_classes,
)
from calibration.evaluation.evaluator import Evaluator, PrecisionRecallCurve, to_image_level_detections
from edge.images import ImageArray, encode_jpeg, read_photo
from edge.inference.bundle import Bundle
from edge.inference.detections import Detections
from edge.inference.detector import Detector
from edge.inference.manifest import Accuracy
from edge.inference.runtimes.base import SessionFactory
from edge.inference.variant_selection import load_variant
from edge.utils.files import write_atomically
from edge.utils.text import escape_unprintable, format_percent
from edge.vision.drawing import annotate_image, draw_label

_CROP_OUTPUT_SIDE = 640
_CROP_TO_BOX_RATIO = 2.0
_MIN_CROP_SIDE = 240  # in pixels of the source image; a smaller crop is only blur once it is enlarged
_FONT_SIZE = 24
_HIGHLIGHT_MARGIN_PIXELS = 6
_WHITE_BGR = (255, 255, 255)
_DARK_GREY_BGR = (50, 50, 50)
_YELLOW_BGR = (0, 230, 255)


def write_report(path: Path, bundle: Bundle, variant: str, evaluator: Evaluator, title: str) -> None:
    """Evaluate `variant` of `bundle` on the samples of `evaluator`, and write the report to `path`."""
    session_factory = load_variant(bundle, variant)
    detector = Detector(bundle.path, variant)
    result = evaluator.evaluate(session_factory)
    sample_matches = _match_samples(evaluator, detector)
    thresholds = {class_info.name: class_info.threshold for class_info in bundle.manifest.classes}
    conditions = [("As taken", "", result.accuracy)] + [
        (corruption.name, corruption.description, _evaluate_corrupted(corruption, evaluator, session_factory))
        for corruption in CORRUPTIONS
    ]

    def render_error_url(error: ErrorExample) -> str:
        image = _render_error_crop(error, detector, evaluator.dataset_class_names)
        return _encode_data_url("image/jpeg", encode_jpeg(image, quality=85))

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        format_percent=format_percent, escape_unprintable=escape_unprintable, render_error_url=render_error_url
    )
    html = environment.get_template("report.html").render(
        title=title,
        variant=variant,
        is_image_level=evaluator.spec.task == "classify",
        thresholds=thresholds,
        conditions=conditions,
        curves_url=_encode_data_url("image/svg+xml", _plot_curves(result.curves, thresholds)),
        confusion_matrix=compute_confusion_matrix(sample_matches),
        summaries=summarize_classes(sample_matches, list(thresholds)),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, "utf-8")


def _match_samples(evaluator: Evaluator, detector: Detector) -> list[SampleMatches]:
    """Match the detections at the bundle's own thresholds to the ground truth of each sample."""
    images = (read_photo(sample.image_path) for sample in evaluator.samples)
    results = []
    for sample, predictions in zip(evaluator.samples, detector.stream(images), strict=True):
        labels = sample.labels
        if evaluator.spec.task == "classify":
            labels = labels.to_image_level()
            predictions = to_image_level_detections(predictions)
        results.append(SampleMatches(sample, match_predictions(labels, evaluator.dataset_class_names, predictions)))
    return results


def _evaluate_corrupted(corruption: Corruption, evaluator: Evaluator, session_factory: SessionFactory) -> Accuracy:
    # Labels are normalized, so a placeholder image transforms them as the real one does, without decoding it.
    placeholder = np.zeros((2, 2, 3), np.uint8)
    samples = [
        replace(sample, labels=corruption.apply(placeholder, sample.labels, np.random.default_rng(seed))[1])
        for seed, sample in enumerate(evaluator.samples)
    ]
    images = (
        corruption.apply(read_photo(sample.image_path), sample.labels, np.random.default_rng(seed))[0]
        for seed, sample in enumerate(evaluator.samples)
    )
    detections_by_image = evaluator.create_engine(session_factory).stream(images)
    return replace(evaluator, samples=samples).evaluate_detections(detections_by_image).accuracy


def _plot_curves(curves: Mapping[str, PrecisionRecallCurve], thresholds: Mapping[str, float]) -> bytes:
    """Return an SVG of each class's precision against recall, and its F1 against the threshold."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    precision_axes, f1_axes = figure.subplots(1, 2)
    lines = []
    for name, curve in curves.items():
        lines += precision_axes.plot(curve.recall, curve.precision)
        colour = lines[-1].get_color()
        is_reached = curve.precision > 0
        f1_axes.plot(curve.score[is_reached], curve.compute_f_score(1)[is_reached], color=colour)
        f1_axes.axvline(thresholds[name], color=colour, linestyle=":")
    precision_axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    f1_axes.set(xlabel="Threshold (dotted: the bundle's)", ylabel="F1", xlim=(0, 1), ylim=(0, 1.02))
    legend = figure.legend(lines, list(map(escape_unprintable, curves)), loc="outside right upper", frameon=False)
    for text in legend.texts:
        text.set_parse_math(False)
    buffer = io.BytesIO()
    # The browser renders the text, so class names in any script appear even if matplotlib's font lacks the glyphs.
    with warnings.catch_warnings(), rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format="svg")
    return buffer.getvalue()


def _render_error_crop(error: ErrorExample, detector: Detector, class_names: Sequence[str]) -> ImageArray:
    """Return an enlarged crop around `error`, with the ground truth and the detections drawn on it."""
    image = read_photo(error.sample.image_path)
    detections = detector(image)
    image_wh = np.array(detections.frame_wh)
    error_corners = error.match.xyxy.reshape(2, 2) * image_wh
    origin_xy, crop_wh = _compute_crop_region(error_corners, image_wh)
    scale = _CROP_OUTPUT_SIDE / crop_wh.max()
    output_wh = np.maximum((crop_wh * scale).round(), 1).astype(int)
    left, top = origin_xy
    right, bottom = origin_xy + crop_wh
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    crop = cv2.resize(image[top:bottom, left:right], output_wh.tolist(), interpolation=interpolation).astype(np.uint8)

    def to_crop_pixels(points: NDArray[np.floating]) -> NDArray[np.int32]:
        return np.asarray((points.reshape(-1, 2) - origin_xy) * scale, np.int32)

    xyxy = to_crop_pixels(detections.xyxy).clip(0, output_wh).reshape(-1, 4).astype(np.float32)
    visible_indices = np.flatnonzero((xyxy[:, 2:] > xyxy[:, :2]).all(1))
    visible_labels = [detections.labels[index] for index in visible_indices]
    visible_detections = Detections(
        xyxy[visible_indices], detections.scores[visible_indices], visible_labels, tuple(output_wh)
    )
    if (error.match.xyxy != (0, 0, 1, 1)).any():  # an image-level error has no region to highlight
        labels = error.sample.labels
        for class_id, polygon in zip(labels.class_ids, labels.polygons, strict=True):
            _draw_ground_truth(crop, to_crop_pixels(polygon * image_wh), class_names[class_id])
        top_left, bottom_right = to_crop_pixels(error_corners)
        margin = _HIGHLIGHT_MARGIN_PIXELS
        cv2.rectangle(crop, (top_left - margin).tolist(), (bottom_right + margin).tolist(), _YELLOW_BGR, 3)
    diseases = detector.bundle.manifest.diseases
    return annotate_image(crop, visible_detections, diseases, display_side=_CROP_OUTPUT_SIDE * 3 // 2)


def _compute_crop_region(
    corners: NDArray[np.floating], image_wh: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the origin and size of a square around a box's `corners`, (2, 2), limited to the image. All in pixels."""
    side = max(_CROP_TO_BOX_RATIO * (corners[1] - corners[0]).max(), _MIN_CROP_SIDE)
    crop_wh = np.minimum(round(side), image_wh)
    return (corners.mean(0) - crop_wh / 2).clip(0, image_wh - crop_wh).astype(np.int64), crop_wh


def _draw_ground_truth(image: ImageArray, polygon: NDArray[np.int32], class_name: str) -> None:
    """Draw `polygon` with its class name at the bottom, clear of the detections' labels at the top."""
    left, top = polygon.min(0)
    right, bottom = polygon.max(0)
    if right > 0 and bottom > 0 and left < image.shape[1] and top < image.shape[0]:
        cv2.polylines(image, [polygon], True, _WHITE_BGR, 3)
        draw_label(image, f"label: {class_name}", (left, bottom), _FONT_SIZE, _DARK_GREY_BGR)


def _encode_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
