"""Loads and self-tests a bundle's networks, and selects the variant that is fastest on this machine."""

import json
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from edge.inference.bundle import CLASSIFIER_WEIGHTS_FILE, SELF_TEST_FILE, Bundle, compute_checksum
from edge.inference.classifier.crop_classifier import CropClassifier
from edge.inference.classifier.weights import ClassifierWeights
from edge.inference.runtimes.base import ModelFiles, SessionFactory
from edge.inference.runtimes.registry import GPU_VARIANTS, create_session, get_runtime_versions, require_runtime
from edge.inference.self_test import SelfTest
from edge.utils.errors import BundleError, TeawatchError, VariantError, summarize_error
from edge.utils.files import write_atomically
from edge.utils.processes import call_isolated
from edge.utils.system import describe_hardware

_MIN_TIMING_S = 0.25
_MIN_TIMED_RUNS = 3
_TIMED_CROPS_PER_FRAME = 2
_CPU_LOAD_TIMEOUT_S = 120
_GPU_LOAD_TIMEOUT_S = 1500
# The exporting machine seldom computes in float16, so it does not measure this error. INT8's is about three times more.
_FLOAT16_ERROR = 0.04
# The timing cache's format: variant → seconds per frame.
_TIMINGS_ADAPTER = TypeAdapter(dict[str, float])

log = logging.getLogger(__name__)


def get_load_timeout_s(variant: str) -> float:
    """Return the load timeout for `variant`. GPU variants get longer, because TensorRT builds an engine."""
    return _GPU_LOAD_TIMEOUT_S if variant in GPU_VARIANTS else _CPU_LOAD_TIMEOUT_S


def load_variant(bundle: Bundle, variant: str) -> SessionFactory:
    """Verify the checksums and self-test of a variant's detector, and return a factory of its sessions."""
    entry = bundle.get_variant(variant)
    expected_error = _get_expected_error(variant, entry.self_test_error)
    return _create_verified_factory(entry.runtime, bundle.read_variant_files(variant), bundle.self_test, expected_error)


def load_crop_classifier(bundle: Bundle, variant: str, conf: float | None = None) -> CropClassifier | None:
    """Verify and return a variant's crop classifier, if the bundle has one. `conf` overrides its thresholds."""
    if (info := bundle.manifest.crop_classifier) is None:
        return None
    entry = bundle.get_variant(variant)
    files = bundle.read_classifier_files()
    try:
        self_test = SelfTest.from_bytes(files[SELF_TEST_FILE])
        weights = ClassifierWeights.from_bytes(files[CLASSIFIER_WEIGHTS_FILE])
        if entry.classifier_self_test_error is not None:
            expected_error = _get_expected_error(variant, entry.classifier_self_test_error)
            network_files = bundle.read_crop_network_files(variant)
            session_factory = _create_verified_factory(entry.runtime, network_files, self_test, expected_error)
        elif info.runtime and info.self_test_error is not None:
            session_factory = _create_verified_factory(info.runtime, files, self_test, info.self_test_error)
        else:
            raise VariantError(f"{variant} has no crop network")
    except (VariantError, KeyError, ValueError) as error:
        raise BundleError(
            f"The crop classifier of {bundle.path} does not run here: {summarize_error(error)}."
        ) from None
    return CropClassifier(session_factory, info, weights, bundle.manifest.classes, conf)


def time_variant(path: str, variant: str) -> float:
    """Return a variant's seconds per frame on one core. It is the minimum, since other load only adds time."""
    bundle = Bundle(path)
    pixels = bundle.self_test.pixels
    steps: list[Callable[[], object]] = [partial(load_variant(bundle, variant)(1).run, pixels)]
    # A shared crop network costs the same in every variant.
    has_crop_network = bundle.get_variant(variant).classifier_self_test_error is not None
    if has_crop_network and (classifier := load_crop_classifier(bundle, variant)):
        xyxy = np.array([0, 0, *pixels.shape[2:0:-1]], np.float32)
        session = classifier.session_pool.get_thread_local()
        steps += [partial(classifier.classify_crop, pixels[0], xyxy, session)] * _TIMED_CROPS_PER_FRAME
    durations_s: list[float] = []
    while sum(durations_s) < _MIN_TIMING_S or len(durations_s) < _MIN_TIMED_RUNS:
        start_s = time.perf_counter()
        for step in steps:
            step()
        durations_s.append(time.perf_counter() - start_s)
    return min(durations_s)


def select_fastest_variant(bundle: Bundle, cache_directory: Path) -> tuple[str, SessionFactory]:
    """Return the fastest variant that passes its self-test, and a factory of its sessions.

    Timings are cached in `cache_directory`, keyed by the bundle, the hardware and the runtime versions.
    """
    cache_key = json.dumps([bundle.digest, describe_hardware(), get_runtime_versions()])
    cache_path = cache_directory / f"timings-{compute_checksum(cache_key.encode())[:16]}.json"
    try:
        cached_timings = _TIMINGS_ADAPTER.validate_json(cache_path.read_bytes())
        # A GPU failure can be transient, such as a driver that was not yet loaded, so it is retried at every start.
        untimed = [name for name in bundle.list_variants() if name in GPU_VARIANTS and name not in cached_timings]
        timings = cached_timings | _benchmark_variants(bundle, untimed)[0]
        fastest = min(timings, key=timings.__getitem__)
        session_factory = load_variant(bundle, fastest)
    except (OSError, ValueError, TeawatchError):
        cached_timings = {}
        timings, failures = _benchmark_variants(bundle, bundle.list_variants())
        if not timings:
            raise BundleError(f"No variant of {bundle.path} runs here. {'; '.join(failures)}") from None
        fastest = min(timings, key=timings.__getitem__)
        session_factory = load_variant(bundle, fastest)
    if timings != cached_timings:
        _save_timings(cache_path, timings)
    return fastest, session_factory


def _get_expected_error(variant: str, error_at_export: float) -> float:
    return max(error_at_export, _FLOAT16_ERROR) if variant.endswith("fp16") else error_at_export


def _create_verified_factory(
    runtime: str, files: ModelFiles, self_test: SelfTest, error_at_export: float
) -> SessionFactory:
    """Run the self-test. The factory returns the tested session as its first single-threaded one, to save a load."""
    unassigned_sessions = {1: create_session(runtime, files, 1)}
    self_test.verify(unassigned_sessions[1], error_at_export)
    return lambda count: unassigned_sessions.pop(count, None) or create_session(runtime, files, count)


def _benchmark_variants(bundle: Bundle, variants: list[str]) -> tuple[dict[str, float], list[str]]:
    """Time each variant in its own process. Return the seconds per frame of those that pass, and the others' errors."""
    timings = {}
    failures = []
    for name in variants:
        try:
            require_runtime(bundle.get_variant(name).runtime)
            timings[name] = call_isolated(time_variant, get_load_timeout_s(name), path=str(bundle.path), variant=name)
            log.info("%s passes its self-test: %.1f ms a frame on one thread", name, 1000 * timings[name])
        except TeawatchError as error:
            failures.append(f"{name}: {error}")
            log.log(logging.WARNING if name in GPU_VARIANTS else logging.INFO, "%s is not used: %s", name, error)
    return timings, failures


def _save_timings(cache_path: Path, timings: dict[str, float]) -> None:
    try:
        with write_atomically(cache_path) as temporary_path:
            temporary_path.write_text(json.dumps(timings))
    except OSError as error:
        log.warning(
            "Cannot cache the variant timings in %s: %s. Each start will measure them again.",
            cache_path.parent,
            summarize_error(error),
        )
