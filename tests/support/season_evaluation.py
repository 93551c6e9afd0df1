"""Runs a generated season through the alert rules, a frame a minute, and scores the alerts against the truth."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from edge.alerts import reconfiguration
from edge.alerts.engine import AlertEngine
from edge.alerts.episodes import EpisodeEvent
from edge.alerts.serialization import parse_alert_state, serialize_alert_state
from edge.alerts.state import COUNT_UNIT, AlertState
from edge.alerts.types import DAY_S, HOUR_S, AlertRules, Observation, SceneComparison
from edge.alerts.zones import FULL_FRAME_ZONE
from edge.device.camera_config import ZoneConfig
from edge.inference.manifest import UNIDENTIFIED
from tests.support.seasons import DISEASES, Hour, Outbreak, Season

_INTERVAL_S = 60
_THRESHOLDS = dict.fromkeys((*DISEASES, UNIDENTIFIED), 0.5)
_SAME_VIEW = SceneComparison()
_WET_LENS = SceneComparison(is_obscured=True)
_NEW_VIEW = SceneComparison(matches_reference=False, matches_previous=True)
# Every other condition is itself the name of a quality issue.
_QUALITY_ISSUES_BY_CONDITION = {"rain": None, "soil": "no_foliage"}
_USABLE_HOURS_PER_DAY = 12


@dataclass(frozen=True)
class TimedAlert:
    """An episode event, with the time of its frame."""

    time_s: float
    kind: str
    disease: str
    reason: str | None = None


@dataclass
class SeasonResult:
    """The errors and delays of one season's alerts."""

    false_episodes: list[TimedAlert] = field(default_factory=list)
    premature_clears: list[TimedAlert] = field(default_factory=list)
    """Resolutions as `clear` after less than a day of usable frames without the outbreak."""
    delays_h: list[float] = field(default_factory=list)
    """For each reported outbreak, the usable hours from its being in a quarter of the frames to its alert."""
    missed_outbreaks: list[Outbreak] = field(default_factory=list)
    unresolved_count: int = 0
    max_daily_alert_count: int = 0


