"""An episode, which is one disease in one zone of one camera: its severity, its trend and its alert rate limit."""

from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal

from edge.alerts.track import HitCounter
from edge.alerts.types import HOUR_S, FrameContext
from edge.protocol.messages.events import Trend
from edge.vision.boxes import Box

ResolutionReason = Literal[
    "clear",
    "view_changed",
    "marked_wrong",
    "other_name",
    "identified",
    "zone_changed",
    "camera_removed",
    "scouting",
    "model_changed",
]
_SEVERITY_WINDOW_FRAMES = 12
# To count as worsened, severity must exceed the last reported value both by this factor and by this amount.
_MIN_WORSENING_FACTOR = 1.5
_MIN_WORSENING_STEP = 2.0
_MIN_TREND_FACTOR = 1.25
_DAILY_HISTORY_DAYS = 14
# Alerts are batched: a burst of two may be an hour apart, and after that there is one in eight hours.
_MIN_ALERT_INTERVAL_S = HOUR_S
_SUSTAINED_ALERT_INTERVAL_S = 8 * HOUR_S


@dataclass(slots=True)
class Episode:
    """The state of one episode. Severity is a count of detections or, from a segmentation model, an area in percent."""

    id: str
    first_alert_id: str
    """The episode's own id if that of its first alert is not known."""
    reported_severity: float = 0.0
    """The severity in the last alert."""
    recent_severities: list[float] = field(default_factory=list)
    """The severity in the last frames that showed the disease."""
    daily_severities: list[float] = field(default_factory=list)
    """The mean severity of each recent day, ending with `date`."""
    date: str = ""
    date_frame_count: int = 0
    """The number of frames in the mean of `date`."""
    absence_counter: HitCounter = field(default_factory=HitCounter)
    """The latest frames, in which the disease was hardly detected anywhere in the zone."""
    unlocalized_count: int = 0
    """The number of lesions that were reported before they had tracks."""
    pending_resolution_reason: ResolutionReason | None = None
    """The reason to give in place of `clear`, because absence proves nothing until the disease is detected again."""
    last_alert_s: float = 0.0
    last_alert_frame_index: int = 0
    rate_limit_reset_s: float = 0.0
    """When the rate limit permits a full burst again."""

    @property
    def median_severity(self) -> float:
        """The lower median of the recent severities, so that neither a gust nor a false positive changes it."""
        return median_low(self.recent_severities) if self.recent_severities else self.reported_severity

    @property
    def has_worsened(self) -> bool:
        """Whether both the latest and the median severity are well above `reported_severity`."""
        if len(self.recent_severities) != _SEVERITY_WINDOW_FRAMES:
            return False
        threshold = max(_MIN_WORSENING_FACTOR * self.reported_severity, self.reported_severity + _MIN_WORSENING_STEP)
        return self.recent_severities[-1] >= threshold and self.median_severity >= threshold

    @property
    def trend(self) -> Trend:
        """The direction of the daily mean severity."""
        daily_severities = self.daily_severities
        if len(daily_severities) < 2:
            return "steady"
        # The mean of a day's first frames is noisy, so until there are enough the last two whole days are compared.
        is_day_too_short = self.date_frame_count < _SEVERITY_WINDOW_FRAMES and len(daily_severities) > 2
        previous, current = daily_severities[-3:-1] if is_day_too_short else daily_severities[-2:]
        if current > _MIN_TREND_FACTOR * previous:
            return "rising"
        return "falling" if current * _MIN_TREND_FACTOR < previous else "steady"

    def add_severity(self, severity: float, date: str) -> None:
        """Record the severity of one frame of the local day `date`."""
        if severity:
            self.recent_severities = [*self.recent_severities[1 - _SEVERITY_WINDOW_FRAMES :], severity]
        if date == self.date and self.daily_severities:
            self.date_frame_count += 1
            self.daily_severities[-1] += (severity - self.daily_severities[-1]) / self.date_frame_count
            return
        self.daily_severities = [*self.daily_severities[1 - _DAILY_HISTORY_DAYS :], severity]
        self.date = date
        self.date_frame_count = 1
        # After a fall, a return to the earlier severity must raise an alert again.
        if self.median_severity * _MIN_WORSENING_FACTOR <= self.reported_severity:
            self.reported_severity = self.median_severity

    def clear_severities(self) -> None:
        """Discard all severities after a change of unit. The next one becomes the baseline for `has_worsened`."""
        self.recent_severities = []
        self.daily_severities = []
        self.reported_severity = 0.0

    def can_alert(self, context: FrameContext) -> bool:
        """Return whether the rate limit permits an alert in the current frame."""
        if context.now_s < self.rate_limit_reset_s - _SUSTAINED_ALERT_INTERVAL_S:
            return False
        if context.is_timed:
            return context.now_s - self.last_alert_s >= _MIN_ALERT_INTERVAL_S
        return context.frame_index - self.last_alert_frame_index >= context.rules.confirm_frames

    def record_alert(self, context: FrameContext) -> None:
        """Make the current severity the reported one, and charge an alert to the rate limit."""
        recent_severities = self.recent_severities
        self.reported_severity = max(self.median_severity, recent_severities[-1]) if recent_severities else 0.0
        self.last_alert_s = context.now_s
        self.last_alert_frame_index = context.frame_index
        self.rate_limit_reset_s = max(self.rate_limit_reset_s, context.now_s) + _SUSTAINED_ALERT_INTERVAL_S


@dataclass(frozen=True)
class EpisodeEvent:
    """A change in an episode, which becomes one alert."""

    alert_id: str
    kind: Literal["opened", "worsened", "resolved"]
    zone: str
    disease: str
    episode: Episode
    hit_count: int
    """The number of frames that showed the disease, out of `frame_count`."""
    frame_count: int
    reason: ResolutionReason | None = None
    boxes: tuple[Box, ...] = ()
    """The normalized boxes of the tracks that this event reports."""
    confidence: float = 0.0
