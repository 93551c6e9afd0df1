"""Reads and writes `.teawatch` bundles: zips of a manifest, variants, a self-test and an optional crop classifier."""

import hashlib
import json
import zipfile
import zlib
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from edge.inference.manifest import FORMAT_VERSION, Manifest, Variant
from edge.inference.runtimes.base import ModelFiles
from edge.inference.runtimes.registry import GPU_VARIANTS, RUNTIMES
from edge.inference.self_test import SelfTest
from edge.utils.errors import BundleError, summarize_error, summarize_validation_error, validate_format_version
from edge.utils.files import write_atomically

STARTER_PATH = Path(__file__).parents[1] / "starter.teawatch"
MAX_MEMBER_BYTES = 1_000_000_000

# The names of the zip's members are part of the file format.
CLASSIFIER_DIRECTORY = "examiner"
CLASSIFIER_WEIGHTS_FILE = "knowledge.npz"
CROP_NETWORK_PREFIX = "classifier/"
SELF_TEST_FILE = "self-test.npz"
_MANIFEST_FILE = "manifest.json"

_MAX_MANIFEST_BYTES = 10_000_000
# Later versions change only the crop classifier, so a bundle without one can go to a device that is not yet upgraded.
_SINGLE_STAGE_FORMAT_VERSION = 2


