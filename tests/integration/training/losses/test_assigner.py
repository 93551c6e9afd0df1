import pytest
import torch

from training.losses.assigner import build_criterion
from training.models.registry import build_model


@pytest.fixture(scope="module")
def assigner():
    return build_criterion(build_model("yolo-ssm", 4), (320, 320), 0).assigner


@pytest.mark.parametrize(("object_side", "expected_strides"), [(80, {8, 16, 32}), (150, {16, 32}), (300, {32})])
def test_assigner_limits_large_objects_to_coarse_levels(assigner, object_side, expected_strides):
    anchor_strides = torch.tensor([8] * 1600 + [16] * 400 + [32] * 100)
    is_candidate = assigner.select_candidates_in_gts(
        torch.full((2100, 2), 20.0), torch.tensor([[[0.0, 0, object_side, 40]]]), torch.ones(1, 1, 1)
    )
    assert set(anchor_strides[is_candidate[0, 0]].tolist()) == expected_strides
