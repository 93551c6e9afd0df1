import numpy as np
import pytest

from export.graph_transforms import apply_graph_transforms
from export.quantization.equalization import equalize_weights
from tests.support.commands import REPOSITORY
from tests.support.photos import get_scene
from training.checkpoint import load_checkpoint
from training.export_model import ExportModel, TorchSession


@pytest.mark.parametrize(
    "architecture", ["scout", "yolo-ssm-edge", "tds-yolo", "tds-yolo-edge", "daonet", "lightteanet"]
)
def test_equalize_weights_changes_weights_and_preserves_outputs(architecture):
    checkpoint = load_checkpoint(REPOSITORY / f"weights/{architecture}.safetensors")
    model = apply_graph_transforms(ExportModel(checkpoint.model, (64, 64)))
    calibration_frame, test_frame = (get_scene(index).render(1)[None, ::10, ::10].copy() for index in range(2))
    equalized_model = equalize_weights(model, [calibration_frame])
    if architecture != "daonet":
        parameter_pairs = zip(equalized_model.parameters(), model.parameters(), strict=True)
        assert not all(equalized.equal(original) for equalized, original in parameter_pairs)
    outputs = TorchSession(equalized_model).run(test_frame)
    for name, expected in TorchSession(model).run(test_frame).items():
        np.testing.assert_allclose(outputs[name], expected, atol=2e-3, err_msg=name)
