"""Sample bundles, and modified copies of them."""

import json
import zipfile

from edge.inference.bundle import CLASSIFIER_DIRECTORY, STARTER_PATH
from tests.support.commands import REPOSITORY

SAMPLES_DIRECTORY = REPOSITORY / "tests/compatibility/samples"
SINGLE_STAGE_BUNDLE = SAMPLES_DIRECTORY / "bundle-2.teawatch"
TWO_STAGE_BUNDLE = SAMPLES_DIRECTORY / "bundle-3.teawatch"
"""A tiny detector and crop classifier, with the starter's classes and the one variant `tflite-fp32`."""


def write_modified_bundle(path, modify_manifest=None, members=None, only_variant=None, source=STARTER_PATH):
    """Copy the bundle `source` to `path`, and return `path`.

    `modify_manifest` edits the stored JSON in place. `members` maps a member's name to its new content, or to None to
    drop it. `only_variant` drops all other variants.
    """
    with zipfile.ZipFile(source) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(contents["manifest.json"])
    if only_variant:
        manifest["variants"] = {only_variant: manifest["variants"][only_variant]}
        directories = (only_variant, CLASSIFIER_DIRECTORY)
        contents = {name: data for name, data in contents.items() if "/" not in name or name.startswith(directories)}
    if modify_manifest:
        modify_manifest(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (contents | {"manifest.json": json.dumps(manifest)} | (members or {})).items():
            if data is not None:
                archive.writestr(name, data)
    return path
