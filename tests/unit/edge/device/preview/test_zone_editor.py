import codecs
import re

import pytest
import tomli
from pydantic import ValidationError

from edge.device.camera_config import ZoneConfig
from edge.device.preview.zone_editor import add_zone, remove_zone
from edge.utils.errors import ConfigError
from tests.support.commands import REPOSITORY

ROW_ZONE = ZoneConfig(name='row "1" 茶', points=[(0, 0.25), (1, 1)], ignore=True)
TWO_CAMERAS = """[[camera]]
name = "north"   # by the gate
source = "simulated"
# hours = "06:00-18:00"

# The south slope
[[camera]]
name = 'south'
source = "simulated"
"""
ZONE_TABLE = '[[camera.zone]]\nname = "path"\npoints = [[0, 0], [1, 0.1]]\n'
LAYOUTS = {
    "sample config": (REPOSITORY / "systemd/teawatch.toml").read_text(),
    "two cameras": TWO_CAMERAS,
    "existing zone": TWO_CAMERAS.replace("\n\n", f"\n\n{ZONE_TABLE}\n"),
    "no blank lines": TWO_CAMERAS.replace('# hours = "06:00-18:00"\n\n', ZONE_TABLE),
    "table between cameras": TWO_CAMERAS.replace("\n\n", '\n[mqtt]\nurl = "mqtt://broker" # ours\n'),
    "table before zone": f'[[camera]]\nname = "north"\n[mqtt]\nurl = "mqtt://broker" # ours\n{ZONE_TABLE}',
    "inline zones": TWO_CAMERAS.replace("# hours", 'zone = [{name = "path", points = [[0, 0], [1, 1]]}]\n# hours'),
    "inline cameras": 'camera = [{name = "north", source = "simulated"}] # one\n',
    "no final newline": '[[camera]]\nname = "north"',
}


def find_comments(text):
    return re.findall("#.*", text)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_zone_edits_preserve_other_values_and_comments(tmp_path, layout):
    def assert_expected_content():
        assert tomli.loads(path.read_text()) == expected
        assert find_comments(path.read_text()) == find_comments(LAYOUTS[layout])

    path = tmp_path / "edge.toml"
    path.write_text(LAYOUTS[layout])
    expected = tomli.loads(LAYOUTS[layout])
    expected_zones = expected["camera"][0].setdefault("zone", [])
    expected_zones.append(ROW_ZONE.model_dump(mode="json"))
    add_zone(path, "north", ROW_ZONE)
    while expected_zones:
        assert_expected_content()
        remove_zone(path, "north", expected_zones.pop(0)["name"])
    del expected["camera"][0]["zone"]
    assert_expected_content()


def test_zone_edits_keep_comments_beside_their_tables(tmp_path):
    path = tmp_path / "edge.toml"
    path.write_text(TWO_CAMERAS)
    add_zone(path, "north", ZoneConfig(name="row", points=[(0, 0.5), (1, 1)]))
    zone_table = '[[camera.zone]]\nname = "row"\npoints = [[0.0, 0.5], [1.0, 1.0]]\n'
    assert path.read_text() == TWO_CAMERAS.replace("\n\n", f"\n\n{zone_table}\n")
    remove_zone(path, "north", "row")
    assert path.read_text() == TWO_CAMERAS


def test_add_zone_preserves_symlink_mode_and_encoding(tmp_path):
    target = tmp_path / "target.toml"
    target.write_text(TWO_CAMERAS, "utf-8-sig", newline="\r\n")
    target.chmod(0o640)
    symlink = tmp_path / "edge.toml"
    symlink.symlink_to(target)
    add_zone(symlink, "south", ROW_ZONE)
    content = target.read_bytes()
    assert symlink.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert content.startswith(codecs.BOM_UTF8)
    assert content.count(b"\n") == content.count(b"\r\n")
    assert content.count(b"\n") > TWO_CAMERAS.count("\n")


def test_add_zone_rejects_duplicate_name(tmp_path):
    path = tmp_path / "edge.toml"
    path.write_text(TWO_CAMERAS)
    add_zone(path, "south", ROW_ZONE)
    content = path.read_bytes()
    with pytest.raises(ConfigError, match="of that name already"):
        add_zone(path, "south", ROW_ZONE)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("points", "expected_error"),
    [
        ([(0, 0), (1, 1), (1, 0), (0, 1)], "sides cross"),
        ([(0, 0), (1, 0), (0.2, 0.9), (0.9, 0.7)], "sides cross"),
        ([(0.1, 0.1), (0.2, 0.2), (0.7, 0.7)], "on a line"),
        ([(0, 0.5), (1, 0.5)], "on a line"),
    ],
)
def test_zone_rejects_self_intersecting_or_degenerate_polygon(points, expected_error):
    with pytest.raises(ValidationError, match=expected_error):
        ZoneConfig(name="row", points=points)


def test_zone_accepts_concave_closed_polygon():
    points = [(0, 0), (1, 0), (0.4, 0.4), (0, 1), (0, 0)]
    assert ZoneConfig(name="row", points=points).polygon == points
