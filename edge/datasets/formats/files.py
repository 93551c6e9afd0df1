"""A dataset's files: reading label files within size limits, and finding the image that a label refers to."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from edge.datasets.labels import Labels, Sample
from edge.datasets.splits import find_split_in_path
from edge.images import is_user_directory, list_photos
from edge.utils.errors import DataError, summarize_error

MAX_LABEL_BYTES = 20_000_000
MAX_JSON_BYTES = 200_000_000
# Label Studio puts eight random hexadecimal digits before the name of each upload.
_UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}(-|__)")
_LABEL_SUFFIXES = (".xml", ".json", ".txt")


def list_visible_files(root: Path) -> list[Path]:
    """Return the sorted files below `root`, except hidden ones and those in system directories."""
    paths = []
    for directory, subdirectory_names, file_names in os.walk(root):
        subdirectory_names[:] = filter(is_user_directory, subdirectory_names)
        paths += [Path(directory, name) for name in file_names if not name.startswith(".")]
    return sorted(paths)


def read_label_bytes(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> bytes:
    """Return the content of `path`. Raise DataError if it is unreadable or larger than `max_bytes`."""
    try:
        if path.stat().st_size > max_bytes:
            raise DataError(f"{path} is over the limit of {max_bytes // 10**6} MB. Check that it holds labels.")
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {summarize_error(error)}. Check the file.") from None


def read_label_text(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> str:
    """Return the content of `path`, decoded as UTF-8 with an optional byte order mark."""
    try:
        return read_label_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it again, as UTF-8.") from None


def read_label_lines(path: Path) -> list[str]:
    """Return the stripped lines of `path`, without the empty ones at its end."""
    return [line.strip() for line in read_label_text(path).rstrip().splitlines()]


def normalize_name(name: str) -> str:
    """Return a key that ignores case, spacing and Unicode composition. macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def list_name_keys(name: str) -> list[str]:
    """Return the normalized file names that a tool may mean by `name`, most likely first.

    Label Studio writes `a b` as `a%20b`, and adds a prefix to uploads.
    """
    decoded_name = normalize_name(unquote(name))
    return list(dict.fromkeys([normalize_name(name), decoded_name, _UPLOAD_PREFIX_PATTERN.sub("", decoded_name)]))


def is_mask_image(path: Path) -> bool:
    """Return whether `path` is in one of Pascal VOC's directories of segmentation masks."""
    return path.parent.name in ("SegmentationClass", "SegmentationObject")


def create_background_sample(image_path: Path) -> Sample:
    """Create the sample of an image that has no label file in the dataset's format.

    The sample has an `error` if a label file in another format is beside the image: LabelImg switches formats with
    one click.
    """
    for label_path in map(image_path.with_suffix, _LABEL_SUFFIXES):
        if label_path.is_file() and label_path.stat().st_size:
            error = f"{label_path} is not in the format of the other labels. Save it in their format."
            return Sample.from_error(image_path, error)
    return Sample(image_path, Labels.create_empty(), has_label_file=False)


class ImageResolver:
    """Resolves the image references in label files: by path, or else by file name or stem anywhere below a root.

    Attributes:
        image_paths: Every image below the root.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self.image_paths = list_photos(root)
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in self.image_paths:
            for key in {*list_name_keys(path.name)[:2], *list_name_keys(path.stem)[:2]}:
                self._paths_by_name[key].append(path)
        directories = {path.parent for path in self.image_paths}
        self._split_by_directory = {
            directory: find_split_in_path(directory.relative_to(root)) for directory in directories
        }
        self._directory_names = {directory.name for directory in directories if directory != root}

    def resolve_reference(self, reference: str, label_path: Path) -> Path:
        """Return the image that `label_path` calls `reference`. Raise DataError if it is missing or ambiguous."""
        reference_path = PureWindowsPath(reference)  # accepts both kinds of slash
        if os.path.isfile(direct_path := label_path.parent / reference_path.as_posix()):
            return Path(os.path.normpath(direct_path))
        # Label Studio refers to a local file as `/data/local-files/?d=PATH`.
        name = PureWindowsPath(unquote(reference)).name if "?d=" in reference else reference_path.name
        candidates = next(filter(None, map(self._paths_by_name.get, list_name_keys(name))), [])
        # Cameras reuse file names, so an image of that name from another day or split is not a match.
        split = find_split_in_path(label_path.relative_to(self._root))
        if reference_path.parent.name in self._directory_names:
            candidates = [path for path in candidates if path.parent.name == reference_path.parent.name]
        elif split and split in self._split_by_directory.values():
            candidates = [path for path in candidates if self._split_by_directory[path.parent] in (split, None)]
        for tie_breaker in (
            lambda path: name in (path.name, path.stem),
            lambda path: path.parent == label_path.parent,
            lambda path: split and self._split_by_directory[path.parent] == split,
            lambda path: path.parent.name == label_path.parent.name,
            lambda path: path.parent.parent == label_path.parent.parent,
            lambda path: not is_mask_image(path),
        ):
            candidates = list(filter(tie_breaker, candidates)) or candidates
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise DataError(f"{reference} could be {candidates[0]} or {candidates[1]}. Give its path.")
        raise DataError(f"there is no photo {reference!r} in {self._root}. Correct its name.")

    def resolve_label_file(self, label_path: Path, declared_name: str | None) -> Path:
        """Return the image of a per-image label file, by the file's stem or else by `declared_name` from its content.

        The stem comes first, because renaming an image and its label file leaves the declared name stale.
        """
        try:
            return self.resolve_reference(label_path.stem, label_path)
        except DataError:
            return self.resolve_reference((declared_name or label_path.stem).strip(), label_path)
