import pytest
from ultralytics.utils.torch_utils import get_flops

from edge.utils.errors import TeawatchError
from training.models.registry import build_model


@pytest.mark.parametrize(
    ("architecture", "paper_parameter_count", "paper_gflops"),
    [("yolo-ssm", 4.0e6, 9.2), ("daonet", 2.5e6, 5.5), ("tds-yolo", 2.53e6, None)],
)
def test_build_model_size_is_within_15_percent_of_paper(architecture, paper_parameter_count, paper_gflops):
    model = build_model(architecture, 4)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    assert parameter_count == pytest.approx(paper_parameter_count, rel=0.15)
    if paper_gflops:
        assert get_flops(model, 640) == pytest.approx(paper_gflops, rel=0.15)


@pytest.mark.parametrize(
    "architecture", ["resnet", "yolo99n", "yolov8n-pose", "yolov8n-cls", "../yolov8n", "yolov8n.pt"]
)
def test_build_model_rejects_unknown_architecture(architecture):
    with pytest.raises(TeawatchError, match="Unknown architecture"):
        build_model(architecture, 2)
