"""Payloads about what a camera has detected: alerts, sightings, daily summaries and the current state."""

from typing import Literal

from pydantic import Field

from edge.protocol.messages.base import Amount, Count, Event, Name, Payload, Score, SequencedMessage, Text

Trend = Literal["rising", "steady", "falling"]
Verdict = Literal["right", "wrong", "other_name"]
"""A user's feedback on an alert. `other_name` means real damage that was misclassified."""
MAX_TRACK_BOXES = 20


class TrackBox(Payload):
    """The class and position of a track: damage that is detected at one location across frames."""

    disease: Name
    box: tuple[Score, Score, Score, Score] = Field(description="Left, top, right, bottom, normalized to 0 to 1")


class DetectionEvent(Event):
    """An event about one disease, detected by one camera."""

    camera: Name
    zone: Name | None = Field(None, description="Null for a camera without zones")
    disease: Name
    confidence: Score = Field(description="The mean of the highest score in the last frames with a detection")
    count: Count = Field(description="The number of detections in the last frame")
    area_percent: Amount | None = Field(None, description="The diseased area, from a segmentation model")
    area_of: Literal["leaf", "frame"] | None = Field(None, description="What `area_percent` is a percentage of")
    evidence: Text | None = Field(None, description="The topic on which its snapshot follows")
    model: Name = Field(description="The bundle's name and the start of its digest")
    variant: Name = ""
    simulated: bool = Field(False, description="True when the frames are synthetic")


class SeverityTrend(Payload):
    """The severity of an episode, and its change over time."""

    measure: Amount = Field(
        0, description="Severity: the number of visible tracks, or the median over the last frames with a detection"
    )
    unit: Name = Field("", description="`found per frame`, `percent of the leaf` or `percent of the frame`")
    trend: Trend = "steady"
    daily: list[Amount] = Field([], max_length=100, description="The daily mean for up to 14 days, ending today")


class Alert(SeverityTrend, DetectionEvent):
    """An episode of a disease has opened, worsened or been resolved."""

    episode: Name = Field(description="One disease in one zone of one camera, from `opened` to `resolved`")
    event: Literal["opened", "worsened", "resolved"]
    frames_seen: Count = Field(0, description="The frames with a detection of the disease, out of `frames_checked`")
    frames_checked: Count = 0
    spots: list[TrackBox] = Field(
        [],
        max_length=MAX_TRACK_BOXES,
        description="The newly confirmed tracks. A verdict on this alert applies only to them",
    )
    reason: Name | None = Field(
        None,
        description="Why it is `resolved`. Only `clear` means that usable frames no longer showed the disease. Others: "
        "view_changed, marked_wrong, other_name, identified, zone_changed, camera_removed, scouting, model_changed",
    )


class Sighting(DetectionEvent):
    """A scouting camera has detected a disease."""

    latitude: float | None = Field(None, ge=-90, le=90)
    longitude: float | None = Field(None, ge=-180, le=180)
    skipped: Count = Field(0, description="Frames with this disease that went unreported since the last sighting")


class Summary(Event):
    """One camera's statistics for one day."""

    camera: Name
    date: Name = Field(description="The day that it covers, in the device's time zone")
    frames: Count
    usable_share: Score
    unusable: dict[Name, Count] = Field(description="The number of unusable frames, by reason")
    frames_with: dict[Name, Count] = Field(description="The number of usable frames with a detection, by disease")
    open_episodes: Count


class OpenEpisode(SeverityTrend):
    """An episode that has not been resolved."""

    episode: Name
    zone: Name | None = None
    disease: Name
    spots: list[TrackBox] = Field([], max_length=MAX_TRACK_BOXES, description="Its tracks that are still detected")


class CameraState(SequencedMessage):
    """A camera's current frame quality, detections and open episodes."""

    usable: bool
    reason: Name | None = Field(
        None,
        description="dark, washed_out, fogged, covered, blurred, frozen, offline, silent, no_colour, no_foliage, "
        "leaves_too_small, obscured or view_changed",
    )
    advice: Text | None = None
    blind: bool = Field(False, description="An outage: unusable for longer than night or weather explains")
    findings: dict[Name, Count] = Field(
        {},
        description="Detections in the last frame, except on `standing` and `silenced` tracks; empty while unusable",
    )
    episodes: list[OpenEpisode] = []
    standing: list[TrackBox] = Field(
        [], max_length=MAX_TRACK_BOXES, description="Pre-existing tracks: damage present since the scene was first seen"
    )
    silenced: list[TrackBox] = Field(
        [], max_length=MAX_TRACK_BOXES, description="Suppressed tracks, whose alert was marked wrong"
    )
