"""The `edge-bench` command, and its tables."""

from pathlib import Path
from typing import Annotated

import typer

from edge.benchmarking.report import BenchmarkReport, ModelResult, VariantResult, run_benchmarks
from edge.benchmarking.timing import SustainedSample, load_engine, measure_sustained_fps
from edge.inference.bundle import STARTER_PATH
from edge.inference.detector import Detector
from edge.utils.console import create_cli_app, print_table, run_command
from edge.utils.errors import TeawatchError, require_extra
from edge.utils.system import describe_hardware
from edge.utils.text import escape_unprintable, format_percent

_TIMING_HEADINGS = ["FPS", "p50\nms", "p99\nms", "Pre\nms", "Net\nms", "Decode\nms", "Memory\nMB"]
_SUSTAINED_HEADER = "Seconds     FPS   °C  Throttled  Under-voltage"
_FLAG_LABELS = {None: "-", True: "YES", False: "no"}

app = create_cli_app()


@app.command("bench")
def benchmark_models(
    models: Annotated[
        list[Path] | None,
        typer.Argument(
            help=".teawatch files, or Ultralytics' ONNX, TFLite, OpenVINO or NCNN exports.",
            show_default="the starter model",
        ),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="A directory of photos to time on.", show_default="synthetic frames")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, max=86400, help="How long to time each variant.")] = 4,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    chart: Annotated[Path | None, typer.Option(help="Also write a chart: a .png, .svg or .pdf file.")] = None,
    sustained: Annotated[
        float | None, typer.Option(min=0.01, max=1440, metavar="MINUTES", help="Run the fastest variant for this long.")
    ] = None,
) -> None:
    """Compare every variant of the models on this machine. Exits with 1 if none could run."""
    models = models or [STARTER_PATH]
    if sustained:
        if chart or len(models) > 1:
            raise TeawatchError("--sustained takes one model, and draws no chart.")
        _run_sustained(models[0], images, 60 * sustained, as_json)
        return
    if chart:
        require_extra("chart", ["matplotlib"])
        if chart.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise TeawatchError(f"Cannot draw a chart as {chart}. End its name in .png, .svg or .pdf.")
        chart.parent.mkdir(parents=True, exist_ok=True)
    report = run_benchmarks(models, images, seconds)
    if as_json:
        print(report.model_dump_json(indent=2, by_alias=True))
    else:
        _print_report(report)
    if chart:
        from edge.benchmarking.chart import draw_chart

        draw_chart(report, chart)
    if not any(result.timing for model in report.bundles for result in model.variants):
        raise typer.Exit(1)


def _print_report(report: BenchmarkReport) -> None:
    print(f"Hardware: {report.hardware}")
    print(f"Software: {', '.join(f'{name} {version}' for name, version in report.software.items())}")
    print(f"Frames:   {report.frames}")
    for model in report.bundles:
        _print_model_result(model)
    print("\nFPS is end to end, pipelined over all cores. Latency and stages are for one frame at a time.")


def _print_model_result(model: ModelResult) -> None:
    height, width = model.input_hw
    print(f"\n{escape_unprintable(f'{model.model}: {model.arch}')}, input {width}×{height}\n")
    results = sorted(model.variants, key=lambda result: result.fps, reverse=True)
    accuracy_headings = [f"Export\n{results[0].accuracy.gated_metric_name}"] if results[0].accuracy else []
    print_table(["Variant", *_TIMING_HEADINGS, "Size\nMB", *accuracy_headings], map(_format_variant_row, results))
    for result in results:
        if result.error:
            print(escape_unprintable(f"{result.variant} could not run: {result.error}"))
    for variant, reason in model.left_out.items():
        print(escape_unprintable(f"{variant} was left out at export: {reason}"))
    if model.paper_fps:
        print(f"The paper's target is {model.paper_fps:g} FPS, at 640×640 on a desktop GPU.")


def _format_variant_row(result: VariantResult) -> list[str]:
    timing_cells = ["-"] * len(_TIMING_HEADINGS)
    if timing := result.timing:
        times_ms = (timing.latency_p50_ms, timing.latency_p99_ms, *timing.stage_ms.values())
        timing_cells = [f"{timing.fps:.1f}", *(f"{value:.2f}" for value in times_ms), f"{timing.peak_memory_mb:.0f}"]
    accuracy_cells = [format_percent(result.accuracy.gated_metrics[0])] if result.accuracy else []
    return [result.variant, *timing_cells, f"{result.size_mb:.1f}", *accuracy_cells]


def _run_sustained(model_path: Path, image_directory: Path | None, seconds: float, as_json: bool) -> None:
    engine = load_engine(model_path)
    if not as_json:
        model = f"{engine.bundle.model_id} as {engine.variant}" if isinstance(engine, Detector) else model_path.name
        print(escape_unprintable(f"{model} on {describe_hardware()}"), _SUSTAINED_HEADER, sep="\n")
    rates = []
    for sample in measure_sustained_fps(engine, image_directory, seconds):
        rates.append(sample.fps)
        print(sample.model_dump_json() if as_json else _format_sustained_row(sample), flush=True)
    if not as_json:
        print(f"It ends at {rates[-1] / rates[0]:.0%} of its first rate. A dash marks an unavailable reading.")


def _format_sustained_row(sample: SustainedSample) -> str:
    temperature = "-" if sample.temperature_c is None else f"{sample.temperature_c:.0f}"
    throttled = _FLAG_LABELS[sample.throttled]
    under_voltage = _FLAG_LABELS[sample.under_voltage]
    return f"{sample.seconds:7.0f} {sample.fps:7.1f} {temperature:>4} {throttled:>10} {under_voltage:>14}"


def main() -> None:
    """Run `edge-bench`."""
    run_command(app)
