"""Compares each frame with its camera's stored reference scene, and keeps that reference up to date."""

import base64

import numpy as np

from edge.alerts.scene_change import SceneStatus
from edge.alerts.state import SceneReference
from edge.alerts.types import SceneComparison
from edge.images import ImageArray
from edge.vision.quality import is_repeated_frame, sample_pixels
from edge.vision.scene import (
    LUMINANCE_MAP_SIDE,
    LUMINANCE_STEP,
    TEXTURE_STEP,
    CellMask,
    SceneDescriptor,
    convert_cells_to_boxes,
    decode_map,
    encode_map,
    find_occluded_cells,
    find_shift,
    is_obscured,
    is_obscured_by_rank,
)

# A shift of fewer cells is the mount swaying.
_MIN_SHIFT_CELLS = 2
# The weight of each frame in the reference scene, which thus follows the light and the growth.
_REFERENCE_EMA_ALPHA = 0.1


def register_distinct_frame(reference: SceneReference, image: ImageArray) -> bool:
    """Return whether `image` differs from the last distinct frame. If so, it replaces that frame in `reference`."""
    samples = sample_pixels(image)
    if is_repeated_frame(samples, np.frombuffer(base64.b64decode(reference.pixel_samples), np.uint8)):
        return False
    reference.pixel_samples = base64.b64encode(samples.tobytes()).decode()
    return True


def compare_with_reference(
    reference: SceneReference, scene: SceneDescriptor, detected_cells: CellMask
) -> SceneComparison:
    """Compare `scene` with `reference`. The `detected_cells` are under a detection, and so are never occluded."""
    if not reference.luminance_map:
        return SceneComparison()
    shift_cells = find_shift(decode_map(reference.luminance_map, LUMINANCE_STEP), scene.luminance_map)
    reference_texture = decode_map(reference.texture_map, TEXTURE_STEP)
    if shift_cells and max(map(abs, shift_cells)) < _MIN_SHIFT_CELLS:
        occluded_cells = find_occluded_cells(reference_texture, scene.texture_map) & ~detected_cells
        return SceneComparison(
            is_obscured=is_obscured(occluded_cells), occluded_boxes=convert_cells_to_boxes(occluded_cells)
        )
    # The cells no longer correspond, so they are compared by rank, which is less reliable.
    lacks_texture = is_obscured_by_rank(reference_texture, scene.texture_map)
    if shift_cells:
        shift_xy = (shift_cells[0] / LUMINANCE_MAP_SIDE, shift_cells[1] / LUMINANCE_MAP_SIDE)
        return SceneComparison(shift_xy=shift_xy, is_obscured=lacks_texture)
    matches_previous = False
    if previous_map := reference.mismatched_luminance_map:
        matches_previous = find_shift(decode_map(previous_map, LUMINANCE_STEP), scene.luminance_map) is not None
    return SceneComparison(matches_reference=False, matches_previous=matches_previous, is_obscured=lacks_texture)


def update_reference(
    reference: SceneReference,
    scene: SceneDescriptor,
    detected_cells: CellMask,
    comparison: SceneComparison,
    status: SceneStatus,
) -> None:
    """Blend `scene` into `reference` if it is the same view, or replace the reference if the view has moved.

    An uncertain or obscured scene leaves the reference as it is, and is kept only for comparison with the next frame.
    """
    if status in ("uncertain", "obscured"):
        reference.mismatched_luminance_map = encode_map(scene.luminance_map, LUMINANCE_STEP)
        return
    luminance = scene.luminance_map
    texture = scene.texture_map
    if status == "same" and reference.luminance_map and not comparison.shift_xy:
        reference_luminance = decode_map(reference.luminance_map, LUMINANCE_STEP)
        reference_texture = decode_map(reference.texture_map, TEXTURE_STEP)
        luminance = reference_luminance + _REFERENCE_EMA_ALPHA * (luminance - reference_luminance)
        blended_texture = reference_texture + _REFERENCE_EMA_ALPHA * (texture - reference_texture)
        # A raindrop that stays must not become part of the reference.
        occluded_cells = find_occluded_cells(reference_texture, texture) & ~detected_cells
        texture = np.where(occluded_cells, reference_texture, blended_texture)
    reference.luminance_map = encode_map(luminance, LUMINANCE_STEP)
    reference.texture_map = encode_map(texture, TEXTURE_STEP)
    reference.mismatched_luminance_map = ""
