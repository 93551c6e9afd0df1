import logging

import numpy as np
import pytest

from edge import Detector
from edge.inference.bundle import Bundle
from edge.inference.runtimes import tflite
from edge.inference.runtimes.registry import create_session
from edge.inference.session_pool import DynamicSessionPool
from tests.support.bundles import SINGLE_STAGE_BUNDLE, write_modified_bundle
from tests.support.photos import get_scene


def render_large_frame():
    """Return six scenes, one of which has a diseased leaf."""
    frame = np.tile(get_scene(1).render(0), (2, 3, 1))
    frame[640:, 640:1280] = get_scene(0).render(1)
    return frame


@pytest.mark.parametrize("variant", Bundle().manifest.variants)
def test_dynamic_session_matches_static_scores_in_corner_of_larger_input(variant):
    bundle = Bundle()
    pixels = bundle.self_test.pixels
    runtime = bundle.get_variant(variant).runtime
    files = bundle.read_variant_files(variant)
    session = DynamicSessionPool(runtime, files, bundle.manifest.spec).get_thread_local()
    side = pixels.shape[1] // 8
    # The quadrant that is furthest from the padding.
    expected = create_session(runtime, files, 1).run(pixels)["scores_8"][0, : side // 2, : side // 2].copy()
    for extra_rows, extra_columns in [(0, 224), (96, 32), (0, 0), (0, 224)]:
        padded = np.pad(pixels, [(0, 0), (0, extra_rows), (0, extra_columns), (0, 0)], "reflect")
        scores = session.run(padded)["scores_8"]
        assert scores.shape[1:3] == (side + extra_rows // 8, side + extra_columns // 8)
        assert np.abs(scores[0, : side // 2, : side // 2] - expected).mean() < 0.1 * expected.std()


def test_dynamic_pool_supports_bundle_of_earlier_release():
    assert Detector(SINGLE_STAGE_BUNDLE).dynamic_session_pool.is_supported((96, 224))


def test_dynamic_pool_rejects_classify_task():
    bundle = Bundle()
    spec = bundle.manifest.spec.model_copy(update={"task": "classify"})
    assert not DynamicSessionPool("tflite", bundle.read_variant_files("tflite-int8"), spec).is_supported((96, 224))


def test_detector_falls_back_to_tiles_on_unsupported_operator(monkeypatch, caplog):
    monkeypatch.setattr(tflite, "_DYNAMIC_SHAPE_OPERATORS", tflite._DYNAMIC_SHAPE_OPERATORS - {"ADD"})
    monkeypatch.setattr(logging.getLogger("edge"), "propagate", True)
    detector = Detector(variant="tflite-int8")
    with caplog.at_level(logging.INFO, "edge"):
        assert detector(render_large_frame(), tile=True).labels.count("mosquito_bug") == 1
    assert "larger than a tile: dynamic input shapes do not support these operators: ADD" in caplog.text


def test_dynamic_pool_works_after_bundle_file_is_deleted(tmp_path):
    path = write_modified_bundle(tmp_path / "deleted.teawatch", only_variant="tflite-int8")
    detector = Detector(path, "tflite-int8")
    path.unlink()
    assert detector(render_large_frame(), tile=True).labels.count("mosquito_bug") == 1
    assert detector.dynamic_session_pool.is_supported((96, 224))
