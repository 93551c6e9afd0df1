import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from training.models.scout import BACKBONE_NAME, Scout


@torch.no_grad()
def test_scout_backbone_matches_timm_on_unnormalized_input(monkeypatch):
    mobilenet = timm.create_model(BACKBONE_NAME).eval()
    images = torch.rand(1, 3, 64, 64)
    mean = torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
    std = torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1)
    expected_stem_output = mobilenet.bn1(mobilenet.conv_stem((images - mean) / std))
    expected_output = mobilenet.blocks[:4](expected_stem_output)
    model = Scout(2).eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: mobilenet)
    model.load_pretrained_backbone()
    # The first row and column differ, since zero padding is black here and the mean color in timm.
    stem_output = model.backbone[0](images)
    torch.testing.assert_close(stem_output[..., 1:, 1:], expected_stem_output[..., 1:, 1:], atol=1e-4, rtol=0)
    torch.testing.assert_close(model.backbone[1:](expected_stem_output), expected_output)
