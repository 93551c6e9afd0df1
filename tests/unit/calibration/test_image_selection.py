import numpy as np
import pytest

from calibration.image_selection import select_calibration_images
from edge.datasets.labels import Labels, Sample, create_box_polygon
from edge.utils.errors import DataError
from tests.support.photos import write_photo


def create_uniform_sample(path, grey_level, class_id=0):
    image_path = write_photo(path, np.full((8, 8, 3), grey_level, np.uint8))
    return Sample(image_path, Labels(np.array([class_id]), [create_box_polygon(0, 0, 1, 1)]))


def test_select_calibration_images_covers_rare_classes_and_extreme_exposure(tmp_path):
    typical_samples = [create_uniform_sample(tmp_path / f"{index}.png", 120 + index) for index in range(15)]
    outliers = [
        create_uniform_sample(tmp_path / "dark.png", 5),
        create_uniform_sample(tmp_path / "glare.png", 250),
        create_uniform_sample(tmp_path / "rare.png", 119, class_id=1),
    ]
    selected_paths = set(select_calibration_images(typical_samples + outliers, [], 4))
    assert len(selected_paths) == 4
    assert {sample.image_path for sample in outliers} < selected_paths


def test_select_calibration_images_excludes_renamed_evaluation_images(tmp_path):
    leaked_sample = create_uniform_sample(tmp_path / "copy.png", 9)
    distinct_sample = create_uniform_sample(tmp_path / "distinct.png", 99)
    val_samples = [create_uniform_sample(tmp_path / "val.png", 9)]
    assert select_calibration_images([leaked_sample, distinct_sample], val_samples, 9) == [distinct_sample.image_path]


def test_select_calibration_images_raises_when_all_are_evaluation_images(tmp_path):
    leaked_sample = create_uniform_sample(tmp_path / "copy.png", 9)
    val_samples = [create_uniform_sample(tmp_path / "val.png", 9)]
    with pytest.raises(DataError, match="also in `val`"):
        select_calibration_images([leaked_sample], val_samples, 9)
