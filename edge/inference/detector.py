"""The public interface for running a bundle."""

from pathlib import Path

from edge.inference.bundle import Bundle
from edge.inference.detections import Detections
from edge.inference.engine import Engine
from edge.inference.postprocessing import Decoder
from edge.inference.session_pool import DynamicSessionPool
from edge.inference.severity import AffectedArea, compute_affected_area
from edge.inference.variant_selection import load_crop_classifier, load_variant, select_fastest_variant
from edge.utils.errors import TeawatchError, VariantError
from edge.utils.files import get_cache_directory


class Detector(Engine):
    """Detects diseases with a bundle. Call it with one frame, or pass many to `stream`. It is thread-safe.

    Args:
        model: A `.teawatch` file. The default is the starter model.
        variant: A variant such as "onnx-int8". The default is the fastest that passes its self-test on this machine.
        conf: One threshold from 0 to 1 for all classes, in place of the bundle's own thresholds.
        memory_dir: The directory that caches the variants' timings. The default is the user's cache directory.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        variant: str | None = None,
        conf: float | None = None,
        *,
        memory_dir: Path | None = None,
    ) -> None:
        if conf is not None and not 0 <= conf <= 1:
            raise TeawatchError(f"conf is {conf}. Give a score from 0 to 1, such as 0.4.")
        self.bundle = Bundle(model)
        if variant is None:
            variant, session_factory = select_fastest_variant(self.bundle, memory_dir or get_cache_directory())
        else:
            try:
                session_factory = load_variant(self.bundle, variant)
            except VariantError as error:
                raise VariantError(
                    f"Cannot use {variant}: {error}. Leave the variant out to pick one that works."
                ) from None
        self.variant = variant
        manifest = self.bundle.manifest
        self.thresholds = {info.name: info.threshold if conf is None else conf for info in manifest.classes}
        crop_classifier = load_crop_classifier(self.bundle, variant, conf)
        decoder = Decoder(manifest.spec, crop_classifier.proposal_thresholds if crop_classifier else self.thresholds)
        # The files are read now, because an update may replace the bundle before the first large frame arrives.
        files = self.bundle.read_variant_files(variant)
        dynamic_session_pool = DynamicSessionPool(self.bundle.get_variant(variant).runtime, files, manifest.spec)
        super().__init__(session_factory, decoder, crop_classifier, dynamic_session_pool)

    def affected_areas(self, detections: Detections) -> dict[str, AffectedArea]:
        """Return the percentage of the leaves, or of the frame, that each disease covers. Empty without masks."""
        manifest = self.bundle.manifest
        areas = {name: compute_affected_area(detections, name, manifest.leaf_classes) for name in manifest.diseases}
        return {name: area for name, area in areas.items() if area}
