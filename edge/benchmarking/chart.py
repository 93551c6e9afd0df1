"""Draws a benchmark report as a bar chart. It is a separate module because matplotlib is optional."""

from pathlib import Path

from matplotlib.figure import Figure

from edge.benchmarking.report import BenchmarkReport, VariantResult
from edge.utils.text import format_percent


def draw_chart(report: BenchmarkReport, path: Path) -> None:
    """Write a chart with a panel for each model and a bar for each variant. The suffix of `path` sets the format."""
    row_counts = [len(model.variants) + 2 for model in report.bundles]
    figure = Figure(figsize=(8, 0.6 + 0.4 * sum(row_counts)), layout="constrained")
    figure.suptitle(f"{report.hardware}\n{report.frames}", fontsize=9, parse_math=False)
    panels = figure.subplots(len(row_counts), squeeze=False, sharex=True, height_ratios=row_counts)[:, 0]
    for axes, model in zip(panels, report.bundles, strict=True):
        results = sorted(model.variants, key=lambda result: result.fps)
        bars = axes.barh([result.variant for result in results], [result.fps for result in results], color="#3b7d4f")
        labels = [_format_bar_label(result) for result in results]
        axes.bar_label(bars, labels, padding=4, fontsize=9, bbox={"color": "white", "pad": 1})
        if model.paper_fps:
            axes.axvline(model.paper_fps, color="#b3402f", linestyle=":", label="paper: 640×640, desktop GPU")
            axes.legend(loc="lower right", fontsize=8)
        axes.set_title(f"{model.model} at {model.input_hw[1]}×{model.input_hw[0]}", loc="left", parse_math=False)
        axes.margins(x=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Frames per second, end to end")
    figure.savefig(path, dpi=130)


def _format_bar_label(result: VariantResult) -> str:
    if not result.timing:
        return "could not run"
    label = f"{result.fps:.0f} FPS"
    if accuracy := result.accuracy:
        label += f", {accuracy.gated_metric_name} {format_percent(accuracy.gated_metrics[0])}"
    return label
