"""Detection of duplicate and near-duplicate images: resized, recompressed, recoloured, mirrored, rotated or retaken."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.datasets.labels import Sample
from edge.images import ImageArray

# Thresholds on the correlation of two high-pass filtered thumbnails.
# Different leaves on white paper reach about 0.7, and a second photo of one bush often only 0.5.
_NEAR_DUPLICATE_CORRELATION = 0.78
_SAME_SCENE_CORRELATION = 0.7
_CONSECUTIVE_PHOTO_CORRELATION = 0.45
_THUMBNAIL_SIDE = 32
_NEIGHBOUR_COUNT = 12
_HIGH_PASS_SIGMA = 1.5  # in pixels of the thumbnail
_EDGE_SATURATION = 0.1  # as a fraction of the thumbnail's standard deviation
_LOW_FREQUENCY_INDICES = np.triu_indices(8)
_KD_TREE_PARAMETERS = {"algorithm": 1, "trees": 4}
# Roboflow names each augmented copy `ORIGINAL_jpg.rf.HASH`, however far it has been warped.
_ROBOFLOW_COPY_PATTERN = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{20,}")


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The compact description of an image by which duplicates are found."""

    digest: bytes
    """A hash of the decoded pixels."""
    original_name: str | None
    """The name of the image that Roboflow augmented to make this one."""
    thumbnail: NDArray[np.uint8]
    """Greyscale, (32, 32)."""


@dataclass(frozen=True)
class DeduplicationResult:
    """One sample for each distinct image."""

    samples: list[Sample]
    fingerprints: list[Fingerprint]
    """One for each sample."""
    conflicts: list[tuple[Path, Path]]
    """Pairs of a kept image and a removed duplicate whose labels differ."""


def compute_fingerprint(image_path: Path, image: ImageArray) -> Fingerprint:
    """Return the fingerprint of `image`, the decoded content of `image_path`."""
    grey_image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    thumbnail = cv2.resize(grey_image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    match = _ROBOFLOW_COPY_PATTERN.fullmatch(image_path.stem)
    return Fingerprint(hashlib.sha256(image.data).digest()[:16], match and match[1], np.asarray(thumbnail, np.uint8))


def deduplicate_samples(entries: Iterable[tuple[Sample, Fingerprint]]) -> DeduplicationResult:
    """Keep one of each set of samples with equal pixels: the first of those with the most objects."""
    entries_by_digest = defaultdict(list)
    for sample, fingerprint in entries:
        entries_by_digest[fingerprint.digest].append((sample, fingerprint))
    result = DeduplicationResult([], [], [])
    for duplicates in entries_by_digest.values():
        kept_sample, fingerprint = max(duplicates, key=lambda entry: len(entry[0].labels.polygons))
        result.samples.append(kept_sample)
        result.fingerprints.append(fingerprint)
        result.conflicts.extend(
            (kept_sample.image_path, sample.image_path)
            for sample, _ in duplicates
            if sample is not kept_sample and not sample.labels.is_equivalent(kept_sample.labels)
        )
    return result


def group_near_duplicates(fingerprints: Sequence[Fingerprint], by_scene: bool = False) -> list[list[int]]:
    """Partition the indices of `fingerprints` into the connected components of the near-duplicate relation.

    With `by_scene`, `fingerprints` must be in capture order, and different photos of one scene are grouped too.
    """
    parents = list(range(len(fingerprints)))  # a union-find forest

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_index_by_key: dict[object, int] = {}
    for index, fingerprint in enumerate(fingerprints):
        for key in filter(None, (fingerprint.digest, fingerprint.original_name)):
            parents[find_root(index)] = find_root(first_index_by_key.setdefault(key, index))
    distinct_indices = [
        index for index, fingerprint in enumerate(fingerprints) if first_index_by_key[fingerprint.digest] == index
    ]
    thumbnails = [fingerprints[index].thumbnail for index in distinct_indices]
    for index_a, index_b in _find_similar_pairs(thumbnails, by_scene):
        parents[find_root(distinct_indices[index_a])] = find_root(distinct_indices[index_b])
    groups = defaultdict(list)
    for index in range(len(fingerprints)):
        groups[find_root(index)].append(index)
    return list(groups.values())


def find_leaking_groups(groups: list[list[int]], splits: Sequence[str]) -> list[list[int]]:
    """Return the groups that span several splits. `splits[index]` is the split of the image at `index`."""
    return [group for group in groups if len({splits[index] for index in group}) > 1]


def _find_similar_pairs(thumbnails: list[NDArray[np.uint8]], by_scene: bool) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices. Only approximate nearest neighbours are compared, so the cost is nearly linear."""
    if len(thumbnails) < 2:
        return
    search_keys = np.stack([_compute_search_key(thumbnail) for thumbnail in thumbnails])
    textures = np.stack([_extract_texture(thumbnail) for thumbnail in thumbnails])
    cv2.setRNGSeed(0)
    search_index = cv2.flann.Index(search_keys, _KD_TREE_PARAMETERS)  # type: ignore[arg-type]
    neighbour_count = min(_NEIGHBOUR_COUNT, len(search_keys))
    neighbours_by_image, _ = search_index.knnSearch(search_keys, neighbour_count, params={"checks": 128})
    min_correlation = _SAME_SCENE_CORRELATION if by_scene else _NEAR_DUPLICATE_CORRELATION
    for index, neighbours in enumerate(neighbours_by_image):
        texture = textures[index]
        orientations = np.stack([np.rot90(flipped, turns) for flipped in (texture, texture.T) for turns in range(4)])
        correlations = (textures[neighbours].reshape(len(neighbours), -1) @ orientations.reshape(8, -1).T).max(1)
        yield from ((index, int(neighbour)) for neighbour in neighbours[correlations >= min_correlation])
        if by_scene and index > 0 and np.vdot(textures[index - 1], texture) >= _CONSECUTIVE_PHOTO_CORRELATION:
            yield index, index - 1


def _compute_search_key(thumbnail: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the low-frequency DCT magnitudes, made invariant to mirroring and to rotation by 90 degrees."""
    magnitudes = np.abs(cv2.dct(thumbnail.astype(np.float32)))
    key = np.sqrt((magnitudes + magnitudes.T)[_LOW_FREQUENCY_INDICES][1:])
    return np.asarray(key / (np.linalg.norm(key) + 1e-6), np.float32)


def _extract_texture(thumbnail: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the high-pass filtered thumbnail at unit norm, with strong edges saturated.

    Any two leaves on white paper share their low frequencies and their strong edges.
    """
    grey_image = thumbnail.astype(np.float32)
    high_pass = grey_image - cv2.GaussianBlur(grey_image, (0, 0), _HIGH_PASS_SIGMA)
    texture = np.tanh(high_pass / (_EDGE_SATURATION * grey_image.std() + 1e-3))
    return np.asarray(texture / (np.linalg.norm(texture) + 1e-6), np.float32)
