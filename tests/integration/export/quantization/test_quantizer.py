import numpy as np
import pytest

from edge.inference.runtimes.registry import create_session
from export.graph_transforms import apply_graph_transforms
from export.quantization.quantizer import Quantizer
from tests.support.commands import REPOSITORY
from tests.support.photos import get_scene
from training.checkpoint import load_checkpoint
from training.export_model import ExportModel, TorchSession


@pytest.fixture(scope="module")
def model():
    """TDS-YOLO, which has the operations that converters decompose and rename: layer norm, softmax and GELU."""
    return ExportModel(load_checkpoint(REPOSITORY / "weights/tds-yolo.safetensors").model, (64, 64))


@pytest.mark.parametrize("runtime", ["onnx", "openvino", "tflite"])
def test_quantizer_rounds_nothing_inside_float_layers(model, runtime):
    pixels = get_scene(0).render(1)[None, ::10, ::10].copy()
    files = Quantizer(runtime, apply_graph_transforms(model), [pixels]).build_files(list(model.blocks))
    outputs = create_session(runtime, files, 1).run(pixels)
    for name, expected in TorchSession(model).run(pixels).items():
        np.testing.assert_allclose(outputs[name], expected, atol=0.01, err_msg=name)
