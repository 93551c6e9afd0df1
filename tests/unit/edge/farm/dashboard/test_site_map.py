import json
import re

import pytest

from edge.farm.dashboard.app import create_app
from edge.farm.dashboard.site_map import read_outline
from edge.utils.errors import ConfigError
from tests.support.farm import CONNECTED, build_alert, build_report, receive_message

SQUARE = [[80, 7], [80.01, 7], [80.01, 7.01, 1800], [80, 7.01], [80, 7]]


def test_map_draws_cameras_north_up_and_counts_those_without_position(history, tmp_path):
    geometry = {"type": "MultiPolygon", "coordinates": [[SQUARE]]}
    feature = {"type": "Feature", "properties": {"Name": "Upper"}, "geometry": geometry}
    outline_path = tmp_path / "outline.json"
    outline_path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}), "utf-8-sig")
    cameras = {"ne": {"latitude": 7.009, "longitude": 80.009}, "sw": {"latitude": 7.001, "longitude": 80.001}, "x": {}}
    receive_message(history, "settings", build_report(cameras=cameras))
    receive_message(history, "alert", build_alert(1, camera="ne"))

    page = create_app(history, CONNECTED, read_outline(outline_path)).test_client().get("/map").text

    markers = re.findall(r'class="marker (\w+)".*?translate\((\d+)\.\d (\d+)', page, re.DOTALL)
    assert markers == [("unknown", "160", "360"), ("disease", "439", "79")]
    assert ">Upper<" in page
    assert "Not on the map: 1 camera" in page


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("<kml/>", "not GeoJSON"),
        ("[]", "not GeoJSON"),
        ('{"type": "Point", "coordinates": [80, 7]}', "no polygon"),
        ('{"type": "LineString", "coordinates": [[500000, 770000], [500100, 770000]]}', "WGS 84"),
    ],
)
def test_read_outline_rejects_invalid_file(tmp_path, text, expected_message):
    (tmp_path / "outline.json").write_text(text)
    with pytest.raises(ConfigError, match=expected_message):
        read_outline(tmp_path / "outline.json")
