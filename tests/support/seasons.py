"""Generates one camera's season from a seed: the ground truth, and what the camera and the model make of it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from edge.alerts.types import DAY_S, HOUR_S, Detection
from edge.inference.manifest import UNIDENTIFIED
from edge.vision.boxes import Box

DISEASES = ("mosquito_bug", "leaf_rust", "red_spider")
_DAYLIGHT_HOURS = range(6, 18)
_CONFIG_CHANGES = ("zone", "model", "restart")
# These three are fractions of the frame.
_LESION_SIDE = 0.09
_MAX_POSITION_JITTER = 0.012
_DAILY_GROWTH = 0.004
# An outbreak must be reported once it is detected in this fraction of the frames.
_REPORTABLE_HIT_RATE = 0.25
# Lesions lie on a grid, so that no two of them match one track.
_GRID_CENTERS = [(0.14 + 0.18 * column, 0.14 + 0.18 * row) for column in range(5) for row in range(5)]


@dataclass
class Lesion:
    """One location that the model detects at random."""

    label: str
    center_xy: tuple[float, float]
    hit_rate: float
    """The fraction of frames in which the model detects it."""
    classified_fraction: float = 1.0
    """The fraction of its detections that have `label`. The others are unidentified."""
    start_s: float = 0.0
    ramp_s: float = 0.0
    """The time that it takes to reach `hit_rate`."""
    end_s: float = float("inf")

    def compute_hit_rate(self, time_s: float) -> float:
        """Return the probability of a detection at `time_s`."""
        if not self.start_s <= time_s < self.end_s:
            return 0.0
        return self.hit_rate * min(1.0, (time_s - self.start_s + 1) / (self.ramp_s + 1))


@dataclass
class Outbreak:
    """Lesions of one disease that start and end together."""

    disease: str
    lesions: list[Lesion]
    reportable_s: float
    """From this time on, it is detected in at least a quarter of the frames."""
    start_s: float
    end_s: float


@dataclass
class Hour:
    """The conditions during one hour."""

    start_s: float
    condition: str | None
    """dark, no_colour, fogged, rain or soil. None if the frames are usable."""
    view_index: int
    """The number of times that the camera has been knocked onto another part of the bush."""
    lesions: list[Lesion] = field(default_factory=list)
    config_change: str | None = None
    """zone, model or restart."""


class Season:
    """Two outbreaks, with nights, fog, rain, preexisting damage, false positives, a knock and config changes."""

    def __init__(self, seed: int, day_count: int = 90) -> None:
        rng = self._rng = random.Random(seed)
        self._day_count = day_count
        self._free_centers = rng.sample(_GRID_CENTERS, len(_GRID_CENTERS))
        self._false_positive_rate = rng.choice((0.01, 0.04, 0.1))
        self._night_condition = rng.choice(("dark", "no_colour"))
        start_fractions = (rng.uniform(0.05, 0.2), rng.uniform(0.55, 0.65))
        self.outbreaks = [self._create_outbreak(fraction * day_count) for fraction in start_fractions]
        self._background_lesions_by_view = [self._create_background_lesions() for _ in range(2)]
        # Damage that appears within hours of a knock looks preexisting, so no outbreak starts then.
        start_days = [outbreak.start_s // DAY_S for outbreak in self.outbreaks]
        free_days = [day for day in range(2, day_count) if all(abs(day - start_day) > 1 for start_day in start_days)]
        self._view_change_s = rng.choice(free_days) * DAY_S + rng.randrange(24) * HOUR_S
        self._conditions_by_day: dict[int, str] = {}
        for condition, max_days in (("rain", 3), ("rain", 1), ("soil", 3), ("no_colour", 2)):
            first_day = rng.choice(free_days)
            self._conditions_by_day |= dict.fromkeys(range(first_day, first_day + rng.randint(1, max_days)), condition)
        self._config_changes_by_hour = {
            rng.choice(free_days) * 24 + rng.randrange(24): change for change in _CONFIG_CHANGES * 2
        }

    def generate_hours(self) -> Iterator[Hour]:
        """Yield every hour of the season in order."""
        for day in range(self._day_count):
            fog_end_hour = self._rng.choice((0, 0, 9, 11))
            for hour in range(24):
                start_s = day * DAY_S + hour * HOUR_S
                view_index = 0 if start_s < self._view_change_s else 1
                day_condition = "fogged" if hour < fog_end_hour else self._conditions_by_day.get(day)
                outbreaks = [outbreak for outbreak in self.outbreaks if self.is_in_view(outbreak, start_s)]
                lesions = [lesion for outbreak in outbreaks for lesion in outbreak.lesions]
                lesions += self._background_lesions_by_view[view_index]
                yield Hour(
                    start_s=start_s,
                    condition=day_condition if hour in _DAYLIGHT_HOURS else self._night_condition,
                    view_index=view_index,
                    lesions=[lesion for lesion in lesions if lesion.compute_hit_rate(start_s + HOUR_S - 1)],
                    config_change=self._config_changes_by_hour.get(24 * day + hour),
                )

    def is_in_view(self, outbreak: Outbreak, time_s: float) -> bool:
        """Return False if a knock has turned the camera away from `outbreak`, which continues unobserved."""
        return not outbreak.start_s < self._view_change_s <= time_s

    def generate_detections(self, hour: Hour, time_s: float) -> list[Detection]:
        """Return the detections of one frame."""
        draw_uniform = self._rng.random
        detections = []
        for lesion in hour.lesions:
            if draw_uniform() < lesion.compute_hit_rate(time_s):
                label = lesion.label if draw_uniform() < lesion.classified_fraction else UNIDENTIFIED
                growth = _DAILY_GROWTH * (time_s - lesion.start_s) / DAY_S if lesion.start_s else 0.0
                x = lesion.center_xy[0] + _MAX_POSITION_JITTER * (2 * draw_uniform() - 1)
                y = lesion.center_xy[1] + _MAX_POSITION_JITTER * (2 * draw_uniform() - 1) - growth
                detections.append(Detection(label, 0.8, _create_box(x, y)))
        # Raindrops and soil cause false positives, always in one location.
        if hour.condition and draw_uniform() < 0.5:
            detections.append(Detection(DISEASES[0], 0.6, _create_box(0.5, 0.05)))
        if draw_uniform() < self._false_positive_rate:
            label = self._rng.choice((*DISEASES, UNIDENTIFIED, UNIDENTIFIED))
            box = _create_box(0.05 + 0.9 * draw_uniform(), 0.05 + 0.9 * draw_uniform())
            detections.append(Detection(label, 0.5, box))
        return detections

    def _create_background_lesions(self) -> list[Lesion]:
        """Return preexisting damage, which the model sometimes misclassifies, and one recurring false positive."""
        rng = self._rng
        preexisting = [
            Lesion(DISEASES[1], self._free_centers.pop(), rng.uniform(0.1, 0.9), 0.03) for _ in range(rng.randint(0, 2))
        ]
        return [*preexisting, Lesion(rng.choice(DISEASES), self._free_centers.pop(), self._false_positive_rate)]

    def _create_outbreak(self, start_day: float) -> Outbreak:
        rng = self._rng
        disease = rng.choice((*DISEASES, UNIDENTIFIED))
        start_s = start_day * DAY_S
        # The outbreak's final hit rate, its number of lesions, and the fraction of the season that it takes to rise.
        hit_rate, lesion_count, ramp_fraction = rng.choice(
            ((0.9, 3, 0), (0.6, 1, 0), (0.25, 1, 0), (0.25, 1, 0.1), (0.25, 3, 0.05))
        )
        ramp_s = ramp_fraction * self._day_count * DAY_S
        lesion_hit_rate = 1 - (1 - hit_rate) ** (1 / lesion_count)
        end_s = start_s + ramp_s + rng.uniform(0.06, 0.12) * self._day_count * DAY_S
        classified_fraction = rng.choice((1, 0.6))
        lesions = [
            Lesion(disease, self._free_centers.pop(), lesion_hit_rate, classified_fraction, start_s, ramp_s, end_s)
            for _ in range(lesion_count)
        ]
        return Outbreak(disease, lesions, start_s + ramp_s * _REPORTABLE_HIT_RATE / hit_rate, start_s, end_s)


def _create_box(x: float, y: float) -> Box:
    return x - _LESION_SIDE / 2, y - _LESION_SIDE / 2, x + _LESION_SIDE / 2, y + _LESION_SIDE / 2
