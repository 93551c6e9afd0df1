import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.inference.preprocessing import PAD_VALUE, letterbox


@given(height=st.integers(1, 900), width=st.integers(1, 900))
def test_letterbox_fits_any_frame_and_maps_its_bounds_back(height, width):
    pixels, transform = letterbox(np.zeros((height, width, 3), np.uint8), (96, 128))
    assert pixels.shape == (1, 96, 128, 3)
    rows, columns = np.nonzero(pixels[0, ..., 0] != PAD_VALUE)
    bounds = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], np.float32)
    assert transform.to_frame(bounds)[0] == pytest.approx([0, 0, width, height], abs=0.01)
