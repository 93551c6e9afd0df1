import io

from edge.cameras.base import Source
from edge.cameras.isolated import DriverLog


def test_driver_log_redacts_secrets():
    source = Source("rtsp", "rtsp://me:hunter%232@camera:554/token 99?key=k3y")
    output = (
        "[tcp @ 0x55d0] Connection to tcp://camera:554?key=k3y failed\n"
        f'Cannot read "{source.location}"\n'
        "Error in hunter#2, token 99\n"
    )
    log = DriverLog(io.BytesIO(output.encode()), source)
    assert log.summarize() == 'Connection to rtsp://camera:554 failed; Cannot read "rtsp://camera:554; Error in …, …'


def test_driver_log_keeps_text_that_contains_short_path_or_password():
    log = DriverLog(io.BytesIO(b"method OPTIONS failed: 401\n"), Source("rtsp", "rtsp://me:4@camera/1"))
    assert log.summarize() == "method OPTIONS failed: 401"
