import numpy as np
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from edge.inference.postprocessing import apply_nms


@given(seed=st.integers(0, 10**6), count=st.integers(0, 80))
def test_nms_matches_torchvision(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-20, 40, (count, 2))
    xyxy = np.hstack([corners, corners + rng.uniform(30, 60, (count, 2))]).astype(np.float32)
    scores = rng.uniform(0.01, 1, count).astype(np.float32)
    class_ids = rng.integers(0, 3, count)
    expected = torchvision.ops.batched_nms(*map(torch.tensor, (xyxy, scores, class_ids)), 0.5)
    assert apply_nms(xyxy, scores, class_ids, 0.5).tolist() == expected.tolist()
