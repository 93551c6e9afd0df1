"""Writes a comparison's results into docs/performance.md, the README and its chart."""

import re
import textwrap
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.speed.ultralytics_comparison.entries import BATCH_SIZE, INPUT_SIDE, Entry
from benchmarks.speed.ultralytics_comparison.results import Comparison, EntryResult, SplitScores, select_fastest_exports
from edge.utils.text import format_percent

_FORMAT_NAMES = {
    "openvino-int8": "OpenVINO INT8",
    "openvino-int8-batch": f"OpenVINO INT8, batches of {BATCH_SIZE}",
    "tflite-int8": "TFLite INT8",
    "onnx-int8": "ONNX INT8",
    "onnx-fp32": "ONNX float",
}
_BAR_COLORS = {"teawatch": "#3b7d4f", "Ultralytics": "#9aa39c"}
_START_MARKER = "<!-- speed -->"
_END_MARKER = "<!-- /speed -->"
_MARKED_BLOCK = re.compile(rf"^( *){_START_MARKER}\n.*?^ *{_END_MARKER}", re.DOTALL | re.MULTILINE)


def publish_results(comparison: Comparison) -> None:
    """Rewrite the marked blocks of docs/performance.md and README.md, and redraw docs/speed.svg."""
    _replace_marked_block(Path("docs/performance.md"), format_detailed_tables(comparison))
    _replace_marked_block(Path("README.md"), format_summary_table(comparison))
    _draw_chart(comparison, Path("docs/speed.svg"))


def format_detailed_tables(comparison: Comparison) -> str:
    """Return the conditions and a Markdown table of every export, for Ultralytics and for teawatch."""
    baseline_rows = [
        [_format_entry(result.entry), f"{result.median_fps:.0f}", *_format_accuracy_cells(result)]
        for result in comparison.baseline_results
    ]
    teawatch_rows = [
        [
            _format_entry(result.entry),
            f"{result.median_fps:.0f}",
            _format_speedups(comparison.compute_stream_speedups(result)),
            f"{1000 / median(result.single_frame_fps):.1f}",
            _format_speedups(comparison.compute_latency_speedups(result)),
            *_format_accuracy_cells(result),
        ]
        for result in comparison.teawatch_results
    ]
    teawatch_headers = ["teawatch", "`stream` FPS", "Ratio", "Latency ms", "Ratio", "Accuracy", "All classes"]
    return "\n\n".join(
        [
            textwrap.fill(comparison.conditions, 120),
            _format_table(["Ultralytics `predict`", "FPS", "Accuracy", "All classes"], baseline_rows),
            _format_table(teawatch_headers, teawatch_rows),
        ]
    )


def format_summary_table(comparison: Comparison) -> str:
    """Return a Markdown table of each model's fastest export. Each task's baseline row precedes its models."""
    rows = []
    for has_masks, baseline_suffix, model_suffix in (
        (False, " (baseline)", ""),
        (True, " (baseline for masks)", " (masks)"),
    ):
        baseline = comparison.select_baseline(has_masks)
        rows.append(_format_summary_row(f"Ultralytics `{baseline.entry.model}`{baseline_suffix}", baseline, comparison))
        rows += [
            _format_summary_row(f"teawatch `{result.entry.model}`{model_suffix}", result, comparison)
            for result in select_fastest_exports(comparison.teawatch_results)
            if result.entry.has_masks == has_masks
        ]
    return _format_table(["Model", "FPS", "Speed-up", "mAP50 val", "mAP50 test"], rows)


def _format_summary_row(name: str, result: EntryResult, comparison: Comparison) -> list[str]:
    speedup = median(comparison.compute_stream_speedups(result))
    map50 = result.accuracy.task_map50
    return [name, f"{result.median_fps:.0f}", f"{speedup:.1f}×", format_percent(map50.val), format_percent(map50.test)]


def _replace_marked_block(page_path: Path, text: str) -> None:
    """Put `text` between the page's markers, at the indentation of the start marker."""
    block = f"{_START_MARKER}\n\n{text}\n\n{_END_MARKER}"
    page, block_count = _MARKED_BLOCK.subn(lambda match: textwrap.indent(block, match[1]), page_path.read_text())
    if block_count != 1:
        raise ValueError(f"{page_path} has {block_count} pairs of {_START_MARKER} and {_END_MARKER} lines. Expected 1.")
    page_path.write_text(page)


def _format_entry(entry: Entry) -> str:
    return f"`{entry.model}`, {_FORMAT_NAMES[entry.format]}"


def _format_scores(scores: SplitScores) -> str:
    return f"{format_percent(scores.val)}; {format_percent(scores.test)}"


def _format_accuracy_cells(result: EntryResult) -> list[str]:
    return [_format_scores(result.accuracy.task_map50), _format_scores(result.accuracy.all_class_map50)]


def _format_speedups(speedups: list[float]) -> str:
    range_text = f" ({min(speedups):.2f} to {max(speedups):.2f})" if len(speedups) > 1 else ""
    return f"{median(speedups):.2f}{range_text}"


def _format_table(headers: list[str], rows: list[list[str]]) -> str:
    header_line, *row_lines = (f"| {' | '.join(cells)} |" for cells in [headers, *rows])
    return "\n".join([header_line, "|---" * len(headers) + "|", *row_lines])


def _draw_chart(comparison: Comparison, output_path: Path) -> None:
    bars = [("Ultralytics", result) for result in select_fastest_exports(comparison.baseline_results)]
    bars += [("teawatch", result) for result in select_fastest_exports(comparison.teawatch_results)]
    bars.sort(key=lambda bar: bar[1].median_fps)
    bars_by_task = {
        "Boxes": [(library, result) for library, result in bars if not result.entry.has_masks],
        "Masks": [(library, result) for library, result in bars if result.entry.has_masks],
    }
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    panels = figure.subplots(len(bars_by_task), sharex=True, height_ratios=list(map(len, bars_by_task.values())))
    for axes, (title, task_bars) in zip(panels, bars_by_task.items(), strict=True):
        container = axes.barh(
            [f"{library} {result.entry.model}" for library, result in task_bars],
            [result.median_fps for _, result in task_bars],
            color=[_BAR_COLORS[library] for library, _ in task_bars],
        )
        axes.bar_label(container, [_format_bar_label(result) for _, result in task_bars], padding=3)
        axes.set_title(title, loc="left", fontsize=10)
        axes.margins(x=0.42)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel(f"FPS of the fastest export at {INPUT_SIDE}×{INPUT_SIDE} on two cores. mAP50: val; test")
    # A fixed salt and no date make the file reproducible.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(output_path, metadata={"Date": None})


def _format_bar_label(result: EntryResult) -> str:
    return f"{result.median_fps:.0f}, mAP50 {_format_scores(result.accuracy.task_map50)}"
