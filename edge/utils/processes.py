"""Containment of native code: calls in a subprocess, which survive a crash or hang, and suppression of its output."""

import importlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edge.utils.errors import TeawatchError, VariantError, summarize_error

STDOUT = 1
STDERR = 2


def build_python_command(function: Callable[[], None]) -> list[str]:
    """Return the command line that calls the module-level `function` in a new interpreter with this `sys.path`.

    `multiprocessing` is no alternative: it would run the caller's main script again.
    """
    # Without -I, -c puts the working directory first on the path, where a user's `edge.py` could shadow this package.
    setup = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {function.__module__} as m; "
    search_path = json.dumps([*map(str, filter(None, sys.path)), str(Path(__file__).parents[2])])
    return [sys.executable, "-I", "-c", f"{setup}m.{function.__name__}()", search_path]


def call_isolated(function: Callable[..., Any], timeout_s: float, **arguments: Any) -> Any:
    """Return `function(**arguments)`, called in a subprocess. The arguments and the result are passed as JSON.

    Raises VariantError if the call fails, crashes or takes longer than `timeout_s`.
    """
    request = {"module": function.__module__, "function": function.__name__, "arguments": arguments}
    try:
        child = subprocess.run(
            build_python_command(_serve_call),
            input=json.dumps(request),
            capture_output=True,
            text=True,
            timeout=timeout_s,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise VariantError(f"it gave no answer in {timeout_s:.0f} s") from None
    if child.returncode < 0:
        raise VariantError(f"its runtime crashed ({signal.strsignal(-child.returncode)})")
    if child.returncode:
        raise VariantError((child.stderr.strip().splitlines() or ["its runtime stopped"])[-1])
    return json.loads(child.stdout.splitlines()[-1])


def _serve_call() -> None:
    """Run in the subprocess: read a request from standard input, and print the result as the last line."""
    request = json.load(sys.stdin)
    function = getattr(importlib.import_module(request["module"]), request["function"])
    try:
        print(f"\n{json.dumps(function(**request['arguments']))}")
    except TeawatchError as error:
        sys.exit(str(error))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {summarize_error(error)}")


@contextmanager
def suppress_output(descriptors: tuple[int, ...] = (STDOUT, STDERR)) -> Iterator[None]:
    """Discard all that any thread writes to `descriptors` during the block, native code included."""
    saved_descriptors = {descriptor: os.dup(descriptor) for descriptor in descriptors}
    with open(os.devnull, "wb") as null_device:
        _redirect_descriptors(dict.fromkeys(saved_descriptors, null_device.fileno()))
    try:
        yield
    finally:
        _redirect_descriptors(saved_descriptors)
        for saved_descriptor in saved_descriptors.values():
            os.close(saved_descriptor)


def _redirect_descriptors(target_by_descriptor: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, target in target_by_descriptor.items():
        os.dup2(target, descriptor)
