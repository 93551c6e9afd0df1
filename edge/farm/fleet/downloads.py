"""Downloads the frames that a device has saved for calibration and retraining."""

import base64
import re
from pathlib import Path

from edge.farm.fleet.client import FleetClient
from edge.utils.errors import RequestError
from edge.utils.files import move_durably

# The device chooses the file names, and they become paths on this machine.
_SAMPLE_FILE_NAME = re.compile(r"[a-z_]+-[0-9T]+-[0-9a-f]+\.(jpg|json)")


def download_frames(client: FleetClient, device_id: str, output_directory: Path, timeout_s: float) -> int:
    """Download the frames and their JSON records that `output_directory` lacks, and return the number of new frames.

    An interrupted download resumes at the next call. It is given up only after `timeout_s` without a response.
    """
    file_sizes = client.send_request_with_retry(device_id, timeout_s, action="frames").get("sizes", {})
    new_names = [
        name for name in file_sizes if _SAMPLE_FILE_NAME.fullmatch(name) and not (output_directory / name).exists()
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in new_names:
        partial_path = output_directory / f".{name}.part"
        with partial_path.open("ab") as file:
            while (offset := file.tell()) < file_sizes[name]:
                response = client.send_request_with_retry(
                    device_id, timeout_s, action="frame", name=name, offset=offset
                )
                if not file.write(base64.b64decode(response.get("data", ""))):
                    raise RequestError(f"It sent only {offset} of the {file_sizes[name]} bytes of {name}. Try again.")
        move_durably(partial_path, output_directory / name)
    return sum(name.endswith(".jpg") for name in new_names)
