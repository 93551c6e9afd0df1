"""Opens the camera for a source. A driver is imported only when it is used."""

import importlib

from edge.cameras.base import SOURCE_TYPES, Camera, Source


def open_camera(source: Source) -> Camera:
    """Open `source`. A physical camera's driver can hang, so it runs in a subprocess."""
    if not source.transport:
        return open_in_process(source)
    from edge.cameras.isolated import IsolatedCamera

    return IsolatedCamera(source, open_in_process)


def open_in_process(source: Source) -> Camera:
    """Open `source` with its driver in this process."""
    module_name, _, class_name = SOURCE_TYPES[source.type].driver.partition(":")
    camera: Camera = getattr(importlib.import_module(f"edge.cameras.{module_name}"), class_name)(source)
    return camera