class Bundle:
    """A `.teawatch` file; by default the starter model. Only the manifest is read until a member is requested."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = STARTER_PATH if path is None else Path(path).absolute()
        manifest_bytes = self._read_member(_MANIFEST_FILE, _MAX_MANIFEST_BYTES)
        try:
            stored = json.loads(manifest_bytes)
            validate_format_version(self.path, stored["format_version"], FORMAT_VERSION, BundleError)
            self.manifest = Manifest.from_stored(stored)
        except ValidationError as error:
            raise self._create_corruption_error(f"manifest, {summarize_validation_error(error)}") from None
        except (ValueError, KeyError, TypeError):
            raise self._create_corruption_error("its manifest cannot be read") from None
        # The manifest holds every model file's checksum, so its digest identifies the whole bundle.
        self.digest = compute_checksum(manifest_bytes)

    @property
    def model_id(self) -> str:
        """The name and the start of the digest, such as `starter@1a2b3c4d`."""
        return f"{self.manifest.name}@{self.digest[:8]}"

    @cached_property
    def self_test(self) -> SelfTest:
        """The self-test that all variants share."""
        try:
            return SelfTest.from_bytes(self._read_member(SELF_TEST_FILE))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise self._create_corruption_error("its self-test cannot be read") from None

    def list_variants(self) -> list[str]:
        """Return the stored variants, then the GPU variants whose runtime is installed and whose source is stored."""
        gpu_variants = [
            name
            for name, runtime in GPU_VARIANTS.items()
            if self._find_source_variant(name) and RUNTIMES[runtime].get_installed_version()
        ]
        return [*self.manifest.variants, *gpu_variants]

    def get_variant(self, name: str) -> Variant:
        """Return a variant's manifest entry. A GPU variant gets that of its source, with its own runtime."""
        if source := self._find_source_variant(name):
            return self.manifest.variants[source].model_copy(update={"runtime": GPU_VARIANTS[name]})
        if name not in self.manifest.variants:
            rejected = self.manifest.rejected_variants
            reason = f" (export left it out: {rejected[name]})" if name in rejected else ""
            raise BundleError(
                f"{self.path} has no variant {name!r}{reason}. Use one of: {', '.join(self.list_variants())}."
            )
        return self.manifest.variants[name]

    def read_variant_files(self, variant: str) -> ModelFiles:
        """Return the model files of a variant's detector, after verifying their checksums."""
        checksums = self.get_variant(variant).files
        return self._read_verified_files(
            self._find_source_variant(variant) or variant,
            {name: checksum for name, checksum in checksums.items() if not name.startswith(CROP_NETWORK_PREFIX)},
        )

    def read_crop_network_files(self, variant: str) -> ModelFiles:
        """Return the model files of a variant's own crop network, or no files if it has none."""
        checksums = self.get_variant(variant).files
        files = self._read_verified_files(
            self._find_source_variant(variant) or variant,
            {name: checksum for name, checksum in checksums.items() if name.startswith(CROP_NETWORK_PREFIX)},
        )
        return {name.removeprefix(CROP_NETWORK_PREFIX): data for name, data in files.items()}

    def read_classifier_files(self) -> ModelFiles:
        """Return the crop classifier's files that all variants share, or no files if the bundle has no classifier."""
        info = self.manifest.crop_classifier
        return self._read_verified_files(CLASSIFIER_DIRECTORY, info.files if info else {})

    def validate_copy_path(self, output_path: Path) -> None:
        """Raise `BundleError` unless `output_path` is a valid bundle path other than this bundle's own."""
        validate_bundle_path(output_path)
        if output_path.resolve() == self.path.resolve():
            raise BundleError(
                f"--out is the model itself, which would be lost. Choose a name other than {output_path}."
            )

    def copy_to(self, output_path: Path, manifest: Manifest, classifier_files: ModelFiles | None = None) -> None:
        """Write the same variants with another manifest, which is renamed after `output_path`."""
        files = {name: self._read_verified_files(name, entry.files) for name, entry in self.manifest.variants.items()}
        files[CLASSIFIER_DIRECTORY] = classifier_files or self.read_classifier_files()
        write_bundle(output_path, manifest.model_copy(update={"name": output_path.stem}), files, self.self_test)

    def _find_source_variant(self, name: str) -> str | None:
        """Return the stored variant whose files the GPU variant `name` runs, if there is one."""
        source = RUNTIMES[GPU_VARIANTS[name]].source_variant if name in GPU_VARIANTS else None
        return source if source in self.manifest.variants else None

    def _read_verified_files(self, directory: str, checksums: dict[str, str]) -> ModelFiles:
        files = {name: self._read_member(f"{directory}/{name}") for name in checksums}
        if compute_checksums(files) != checksums:
            raise self._create_corruption_error(f"{directory} fails its checksum")
        return files

    def _read_member(self, member: str, max_bytes: int = MAX_MEMBER_BYTES) -> bytes:
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.getinfo(member).file_size > max_bytes:
                    raise self._create_corruption_error(f"{member} is over the limit of {max_bytes // 10**6} MB")
                return archive.read(member)
        except OSError as error:
            raise BundleError(
                f"Cannot read the bundle {self.path}: {summarize_error(error)}. "
                "Give a .teawatch file made by edge-export."
            ) from None
        except KeyError:
            raise self._create_corruption_error(f"it has no {member}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
            raise self._create_corruption_error(summarize_error(error)) from None

    def _create_corruption_error(self, cause: str) -> BundleError:
        return BundleError(
            f"{self.path} is damaged or is not a bundle ({cause}). Copy it again, or make one with edge-export."
        )


def compute_checksum(data: bytes) -> str:
    """Return the SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def compute_checksums(files: ModelFiles) -> dict[str, str]:
    """Return file name → SHA-256, as the manifest stores it."""
    return {name: compute_checksum(data) for name, data in files.items()}


def validate_bundle_path(output_path: Path) -> None:
    """Require the `.teawatch` suffix, which also keeps a typo from overwriting a checkpoint or a data.yaml."""
    if output_path.suffix != STARTER_PATH.suffix or output_path.is_dir():
        raise BundleError(f"--out is {output_path}. Give a file name that ends in {STARTER_PATH.suffix}.")


def write_bundle(path: Path, manifest: Manifest, files: dict[str, ModelFiles], self_test: SelfTest) -> None:
    """Write a bundle atomically. The keys of `files` are variant names, or `CLASSIFIER_DIRECTORY`."""
    version = FORMAT_VERSION if manifest.crop_classifier else _SINGLE_STAGE_FORMAT_VERSION
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(_MANIFEST_FILE, manifest.model_copy(update={"format_version": version}).to_json())
        archive.writestr(SELF_TEST_FILE, self_test.to_bytes())
        for directory, directory_files in files.items():
            for name, data in directory_files.items():
                archive.writestr(f"{directory}/{name}", data)
