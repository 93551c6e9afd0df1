import numpy as np
import torch

from tests.support.commands import REPOSITORY
from training.checkpoint import load_checkpoint, load_initial_weights
from training.export_model import ExportModel, TorchSession
from training.models.registry import build_model
from training.models.tds_yolo import EViMBlock, Mona
from training.models.yolo_ssm import ESPPFCSPC, SSPDConv


def test_yolo_ssm_edge_keeps_paper_modules_and_parent_weights():
    parent_path = REPOSITORY / "weights/yolo-ssm.safetensors"
    model = build_model("yolo-ssm-edge", 2)
    load_initial_weights(model, "yolo-ssm-edge", parent_path)
    module_types = [type(module) for module in model.modules()]
    assert module_types.count(SSPDConv) == 3
    assert module_types.count(ESPPFCSPC) == 1
    assert torch.nn.SiLU not in module_types
    parent_model = load_checkpoint(parent_path).model
    torch.testing.assert_close(model.model[3:9].state_dict(), parent_model.model[3:9].state_dict())


def test_scout_edge_keeps_half_of_parent_stem_and_freezes_it():
    model = build_model("scout-edge", 4)
    parent = load_initial_weights(model, "scout-edge", REPOSITORY / "weights/scout.safetensors")
    images = torch.rand(1, 3, 32, 32)
    channels = model.eval().model[0](images)[0]
    parent_channels = parent.model.eval().model[0](images)[0]
    assert len(channels) == 16
    assert len(parent_channels) == 32
    for channel in channels:
        assert any(torch.allclose(channel, parent_channel, atol=1e-4) for parent_channel in parent_channels)
    assert not next(model.model[0].parameters()).requires_grad
    assert next(model.model[1].parameters()).requires_grad


def test_tds_yolo_edge_keeps_paper_modules_and_exports_trained_prototypes():
    model = build_model("tds-yolo-edge", 2).eval()
    module_types = {type(module) for module in model.modules()}
    assert {EViMBlock, Mona} <= module_types
    assert torch.nn.SiLU not in module_types
    pixels = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)
    trained_prototypes = model(torch.tensor(pixels).permute(0, 3, 1, 2).flip(1) / 255)[1]["proto"]
    exported_prototypes = TorchSession(ExportModel(model, (64, 96))).run(pixels)["prototypes"]
    assert exported_prototypes.shape == (1, 16, 24, 16)
    torch.testing.assert_close(torch.tensor(exported_prototypes), trained_prototypes.permute(0, 2, 3, 1))
