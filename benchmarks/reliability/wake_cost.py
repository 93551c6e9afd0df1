"""CPU time and bytes of each `edge run --once`, with the starter model and one HTTP camera, over TLS.

python -m benchmarks.reliability.wake_cost

The camera serves a synthetic scene of 640×640 pixels, in which damage appears at the fourth wake cycle.
"""

import resource
import time

from benchmarks.harness import create_testbed, enable_tls, start_tls_broker
from edge.images import encode_jpeg
from edge.utils.console import create_cli_app, run_command
from tests.support.commands import assert_success, run_cli
from tests.support.photos import get_scene
from tests.support.servers import serve_http
from tests.support.tcp_proxy import TcpProxy

_DAMAGE_BY_CYCLE = [0, 0, 0, 1, 1, 1, 1, 1]

app = create_cli_app()


@app.command()
def measure_wake_cycles() -> None:
    """Print the CPU time, wall time and traffic of each wake cycle."""
    jpegs = (encode_jpeg(get_scene(0).render(damage)) for damage in _DAMAGE_BY_CYCLE)
    with create_testbed() as (device, broker), serve_http(lambda _: (200, {}, next(jpegs))) as host:
        start_tls_broker(broker)
        proxy = TcpProxy(broker.port)
        camera = f'[[camera]]\nname = "north"\nsource = "http://{host}/"'
        config_file = device.write_config(proxy.port, model="", extra_config=camera)
        enable_tls(config_file)
        for cycle_number in range(1, len(_DAMAGE_BY_CYCLE) + 1):
            start_cpu_s = _get_children_cpu_time_s()
            start_s = time.monotonic()
            start_bytes = proxy.count_transferred_bytes()
            result = run_cli("edge", "run", "--once", "--every", "30", "--config", config_file)
            assert_success(result)
            cpu_s = _get_children_cpu_time_s() - start_cpu_s
            wall_s = time.monotonic() - start_s
            transferred_kb = (proxy.count_transferred_bytes() - start_bytes) / 1000
            suffix = ", an alert" if "Inspect" in result.stderr else ""
            print(
                f"Wake {cycle_number}: {cpu_s:.1f} CPU s, {wall_s:.1f} s, {transferred_kb:.1f} kB{suffix}", flush=True
            )


def _get_children_cpu_time_s() -> float:
    """Return the CPU time of the exited child processes and their descendants."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    run_command(app)
