"""The persistent state of one camera. A new field also needs a stored key and a migration in `serialization`."""

from dataclasses import dataclass, field

from edge.alerts.episodes import Episode
from edge.alerts.outage import OutageMonitor
from edge.alerts.scene_change import SceneMonitor
from edge.alerts.scouting import SightingThrottle
from edge.alerts.track import Track
from edge.alerts.zone_tracker import ZoneTracker

COUNT_UNIT = "found per frame"
"""The unit of severity for a model without masks."""


@dataclass
class DailyCounts:
    """The frames of one local day, for its summary."""

    date: str = ""
    frame_count: int = 0
    unusable_counts: dict[str, int] = field(default_factory=dict)
    """The number of frames with each quality issue."""
    disease_frame_counts: dict[str, int] = field(default_factory=dict)
    """The number of usable frames that showed each disease."""


@dataclass
class AppliedConfig:
    """The zones and the model with which the state was built, for detecting a change of either."""

    zone_signature: str | None = None
    model_id: str = ""
    thresholds: dict[str, float] = field(default_factory=dict)
    """By disease."""
    severity_unit: str = ""
    is_simulated: bool = False


@dataclass
class SceneReference:
    """Descriptors of earlier frames, in base64. The pipeline computes and compares them; the rules do not."""

    luminance_map: str = ""
    texture_map: str = ""
    mismatched_luminance_map: str = ""
    """That of the previous frame, if it was uncertain or obscured."""
    pixel_samples: str = ""
    """Those of the last distinct frame, for detecting a frozen camera."""


@dataclass
class AlertState:
    """Everything that the alert rules and the pipeline keep about one camera across restarts."""

    zone_trackers: dict[str, ZoneTracker] = field(default_factory=dict)
    """By zone name."""
    sighting_throttles: dict[str, SightingThrottle] = field(default_factory=dict)
    """By disease."""
    scene_monitor: SceneMonitor = field(default_factory=SceneMonitor)
    outage_monitor: OutageMonitor = field(default_factory=OutageMonitor)
    applied_config: AppliedConfig = field(default_factory=AppliedConfig)
    scene_reference: SceneReference = field(default_factory=SceneReference)
    daily_counts: DailyCounts = field(default_factory=DailyCounts)
    frame_index: int = 0
    """See `FrameContext.frame_index`."""
    now_s: float = 0.0
    """See `FrameContext.now_s`."""
    recent_intervals_s: list[float] = field(default_factory=list)
    """The intervals before the last usable frames."""
    quality_issue: str | None = None
    """Why the last frame was unusable."""
    last_frame_wall_s: float | None = None
    """When the last frame arrived, as Unix time. That spans a restart, which the monotonic clock may not."""
    newest_photo_s: float | None = None
    """The latest timestamp of any photo from a directory, as Unix time."""
    sample_countdowns_s: dict[str, float] = field(default_factory=dict)
    """For each kind of training sample, the observation time until the next is due."""

    def list_episodes(self) -> list[tuple[str, str, Episode]]:
        """Return (zone name, disease, episode) for each open episode."""
        return [
            (zone, disease, episode)
            for zone, tracker in self.zone_trackers.items()
            for disease, episode in tracker.episodes.items()
        ]

    def list_tracks(self) -> list[Track]:
        """Return the tracks of all zones."""
        return [track for tracker in self.zone_trackers.values() for track in tracker.tracks]
