"""External programs. `.ci/tools` installs them into the directory that TEAWATCH_TOOLS names."""

import os
import shutil

import pytest


def require_tool(name):
    """Return the path of the program `name`, or skip the test if it is not installed."""
    directory = os.environ.get("TEAWATCH_TOOLS", "/nonexistent")
    search_path = f"{directory}/bin:{directory}/node-red/node_modules/.bin:{os.environ['PATH']}:/usr/sbin"
    return shutil.which(name, path=search_path) or pytest.skip(f"{name} is not installed")
