import pytest

from edge.cli.fleet_options import parse_settings_task
from edge.utils.errors import TeawatchError


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({}, "Nothing to change"),
        ({"thresholds": ["leaf_rust=60"]}, "less than or equal to 1"),
        ({"thresholds": ["leaf_rust=0,6"]}, "CLASS=SCORE"),
        ({"zones": ["path=0,0,1"]}, "NAME=X,Y,X,Y"),
        ({"position": "95,10"}, "latitude"),
        ({"hours": "6am-6pm"}, "24-hour clock"),
    ],
)
def test_parse_settings_task_rejects_invalid_option(options, expected_error):
    with pytest.raises(TeawatchError, match=expected_error):
        parse_settings_task(**options)
