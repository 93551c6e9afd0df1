import os
import subprocess
import sys

EARLY_EXIT_PROGRAM = """
import itertools, time
from concurrent.futures import Future
from edge.utils.concurrency import map_ordered

def generate_items():
    yield 1
    time.sleep(0.3)
    print("the read ended", flush=True)
    yield from itertools.count()

def submit(item):
    future = Future()
    future.set_result(item)
    return future

results = map_ordered(submit, generate_items(), 4)
next(results)
"""

NUMPY_FIRST_PROGRAM = """
import numpy, time
from edge.utils.concurrency import limit_blas_threads

time.sleep(0.5)  # OpenBLAS's threads also busy-wait once, when they start.
with limit_blas_threads():
    numpy.ones((400, 400)) @ numpy.ones((400, 400))
start_s = time.process_time()
time.sleep(0.2)
print(time.process_time() - start_s)
"""


def run_python(program, **options):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True, **options)


def test_map_ordered_finishes_read_in_progress_at_exit():
    """A thread that returns from OpenCV during interpreter shutdown aborts the process."""
    result = run_python(EARLY_EXIT_PROGRAM)
    assert result.stdout == "the read ended\n"
    assert result.stderr == ""


def test_limit_blas_threads_prevents_busy_wait_when_numpy_is_imported_first():
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "OPENBLAS_"))}
    idle_cpu_time_s = float(run_python(NUMPY_FIRST_PROGRAM, env=environment).stdout)
    assert idle_cpu_time_s < 0.03
