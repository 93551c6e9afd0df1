"""One parallel pass over a dataset's images, to find corrupt files and leakage between splits."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from edge.datasets.dataset import Dataset
from edge.datasets.duplicates import compute_fingerprint, find_leaking_groups, group_near_duplicates
from edge.images import ImageArray, estimate_decoded_bytes, read_reduced_photo
from edge.utils.concurrency import map_ordered
from edge.utils.console import report_error
from edge.utils.errors import ImageError
from edge.utils.system import count_usable_cores

Measurement = TypeVar("Measurement")
_DECODE_TARGET_SIDE = 160
_MAX_WORKER_COUNT = 8
_PREFETCH_PER_WORKER = 8

log = logging.getLogger(__name__)


def measure_images(
    image_paths: Sequence[Path], measure: Callable[[Path, ImageArray], Measurement]
) -> Iterator[Measurement | None]:
    """Yield `measure(path, image)` for each path in order, with the image decoded at a reduced size.

    An image that cannot be decoded is reported on stderr and yields None. Memory use is bounded.
    """

    def measure_image(image_path: Path) -> Measurement | ImageError:
        try:
            return measure(image_path, read_reduced_photo(image_path, _DECODE_TARGET_SIDE))
        except ImageError as error:
            return error

    worker_count = min(count_usable_cores(), _MAX_WORKER_COUNT)
    with ThreadPoolExecutor(worker_count) as pool:
        results = map_ordered(
            lambda image_path: pool.submit(measure_image, image_path),
            image_paths,
            _PREFETCH_PER_WORKER * worker_count,
            partial(estimate_decoded_bytes, target_side=_DECODE_TARGET_SIDE),
        )
        for _, result in results:
            if isinstance(result, ImageError):
                report_error(result)
                yield None
            else:
                yield result


def validate_images(dataset: Dataset, split_names: Sequence[str], include_test: bool = False) -> None:
    """Exclude the images of `split_names` that cannot be decoded from `dataset`, and warn if the splits leak.

    With `include_test`, the `test` images are checked too, but a missing split or an invalid label there is no error.
    """
    entries = [(split, sample.image_path) for split in split_names for sample in dataset.get_samples(split)]
    if include_test:
        entries += [("test", sample.image_path) for sample in dataset.get_available_test_samples()]
    results = measure_images([image_path for _, image_path in entries], compute_fingerprint)
    fingerprints = []
    fingerprint_splits = []
    for (split, image_path), fingerprint in zip(entries, results, strict=True):
        if fingerprint:
            fingerprints.append(fingerprint)
            fingerprint_splits.append(split)
        else:
            dataset.exclude_images([image_path])
    if len(split_names) < 2 or not dataset.class_names:
        return
    if leaking_groups := find_leaking_groups(group_near_duplicates(fingerprints), fingerprint_splits):
        log.warning(
            "Warning: the splits leak. %d photos have a duplicate or near-duplicate in another split, so accuracy will "
            "be overestimated. See `edge-data check`, and fix it with `edge-data split`.",
            sum(map(len, leaking_groups)),
        )
