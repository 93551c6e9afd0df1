import base64

import cv2
import numpy as np
import pytest

from edge.utils.errors import DataError
from tests.support.datasets import CLASS_NAMES, EXPECTED_OBJECTS, read_objects, replace_in_file, write_labelme

RECTANGLE_JSON = '"points": [[150, 75], [50, 25]], "shape_type": "rectangle"'
MASK = np.pad(np.full((21, 41), 255, np.uint8), ((0, 30), (0, 60)))
MASK_BASE64 = base64.b64encode(cv2.imencode(".png", MASK)[1]).decode()


@pytest.mark.parametrize(
    ("shape_json", "expected_box"),
    [
        pytest.param('"points": [[20, 50], [50, 90]], "shape_type": "circle"', (0, 0, 70, 100), id="circle"),
        pytest.param('"points": [[20, 50], [50, 90], [30, 10]]', (20, 10, 50, 90), id="polygon"),
        pytest.param(
            f'"points": [[49.5, 24.5], [150, 75]], "shape_type": "mask", "mask": "{MASK_BASE64}"',
            (50, 25, 90, 45),
            id="mask",
        ),
    ],
)
def test_read_labelme_converts_shape(tmp_path, shape_json, expected_box):
    write_labelme(tmp_path)
    replace_in_file(tmp_path / "val/c.json", RECTANGLE_JSON, shape_json)
    assert read_objects(tmp_path)["c"] == ("val", [(CLASS_NAMES[1], expected_box)])


def test_read_labelme_merges_polygons_of_one_group(tmp_path):
    write_labelme(tmp_path)
    prefix = f'"label": "{CLASS_NAMES[1]}", "group_id": 1, "points"'
    two_polygons = f"{prefix}: [[50, 25], [60, 25], [50, 40]]}}, {{{prefix}: [[150, 75], [140, 75], [150, 60]]"
    replace_in_file(tmp_path / "val/c.json", RECTANGLE_JSON, two_polygons)
    assert read_objects(tmp_path) == EXPECTED_OBJECTS


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_error"),
    [
        ("rectangle", "line", "shape 1: a line of 2 points encloses nothing"),
        ('"shapes": [', '"flags": {"rust": true}, "shapes": [], "old": [', "flagged rust"),
        ('"points"', '"dots"', r"c\.json is not LabelMe JSON"),
        ('{"shapes": ', '{"cut": ', r"c\.json is not in the format of the other"),
    ],
)
def test_read_labelme_rejects_invalid_document(tmp_path, old_text, new_text, expected_error):
    write_labelme(tmp_path)
    replace_in_file(tmp_path / "val/c.json", old_text, new_text)
    with pytest.raises(DataError, match=expected_error):
        read_objects(tmp_path)
