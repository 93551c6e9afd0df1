"""Reads the site's GeoJSON outline, and projects it and the cameras to SVG coordinates with north up."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edge.farm.history.status import CameraStatus, get_urgency_index
from edge.geo import Position, compute_offset_m
from edge.utils.errors import ConfigError, summarize_error

_MAX_OUTLINE_BYTES = 5_000_000
# In SVG user units, which the page scales.
_WIDTH = 600
_MAX_HEIGHT = 440
_MARGIN = 44
_MARKER_SPACING = 30

_MIN_SPAN_M = 100
_MAX_LABELLED_CAMERA_COUNT = 30
# A polygon's label is this fraction of its height from the top, since a camera is more likely near the centre.
_LABEL_OFFSET_FRACTION = 0.2


@dataclass(frozen=True)
class Shape:
    """A polygon or a line of the outline."""

    name: str
    lines: list[list[Position]]
    """A polygon's rings, or a line's parts, as (latitude, longitude) in degrees."""
    is_polygon: bool


@dataclass(frozen=True)
class ProjectedShape:
    """A `Shape` in SVG coordinates."""

    name: str
    is_polygon: bool
    path_data: str
    """The `d` attribute of an SVG path."""
    label_xy: tuple[float, float]


@dataclass(frozen=True)
class Marker:
    """A camera in SVG coordinates."""

    camera: CameraStatus
    x: float
    y: float


def read_outline(path: Path) -> list[Shape]:
    """Return the polygons and lines of a WGS 84 GeoJSON file. Raise ConfigError if it is invalid or has none."""
    try:
        if path.stat().st_size > _MAX_OUTLINE_BYTES:
            raise ConfigError(f"{path} is over the limit of {_MAX_OUTLINE_BYTES // 10**6} MB. Simplify the outline.")
        shapes = list(_parse_shapes(json.loads(path.read_bytes()), ""))
    except OSError as error:
        raise ConfigError(
            f"Cannot read estate.outline, {path}: {summarize_error(error)}. Give a GeoJSON file."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ConfigError(f"{path} is not GeoJSON. Export the outline as GeoJSON, in WGS 84.") from None
    if not shapes:
        raise ConfigError(f"{path} has no polygon or line. Export the estate's or its blocks' boundaries.")
    if not all(abs(latitude) <= 90 and abs(longitude) <= 180 for latitude, longitude in _list_vertices(shapes)):
        raise ConfigError(f"{path} is not in degrees of longitude, then latitude. Export it in WGS 84 (EPSG:4326).")
    return shapes


def _parse_shapes(node: Any, name: str) -> Iterator[Shape]:
    match node["type"]:
        case "FeatureCollection" | "GeometryCollection":
            for child in node.get("features") or node.get("geometries") or []:
                yield from _parse_shapes(child, name)
        case "Feature" if node.get("geometry"):
            properties = {key.lower(): value for key, value in (node.get("properties") or {}).items()}
            yield from _parse_shapes(node["geometry"], str(properties.get("block") or properties.get("name") or ""))
        case "MultiPolygon":
            for polygon in node["coordinates"]:
                yield from _parse_shapes({"type": "Polygon", "coordinates": polygon}, name)
        case "Polygon" | "MultiLineString" | "LineString" as geometry_type:
            parts = [node["coordinates"]] if geometry_type == "LineString" else node["coordinates"]
            # GeoJSON puts the longitude first.
            if lines := [[(float(point[1]), float(point[0])) for point in part] for part in parts if part]:
                yield Shape(name, lines, is_polygon=geometry_type == "Polygon")


def _list_vertices(shapes: Sequence[Shape]) -> list[Position]:
    return [position for shape in shapes for line in shape.lines for position in line]


class SiteMap:
    """An equirectangular map, which is accurate over one site. It needs an outline or a camera with a position.

    Attributes:
        width: The width in SVG user units.
        height: The height in SVG user units.
        scale_bar_m: The distance that the scale bar represents.
        scale_bar_length: The scale bar's length in SVG user units.
        has_labels: Whether there are few enough cameras to label each.
    """

    def __init__(self, outline: Sequence[Shape], cameras: Sequence[CameraStatus]) -> None:
        self._outline = outline
        self._camera_positions = [(camera, camera.position) for camera in cameras if camera.position]
        positions = _list_vertices(outline) + [position for _, position in self._camera_positions]
        latitudes, longitudes = zip(*positions, strict=True)
        self._centre = (min(latitudes) + max(latitudes)) / 2, (min(longitudes) + max(longitudes)) / 2
        half_width_m, half_height_m = compute_offset_m(self._centre, (max(latitudes), max(longitudes)))
        width_m = max(2 * half_width_m, _MIN_SPAN_M)
        height_m = max(2 * half_height_m, _MIN_SPAN_M)
        self._units_per_m = min((_WIDTH - 2 * _MARGIN) / width_m, (_MAX_HEIGHT - 2 * _MARGIN) / height_m)
        self.width = _WIDTH
        self.height = round(height_m * self._units_per_m + 2 * _MARGIN)
        self.scale_bar_m = 10 ** math.floor(math.log10(_WIDTH / 2 / self._units_per_m))
        self.scale_bar_length = round(self.scale_bar_m * self._units_per_m)
        self.has_labels = len(self._camera_positions) <= _MAX_LABELLED_CAMERA_COUNT

    def project_shapes(self) -> Iterator[ProjectedShape]:
        """Yield the outline's shapes in SVG coordinates."""
        for shape in self._outline:
            lines = [[self._project_position(position) for position in line] for line in shape.lines]
            path_data = " ".join("M" + " ".join(f"{x},{y}" for x, y in line) for line in lines)
            xs, ys = zip(*lines[0], strict=True)
            label_xy = (min(xs) + max(xs)) / 2, min(ys) + _LABEL_OFFSET_FRACTION * (max(ys) - min(ys))
            yield ProjectedShape(shape.name, shape.is_polygon, path_data, label_xy)

    def build_markers(self) -> list[Marker]:
        """Return the markers in drawing order, with the most urgent on top. Overlapping ones are stacked vertically."""
        markers_by_cell = defaultdict(list)
        for camera, position in self._camera_positions:
            x, y = self._project_position(position)
            cell = round(x / _MARKER_SPACING * 2), round(y / _MARKER_SPACING * 2)
            markers_by_cell[cell].append(Marker(camera, x, y))
        markers = []
        for cluster in markers_by_cell.values():
            direction_to_centre = 1 if cluster[0].y < self.height / 2 else -1
            step_y = direction_to_centre * _MARKER_SPACING if self.has_labels else 0
            markers += [replace(marker, y=marker.y + index * step_y) for index, marker in enumerate(cluster)]
        return sorted(markers, key=lambda marker: -get_urgency_index(marker.camera))

    def _project_position(self, position: Position) -> tuple[float, float]:
        east_m, north_m = compute_offset_m(self._centre, position)
        x = self.width / 2 + east_m * self._units_per_m
        y = self.height / 2 - north_m * self._units_per_m
        return round(x, 1), round(y, 1)
