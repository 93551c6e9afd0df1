"""The table of a bundle's classes and their validation metrics, which `edge classes` and `edge-export` print."""

from edge.inference.manifest import ClassInfo, Manifest
from edge.utils.console import print_table
from edge.utils.text import escape_unprintable, format_percent

# Below these values at its threshold, a class gives mostly false negatives or mostly false positives.
_MIN_RECALL = 0.3
_MIN_PRECISION = 0.5


def print_class_report(manifest: Manifest) -> None:
    """Print each class's threshold, precision, recall and AP50, then warn of unreliable and unmeasured diseases."""
    rows = (
        [
            info.name,
            _format_alert_status(info),
            f"{info.threshold:.2f}",
            format_percent(info.precision),
            format_percent(info.recall),
            format_percent(manifest.reference_accuracy.ap50_by_class.get(info.name)),
        ]
        for info in manifest.classes
    )
    print_table(["Class", "Alerts", "Threshold", "Precision", "Recall", "AP50"], rows)
    diseases = [info for info in manifest.classes if info.is_disease]
    for info in diseases:
        if weakness := _describe_weakness(info):
            print(escape_unprintable(f"{info.name} will not work: {weakness}. Give it more photos, from more bushes."))
    if unmeasured_names := ", ".join(info.name for info in diseases if info.recall is None):
        print(
            escape_unprintable(f"Nobody knows whether these work, since no val photo shows them: {unmeasured_names}.")
        )


def _format_alert_status(info: ClassInfo) -> str:
    if not info.is_disease:
        return "no"
    return "unreliably" if _describe_weakness(info) else "yes"


def _describe_weakness(info: ClassInfo) -> str | None:
    if info.recall is not None and info.recall < _MIN_RECALL:
        return f"at its threshold it finds {info.recall:.0%} of those in val"
    if info.precision is not None and info.precision < _MIN_PRECISION:
        return f"at its threshold {1 - info.precision:.0%} of its detections in val are false positives"
    return None
