"""Lays out an episode's severity by date, and compares it before and after a treatment."""

from dataclasses import dataclass
from datetime import date
from statistics import fmean

from edge.farm.history.episodes import Action, Timeline

_MARGIN_PERCENT = 6
# The number of observed days in each of the two means that a treatment is compared by.
_COMPARED_DAY_COUNT = 3


@dataclass(frozen=True)
class TrendChart:
    """A line chart. Coordinates are percentages of its width and height, from the top left."""

    points_xy: list[tuple[float, float]]
    treatment_xs: list[float]
    first_day: date
    last_day: date
    max_severity: float


def build_trend_chart(timeline: Timeline) -> TrendChart | None:
    """Return the chart of `timeline`, or None if it has no severity, or only one and no treatment."""
    severity_by_day = timeline.severity_by_day
    treatment_days = [treatment.day for treatment in timeline.treatments]
    days = sorted({*treatment_days, *severity_by_day})
    if not severity_by_day or (len(days) < 2 and not treatment_days):
        return None
    max_severity = max(severity_by_day.values())
    span_days = (days[-1] - days[0]).days
    x_by_day = {day: _scale_to_chart((day - days[0]).days / span_days if span_days else 0.5) for day in days}
    points_xy = [
        (x_by_day[day], _scale_to_chart(1 - severity / (max_severity or 1)))
        for day, severity in severity_by_day.items()
    ]
    return TrendChart(points_xy, [x_by_day[day] for day in treatment_days], days[0], days[-1], max_severity)


def _scale_to_chart(fraction: float) -> float:
    return round(_MARGIN_PERCENT + fraction * (100 - 2 * _MARGIN_PERCENT), 1)


def format_treatment_effect(timeline: Timeline, treatment: Action) -> str:
    """Return the mean severity of the last days up to `treatment`, and of the latest days after it.

    It draws no conclusion, because lesions stay on a leaf after the disease has stopped.
    """
    severities = timeline.severity_by_day.items()
    before = [severity for day, severity in severities if day <= treatment.day][-_COMPARED_DAY_COUNT:]
    after = [severity for day, severity in severities if day > treatment.day][-_COMPARED_DAY_COUNT:]
    if not after:
        return "no measure since"
    if not before:
        return f"{round(fmean(after), 1):g} since"
    return f"{round(fmean(before), 1):g} before, {round(fmean(after), 1):g} since"
