import io

import numpy as np
import pytest

from edge import Detector
from edge.inference.bundle import STARTER_PATH
from edge.utils.errors import BundleError
from tests.support.bundles import TWO_STAGE_BUNDLE, write_modified_bundle


def build_pickled_self_test():
    buffer = io.BytesIO()
    np.savez(buffer, pixels=np.array([object()]))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("modification", "expected"),
    [
        ({"modify_manifest": lambda manifest: manifest.update(format_version=99)}, "newer teawatch"),
        ({"modify_manifest": lambda manifest: manifest.pop("classes")}, "manifest, classes: Field required"),
        ({"modify_manifest": lambda manifest: manifest.update(surplus=1)}, "manifest, surplus: Extra inputs"),
        ({"members": {"manifest.json": None}}, "it has no manifest.json"),
        ({"members": {"manifest.json": "[]"}}, "its manifest cannot be read"),
        ({"members": {"manifest.json": " " * 10_000_001}}, "over the limit"),
        ({"members": {"tflite-fp32/model.tflite": b"corrupt"}}, "fails its checksum"),
        ({"members": {"examiner/knowledge.npz": b"corrupt"}}, "examiner fails its checksum"),
        ({"members": {"self-test.npz": build_pickled_self_test()}}, "its self-test cannot be read"),
    ],
)
def test_corrupt_bundle_raises_bundle_error(tmp_path, modification, expected):
    path = write_modified_bundle(tmp_path / "a.teawatch", source=TWO_STAGE_BUNDLE, **modification)
    with pytest.raises(BundleError, match=expected):
        Detector(path, "tflite-fp32")


def test_truncated_bundle_raises_bundle_error(tmp_path):
    (tmp_path / "a.teawatch").write_bytes(STARTER_PATH.read_bytes()[:1_000_000])
    with pytest.raises(BundleError, match="Copy it again"):
        Detector(tmp_path / "a.teawatch")
