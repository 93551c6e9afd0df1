"""Kills the daemon and the broker at random times and drops connections, while every frame produces a sighting.

python -m benchmarks.reliability.device_crashes [--kills 200]
"""

import random
import sqlite3
import time
from contextlib import closing

from benchmarks.harness import create_testbed
from edge.utils.console import create_cli_app, run_command
from tests.support.commands import wait_until
from tests.support.device import DIRECTORY_CAMERA
from tests.support.farm import run_dashboard_process
from tests.support.photos import get_scene, write_photo
from tests.support.tcp_proxy import TcpProxy

_SIGHTING_PER_FRAME_CONFIG = f'[alerts]\nsighting_seconds = 0\n{DIRECTORY_CAMERA}mode = "scouting"\n'
_FRAMES_PER_RUN = 12
_MAX_UNPROCESSED_FRAMES = 48

app = create_cli_app()


@app.command()
def run_crash_test(kills: int = 200, seed: int = 0) -> None:
    """Check that the dashboard stores each sighting and its snapshot exactly once."""
    rng = random.Random(seed)
    frame_count = 0
    processed_count = 0
    broker_kill_count = 0
    disconnect_count = 0
    kills_with_unprocessed_frames = 0
    kills_with_unsent_messages = 0
    with create_testbed() as (device, broker):
        broker.start()
        proxy = TcpProxy(broker.port)
        # Two scenes alternate, because one repeated image would be detected as a frozen camera.
        diseased_photos = [
            write_photo(device.directory / f"scenes/{index}.jpg", get_scene(index).render(1)) for index in range(2)
        ]
        with (
            run_dashboard_process(device.directory, broker.port),
            closing(sqlite3.connect(device.directory / "farm/history.sqlite")) as history,
        ):
            for _ in range(kills):
                if frame_count - processed_count < _MAX_UNPROCESSED_FRAMES:
                    for _ in range(_FRAMES_PER_RUN):
                        (device.photo_directory / f"{frame_count:06}.jpg").hardlink_to(diseased_photos[frame_count % 2])
                        frame_count += 1
                # Leaving this block sends SIGKILL.
                with device.run_daemon(proxy.port, extra_config=_SIGHTING_PER_FRAME_CONFIG):
                    # Most kills happen while frames are processed, and the rest during start-up.
                    if rng.random() < 0.9:
                        wait_until(lambda: "north saw" in device.log_file.read_text())
                    else:
                        time.sleep(rng.uniform(0, 0.6))
                    time.sleep(rng.uniform(0, 0.05))
                    if rng.random() < 0.2:
                        proxy.drop_connections()
                        disconnect_count += 1
                    elif rng.random() < 0.15:
                        broker.kill()
                        broker.start()
                        broker_kill_count += 1
                    time.sleep(rng.uniform(0, 0.05))
                if (device.state_dir / "state.sqlite").exists() and "is running" in device.log_file.read_text():
                    processed_count = len(device.query_state("SELECT 1 FROM receipts"))
                    if processed_count < frame_count:
                        kills_with_unprocessed_frames += 1
                    if device.query_state("SELECT 1 FROM outbox"):
                        kills_with_unsent_messages += 1
            with device.run_daemon(proxy.port, extra_config=_SIGHTING_PER_FRAME_CONFIG):
                device.wait_until_photos_processed()
                wait_until(lambda: not device.query_state("SELECT 1 FROM outbox"))
                wait_until(lambda: min(_count_stored(history)) >= frame_count)
            sighting_count, snapshot_count = _count_stored(history)
    print(
        f"{kills} kills ({kills_with_unprocessed_frames} with frames unprocessed, "
        f"{kills_with_unsent_messages} with messages unsent)"
    )
    print(f"{broker_kill_count} kills of the broker, {disconnect_count} dropped connections")
    print(f"{frame_count} sightings were expected; {sighting_count} are stored, with {snapshot_count} snapshots")
    if (sighting_count, snapshot_count) != (frame_count, frame_count):
        raise SystemExit("A frame was reported under two ids.")


def _count_stored(history: sqlite3.Connection) -> tuple[int, int]:
    """Return the numbers of sightings and snapshots in the dashboard's history."""
    query = "SELECT (SELECT count(*) FROM events WHERE kind = 'sighting'), (SELECT count(*) FROM photos)"
    return history.execute(query).fetchone()


if __name__ == "__main__":
    run_command(app)