class SimulatedCamera:
    """The alert engine, behind a camera whose scene comparisons are always right."""

    def __init__(self) -> None:
        self._generate_id = map(str, itertools.count()).__next__
        self._reference_view_index = 0
        self._zone = FULL_FRAME_ZONE
        self._config_change_count = 0
        self._start_engine(AlertState())
        reconfiguration.apply_zones(self.engine.state, [], self._generate_id)
        reconfiguration.apply_model(self.engine.state, "first", _THRESHOLDS, COUNT_UNIT, self._generate_id)

    def _start_engine(self, state: AlertState) -> None:
        self.engine = AlertEngine(state, AlertRules(), self._generate_id, is_live=True, interval_s=_INTERVAL_S)

    def restart(self, config_change: str) -> list[EpisodeEvent]:
        """Restart from the serialized state, with a new zone or model if `config_change` names one."""
        state = parse_alert_state(serialize_alert_state(self.engine.state))
        self._start_engine(state)
        self._config_change_count += 1
        if config_change == "zone":
            self._zone = f"zone-{self._config_change_count}"
            zones = [ZoneConfig(name=self._zone, points=[(0, 0), (1, 1)])]
            return reconfiguration.apply_zones(state, zones, self._generate_id)
        if config_change == "model":
            model_id = f"model-{self._config_change_count}"
            return reconfiguration.apply_model(state, model_id, _THRESHOLDS, COUNT_UNIT, self._generate_id)
        return []

    def process_hour(self, season: Season, hour: Hour) -> Iterator[tuple[float, EpisodeEvent]]:
        """Process the frames of `hour`, and yield each event with its time."""
        date = str(hour.start_s // DAY_S)
        quality_issue = _QUALITY_ISSUES_BY_CONDITION.get(hour.condition, hour.condition)
        observation = Observation(_INTERVAL_S, int(hour.start_s // HOUR_S % 24), quality_issue)
        if quality_issue in ("dark", "no_colour", "fogged"):
            # These frames only add to a sum of seconds, so an hour of them is processed as one frame.
            observation.elapsed_s = HOUR_S
            self.engine.update(observation, date)
            return
        for time_s in range(int(hour.start_s), int(hour.start_s) + HOUR_S, _INTERVAL_S):
            observation.detections_by_zone = {self._zone: season.generate_detections(hour, time_s)}
            view_comparison = _SAME_VIEW if hour.view_index == self._reference_view_index else _NEW_VIEW
            observation.comparison = _WET_LENS if hour.condition else view_comparison
            update = self.engine.update(observation, date)
            if update.scene_status == "changed":
                self._reference_view_index = hour.view_index
            for event in update.events:
                yield time_s, event


def evaluate_season(seed: int, day_count: int = 90) -> SeasonResult:
    """Generate the season of `seed`, run it through the alert rules, and score the alerts."""
    season = Season(seed, day_count)
    camera = SimulatedCamera()
    hours = list(season.generate_hours())
    alerts = []
    for hour in hours:
        events = [(hour.start_s, event) for event in camera.restart(hour.config_change)] if hour.config_change else []
        events += camera.process_hour(season, hour)
        alerts += [TimedAlert(time_s, event.kind, event.disease, event.reason) for time_s, event in events]
    return _score_alerts(season, hours, alerts)


def _score_alerts(season: Season, hours: Sequence[Hour], alerts: Sequence[TimedAlert]) -> SeasonResult:
    def count_usable_hours(outbreak: Outbreak, start_s: float, end_s: float) -> float:
        starts_s = (hour.start_s for hour in hours if not hour.condition and season.is_in_view(outbreak, hour.start_s))
        return sum(max(0, min(hour_s + HOUR_S, end_s) - max(hour_s, start_s)) for hour_s in starts_s) / HOUR_S

    kind_counts = Counter(alert.kind for alert in alerts)
    result = SeasonResult(
        unresolved_count=kind_counts["opened"] - kind_counts["resolved"],
        max_daily_alert_count=max(Counter(alert.time_s // DAY_S for alert in alerts).values(), default=0),
    )
    for alert in alerts:
        outbreaks = [outbreak for outbreak in season.outbreaks if _is_alert_for_outbreak(alert, outbreak)]
        # Hits from just before the end of an outbreak may raise their alert just after it.
        if alert.kind == "opened" and not any(
            count_usable_hours(outbreak, outbreak.end_s, alert.time_s) < 1 for outbreak in outbreaks
        ):
            result.false_episodes.append(alert)
        same_disease = [outbreak for outbreak in outbreaks if outbreak.disease == alert.disease]
        if alert.reason == "clear" and same_disease:
            latest = same_disease[-1]
            if count_usable_hours(latest, latest.end_s, alert.time_s) < _USABLE_HOURS_PER_DAY:
                result.premature_clears.append(alert)
    for outbreak in season.outbreaks:
        times_s = [
            alert.time_s for alert in alerts if alert.kind != "resolved" and _is_alert_for_outbreak(alert, outbreak)
        ]
        reported_s = min([*times_s, outbreak.end_s])
        delay_h = count_usable_hours(outbreak, outbreak.reportable_s, reported_s)
        if delay_h > _USABLE_HOURS_PER_DAY:
            result.missed_outbreaks.append(outbreak)
        if reported_s < outbreak.end_s:
            result.delays_h.append(delay_h)
    return result


def _is_alert_for_outbreak(alert: TimedAlert, outbreak: Outbreak) -> bool:
    is_unclassified_match = alert.disease == UNIDENTIFIED and outbreak.lesions[0].classified_fraction < 1
    return outbreak.start_s <= alert.time_s and (alert.disease == outbreak.disease or is_unclassified_match)
