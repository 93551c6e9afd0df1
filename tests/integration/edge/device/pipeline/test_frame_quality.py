import numpy as np
import pytest

from edge.device.pipeline.frame_quality import assess_frame_quality
from edge.images import list_photos, read_photo, shrink_to_fit
from edge.inference.detector import Detector


def assess_mosaic(real_data, photo_side, tile):
    """Assess a 3840-pixel frame that repeats one canopy photo, reduced to `photo_side`."""
    canopy = shrink_to_fit(read_photo(list_photos(real_data / "tea-canopy/val")[0]), photo_side)
    repeat_count = 3840 // photo_side
    return assess_frame_quality(np.tile(canopy, (repeat_count, repeat_count, 1)), Detector(variant="tflite-int8"), tile)


def test_assess_frame_quality_accepts_tiled_leaves_of_normal_size(real_data):
    assert assess_mosaic(real_data, 1280, tile=True).hint is None


@pytest.mark.parametrize(("photo_side", "tile"), [(1280, False), (213, True)])
def test_assess_frame_quality_reports_leaves_too_small_at_model_scale(real_data, photo_side, tile):
    assert "too small to judge" in assess_mosaic(real_data, photo_side, tile).hint
