import os
import resource
import shutil

import cv2

from edge.protocol.loopback import find_free_port
from tests.support.commands import build_command, start_process
from tests.support.device import DIRECTORY_CAMERA
from tests.support.photos import get_scene, write_photo

MEMORY_LIMIT_BYTES = 1_500_000_000


def limit_resources():
    """Limit the current process to the memory and cores of a small board."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # each core's threads reserve their own memory


def test_daemon_processes_108_megapixel_photos_within_memory_limit(device):
    large_photo = write_photo(device.photo_directory / "0.jpg", cv2.resize(get_scene(0).render(1), (12_000, 9000)))
    for index in (1, 2, 3):
        shutil.copy2(large_photo, device.photo_directory / f"{index}.jpg")
    write_photo(device.photo_directory / "small.jpg", get_scene(1).render(1))
    # Tiling would only slow the test.
    config_file = device.write_config(find_free_port(), extra_config=DIRECTORY_CAMERA + "tile = false\n")
    arguments = build_command("edge", "run", "--config", config_file)
    with start_process(arguments, device.log_file, preexec_fn=limit_resources) as daemon:
        device.wait_until_photos_processed()
        assert daemon.poll() is None
        assert "Skipped" not in device.log_file.read_text()
