"""Profiles OpenVINO INT8 networks on one core, and compares their convolution throughput with that core's peak.

python -m benchmarks.speed.kernel_profile runs/speed/*/*.teawatch
"""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
import openvino
import typer
from openvino import opset13 as ops

from edge.inference.bundle import Bundle
from edge.inference.runtimes.openvino import build_compile_config, read_model
from edge.utils.console import create_cli_app, print_table, run_command

_CONVOLUTION_TYPES = ("Convolution", "GroupConvolution")
_PEAK_NAME = "peak"
_ROUND_COUNT = 5
_INFERENCES_PER_ROUND = 20

app = create_cli_app()


def _build_peak_model() -> openvino.Model:
    """Return one wide convolution that fits in the CPU's cache, on which the kernels reach their peak throughput."""
    parameter = ops.parameter([1, 256, 40, 40], np.float32)
    quantized = ops.fake_quantize(parameter, *np.array([0, 255, 0, 255], np.float32), 256)
    weights = ops.multiply(ops.convert(ops.constant(np.ones((256, 256, 3, 3), np.int8)), "f32"), np.float32(0.01))
    return openvino.Model([ops.convolution(quantized, weights, [1, 1], [0, 0], [0, 0], [1, 1])], [parameter])


def _count_convolution_macs(model: openvino.Model) -> int:
    convolutions = (node for node in model.get_ops() if node.get_type_name() in _CONVOLUTION_TYPES)
    return sum(
        math.prod(node.input(1).get_shape()) * math.prod(list(node.output(0).shape)[2:]) for node in convolutions
    )


def _profile_model(model: openvino.Model) -> tuple[float, float]:
    """Return the seconds that one inference spends in all nodes, and in convolutions."""
    config = build_compile_config(1) | {"PERF_COUNT": True}
    request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
    for _ in range(_INFERENCES_PER_ROUND):
        request.infer()
    timings = [(node.node_type, node.real_time.total_seconds()) for node in request.profiling_info]
    convolution_s = sum(seconds for node_type, seconds in timings if node_type in _CONVOLUTION_TYPES)
    return sum(seconds for _, seconds in timings), convolution_s


@app.command()
def print_profiles(
    bundles: Annotated[list[Path], typer.Argument(help="Bundles that have an openvino-int8 variant.")],
) -> None:
    """Print each network's time, the fraction of it in convolutions, and their throughput against the peak."""
    models = {
        path.stem: read_model(openvino.Core(), Bundle(path).read_variant_files("openvino-int8")) for path in bundles
    }
    models[_PEAK_NAME] = _build_peak_model()
    rounds = [{name: _profile_model(model) for name, model in models.items()} for _ in range(_ROUND_COUNT)]
    best_timings = {name: min(timings[name] for timings in rounds) for name in models}
    macs_per_s = {name: _count_convolution_macs(model) / best_timings[name][1] for name, model in models.items()}
    rows = [
        [
            name,
            f"{1000 * total_s:.1f}",
            f"{convolution_s / total_s:.0%}",
            f"{macs_per_s[name] / 1e9:.0f}",
            f"{macs_per_s[name] / macs_per_s[_PEAK_NAME]:.0%}",
        ]
        for name, (total_s, convolution_s) in best_timings.items()
    ]
    print_table(["Network", "ms", "In convolutions", "Convolution GMAC/s", "Of peak"], rows)


if __name__ == "__main__":
    run_command(app)
