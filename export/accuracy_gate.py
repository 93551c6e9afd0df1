"""The accuracy gate: a variant is accepted only if its accuracy matches the PyTorch model's."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from calibration.evaluation.evaluator import EvaluationResult
from edge.inference.bundle import compute_checksums
from edge.inference.manifest import Accuracy, Variant
from edge.inference.runtimes.base import ModelFiles, SessionFactory
from edge.inference.runtimes.registry import create_session
from edge.inference.self_test import SelfTest
from edge.utils.errors import VariantError
from edge.utils.text import format_percent
from export.converters.base import Converter
from export.quantization.quantizer import Quantizer

MAX_ACCURACY_DROP_POINTS = 1.0
"""The largest accepted drop in the gated metric, in percentage points."""
# A drop may exceed its limit by one standard error. That is large for a small validation set, so it is capped.
_MAX_STANDARD_ERROR_POINTS = 1.0
# The limit without labels is higher, since agreement counts every changed prediction, including improvements.
_MAX_DISAGREEMENT_POINTS = 5.0
_MAX_UNLABELED_SELF_TEST_ERROR = 0.5
_MAX_FLOAT_SELF_TEST_ERRORS = {"fp32": 0.01, "fp16": 0.2}
# How many of the most sensitive layers each retry keeps in float. With more, INT8 is barely faster than float.
_FLOAT_FALLBACK_LAYER_COUNTS = (1, 2, 4, 8, 12)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VariantCandidate:
    """A variant's manifest entry, with its measured accuracy, and its model files."""

    variant: Variant
    files: ModelFiles


@dataclass(frozen=True)
class AccuracyGate:
    """Builds and evaluates variants, and raises `VariantError` with the reason for one that it rejects."""

    evaluate: Callable[[SessionFactory], EvaluationResult]
    reference_accuracy: Accuracy
    self_test: SelfTest
    rank_layers: Callable[[], list[str]]
    """Returns layer names, the most sensitive to quantization first. It is called at most once."""
    estimate_standard_error: Callable[[SessionFactory], float] | None = None
    """Returns the standard error of a variant's accuracy drop, in percentage points."""

    def build_float_variant(self, runtime: str, converter: Converter, precision: str = "fp32") -> VariantCandidate:
        """Return the float variant if both its raw outputs and its accuracy match PyTorch's."""
        candidate = self._evaluate_files(runtime, converter.build_float_files(), float_layers=[])
        self_test_error = candidate.variant.self_test_error
        if self_test_error > _MAX_FLOAT_SELF_TEST_ERRORS[precision]:
            raise VariantError(f"its outputs differ from PyTorch's by {format_percent(self_test_error)}%")
        if not self.is_within_tolerance(candidate):
            drop_points = self._compute_drop_points(candidate)
            raise VariantError(f"it loses {drop_points:.1f} points of {self.reference_accuracy.gated_metric_name}")
        return candidate

    def build_int8_variant(self, runtime: str, quantizer: Quantizer) -> VariantCandidate:
        """Return the INT8 variant with the fewest float layers whose accuracy is within tolerance."""
        drops: list[float] = []
        for float_layers in self._generate_float_layer_sets():
            if drops:
                logger.info("  loses %.1f points; trying with %s in float", drops[-1], ", ".join(float_layers))
            candidate = self._evaluate_files(runtime, quantizer.build_files(float_layers), float_layers)
            if self.is_within_tolerance(candidate):
                return candidate
            drops.append(self._compute_drop_points(candidate))
        raise VariantError(
            f"it loses {drops[0]:.1f} points of {self.reference_accuracy.gated_metric_name}, and at least "
            f"{min(drops):.1f} with up to {len(float_layers)} layers in float; the limit is {self._max_drop_points:g}"
        )

    def is_within_tolerance(self, candidate: VariantCandidate) -> bool:
        """Return whether the accuracy drop of `candidate` is at most the limit plus one capped standard error."""
        drop_points = self._compute_drop_points(candidate)
        excess_points = drop_points - self._max_drop_points
        if excess_points <= 0:
            return True
        if self.estimate_standard_error is None or excess_points > _MAX_STANDARD_ERROR_POINTS:
            return False
        session_factory = partial(create_session, candidate.variant.runtime, candidate.files)
        standard_error = self.estimate_standard_error(session_factory)
        logger.info("  loses %.1f points, with a standard error of %.1f", drop_points, standard_error)
        return excess_points <= standard_error

    @cached_property
    def _ranked_layers(self) -> list[str]:
        return self.rank_layers()

    @property
    def _has_labels(self) -> bool:
        return self.reference_accuracy.agreement is None

    @property
    def _max_drop_points(self) -> float:
        return MAX_ACCURACY_DROP_POINTS if self._has_labels else _MAX_DISAGREEMENT_POINTS

    def _generate_float_layer_sets(self) -> Iterator[list[str]]:
        """Yield the layers to keep in float, fewest first. Ranking them is slow, so it is deferred until needed."""
        yield []
        for layer_count in _FLOAT_FALLBACK_LAYER_COUNTS:
            yield self._ranked_layers[:layer_count]

    def _compute_drop_points(self, candidate: VariantCandidate) -> float:
        # A variant that never detects anything has perfect agreement on images that contain no objects.
        if not self._has_labels and candidate.variant.self_test_error > _MAX_UNLABELED_SELF_TEST_ERROR:
            return 100.0
        return candidate.variant.accuracy.compute_drop_points(self.reference_accuracy)

    def _evaluate_files(self, runtime: str, files: ModelFiles, float_layers: list[str]) -> VariantCandidate:
        session_factory = partial(create_session, runtime, files)
        self_test_error = self.self_test.measure_error(session_factory(1))
        if not math.isfinite(self_test_error):
            raise VariantError("its outputs are not finite")
        variant = Variant(
            runtime=runtime,
            files=compute_checksums(files),
            size_bytes=sum(map(len, files.values())),
            accuracy=self.evaluate(session_factory).accuracy,
            self_test_error=self_test_error,
            float_layers=float_layers,
        )
        return VariantCandidate(variant, files)
