"""A procedurally rendered tea bush, with one leaf that can show mosquito bug punctures. It uses no photo."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray

SYNTHETIC_DISEASE = "mosquito_bug"
"""The class of the damage that the scene shows."""
SCENE_SIDE = 640
"""The width and height of the scene, in pixels."""
_PUNCTURE_COUNT = 34
_MIDRIB_POSITIONS = np.linspace(0, 1, 80)
# From back to front: leaf count, leaf length in pixels, brightness, and blur sigma in pixels.
_BACKGROUND_LAYERS = ((70, 170, 0.45, 7.0), (16, 230, 0.7, 2.5), (3, 260, 0.95, 0.6))
# From the outside in: relative radius and BGR colour.
_PUNCTURE_RINGS = ((1.3, (40, 95, 95)), (1.0, (28, 42, 62)), (0.5, (20, 24, 34)))


def _compute_half_width(along: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the blade's half width, in leaf lengths, at positions from the stalk (0) to the tip (1)."""
    return np.asarray(0.2 * np.sin(np.pi * along**0.9).clip(0) ** 0.85)


@dataclass(frozen=True)
class _Leaf:
    centre_xy: NDArray[np.float64]
    length: float
    angle: float
    curvature: float
    bgr: NDArray[np.float64]

    def project_points(self, along: NDArray[np.float64], across: NDArray[np.float64]) -> NDArray[np.int32]:
        """Return the pixel positions, (n, 2), of points given in leaf lengths along and across the midrib."""
        x = along - 0.5
        y = across + self.curvature * x**2
        cos = np.cos(self.angle)
        sin = np.sin(self.angle)
        rotated_xy = np.stack([x * cos - y * sin, x * sin + y * cos], axis=1)
        return np.asarray((rotated_xy * self.length + self.centre_xy).round(), np.int32)

    def compute_half_polygon(self, side: int) -> NDArray[np.int32]:
        """Return the polygon, (n, 2), of the blade on one `side` of the midrib: 1 or -1."""
        serration = 1 + 0.035 * (np.arange(len(_MIDRIB_POSITIONS)) % 2)
        margin = self.project_points(_MIDRIB_POSITIONS, side * _compute_half_width(_MIDRIB_POSITIONS) * serration)
        return np.concatenate([margin, self.project_points(_MIDRIB_POSITIONS[::-1], 0 * _MIDRIB_POSITIONS)])

    def draw(self, canvas: ImageArray) -> None:
        vein_bgr = (self.bgr * 1.2 + 18).tolist()
        vein_positions = np.linspace(0, 1, 8)
        for side, brightness in ((1, 1.0), (-1, 0.84)):
            cv2.fillPoly(canvas, [self.compute_half_polygon(side)], (self.bgr * brightness).tolist(), cv2.LINE_AA)
            for vein_start in np.linspace(0.08, 0.74, 7):
                along = vein_start + 0.15 * vein_positions**1.6
                vein = self.project_points(along, side * 0.85 * vein_positions * _compute_half_width(along))
                cv2.polylines(canvas, [vein], False, vein_bgr, 1, cv2.LINE_AA)
        midrib = self.project_points(_MIDRIB_POSITIONS * 1.1 - 0.12, 0 * _MIDRIB_POSITIONS)
        cv2.polylines(canvas, [midrib], False, vein_bgr, 2, cv2.LINE_AA)


class SyntheticScene:
    """A static scene, determined by `seed`."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._rng = rng
        canvas = np.full((SCENE_SIDE, SCENE_SIDE, 3), (14, 30, 16), np.uint8)
        for leaf_count, length, brightness, blur_sigma in _BACKGROUND_LAYERS:
            for _ in range(leaf_count):
                self._sample_leaf(rng.uniform(0, SCENE_SIDE, 2), length, brightness).draw(canvas)
            cv2.GaussianBlur(canvas, (0, 0), blur_sigma, canvas)
        self._leaf = self._sample_leaf(rng.uniform(0.36, 0.64, 2) * SCENE_SIDE, 320, 1.15)
        self._leaf.draw(canvas)
        self._healthy_image = canvas

        along = rng.uniform(0.12, 0.88, _PUNCTURE_COUNT)
        across = rng.uniform(-0.75, 0.75, _PUNCTURE_COUNT) * _compute_half_width(along)
        self._punctures_xy = self._leaf.project_points(along, across)
        self._puncture_radii = rng.uniform(0.011, 0.026, _PUNCTURE_COUNT) * self._leaf.length
        illumination = rng.normal(1, 0.09, (7, 7)).astype(np.float32)
        self._illumination = cv2.resize(illumination, (SCENE_SIDE,) * 2, interpolation=cv2.INTER_CUBIC)[..., None]

    @property
    def leaf_xyxy(self) -> NDArray[np.float32]:
        """The box of the leaf that has the punctures, (4,), in pixels."""
        polygon = np.concatenate([self._leaf.compute_half_polygon(1), self._leaf.compute_half_polygon(-1)])
        return np.concatenate([polygon.min(0), polygon.max(0)]).clip(0, SCENE_SIDE).astype(np.float32)

    def render(self, damage: float) -> ImageArray:
        """Return a frame, (640, 640, 3), with new sensor noise and the fraction `damage` (0 to 1) of the punctures."""
        canvas = self._healthy_image.copy()
        count = round(damage * _PUNCTURE_COUNT)
        for (x, y), radius in zip(self._punctures_xy[:count].tolist(), self._puncture_radii[:count], strict=True):
            for scale, bgr in _PUNCTURE_RINGS:
                axes = (round(radius * scale), round(radius * scale * 0.8))
                cv2.ellipse(canvas, (x, y), axes, x * y % 180, 0, 360, bgr, -1, cv2.LINE_AA)
        noise = 3 * self._rng.standard_normal((SCENE_SIDE, SCENE_SIDE, 1), np.float32)
        image = cv2.GaussianBlur(canvas, (0, 0), 0.8) * self._illumination + noise
        return np.asarray(image.clip(0, 255), np.uint8)

    def _sample_leaf(self, centre_xy: NDArray[np.float64], length: float, brightness: float) -> _Leaf:
        rng = self._rng
        bgr = rng.uniform((25, 120, 60), (75, 160, 110)) * brightness * rng.uniform(0.8, 1.15)
        return _Leaf(centre_xy, length * rng.uniform(0.8, 1.2), rng.uniform(0, 2 * np.pi), rng.normal(0, 0.2), bgr)
