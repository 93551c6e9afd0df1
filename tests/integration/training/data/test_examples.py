import numpy as np

from tests.support.photos import write_photo
from training.data.examples import BackgroundSampler


def test_background_sampler_ignores_held_out_splits(tmp_path):
    for split, gray_level in (("train", 10), ("val", 200), ("test", 200)):
        write_photo(tmp_path / split / "a.png", np.full((90, 70, 3), gray_level, np.uint8))
    background = BackgroundSampler(tmp_path, 32)
    crops = [background.sample_crop() for _ in range(30)]
    assert {crop.shape for crop in crops} == {(32, 32, 3)}
    assert {crop.max() for crop in crops} == {10}
