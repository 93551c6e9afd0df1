"""Benchmark frames that are composed from real photos: labelled mosaics, and 12 MP canopy stills."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edge.datasets.dataset import Dataset
from edge.datasets.labels import Labels, Sample
from edge.datasets.writers import YoloWriter
from edge.images import ImageArray, list_photos, read_photo
from edge.inference.preprocessing import PAD_VALUE
from edge.utils.files import create_directory_atomically
from tests.support.photos import write_photo

STILL_WH = (4000, 3000)
_CANOPY_CROP_SIDE = 1000
_WRITTEN_STILL_COUNT = 4

_Cell = tuple[Sample, tuple[int, int]]
"""A sample, and the (left, top) of its photo in a mosaic, in pixels."""


@dataclass(frozen=True)
class Mosaic:
    """A frame of several photos, with their labels normalized to the whole frame."""

    image: ImageArray
    labels: Labels


def build_grid_mosaic(samples: Sequence[Sample], column_count: int, cell_side: int) -> Mosaic:
    """Arrange the photos in full rows of `column_count` square cells, each `cell_side` pixels across."""
    cells = [
        (sample, (index % column_count * cell_side, index // column_count * cell_side))
        for index, sample in enumerate(samples)
    ]
    return _compose_mosaic(cells, cell_side, (column_count * cell_side, len(samples) // column_count * cell_side))


def generate_shifted_mosaics(samples: Sequence[Sample], cell_side: int, seed: int = 0) -> Iterator[Mosaic]:
    """Yield 12 MP mosaics that hold every photo once, uncropped, in square cells of `cell_side` pixels.

    Each row starts at a random offset, so that tile borders cross the leaves at any position.
    """
    rng = random.Random(seed)
    width, height = STILL_WH
    column_count, row_count = ((length - cell_side // 2) // cell_side for length in STILL_WH)
    remaining = rng.sample(list(samples), len(samples))
    while remaining:
        cells: list[_Cell] = []
        first_top = rng.randint(0, height - row_count * cell_side)
        for top in range(first_top, first_top + row_count * cell_side, cell_side):
            first_left = rng.randint(0, width - column_count * cell_side)
            row = remaining[:column_count]
            remaining = remaining[column_count:]
            cells += [(sample, (first_left + column * cell_side, top)) for column, sample in enumerate(row)]
        yield _compose_mosaic(cells, cell_side, STILL_WH)


def prepare_mosaic_dataset(source: Dataset, output_directory: Path) -> Dataset:
    """Return a dataset of 2×2 mosaics of `source`, and write it first unless `output_directory` exists.

    Its 640-pixel frames show leaves at the scale that a model trained at 320 pixels expects.
    """
    if not output_directory.exists():
        with create_directory_atomically(output_directory) as temporary_directory:
            writer = YoloWriter(temporary_directory, source.class_names)
            # `train` only supplies calibration images, so a fifth of it is enough.
            for split, step in (("train", 5), ("val", 1), ("test", 1)):
                for index, group in enumerate(_group_interleaved(source.get_samples(split), 4)[::step]):
                    mosaic = build_grid_mosaic(group, column_count=2, cell_side=320)
                    writer.add_sample(split, f"{split}{index}", mosaic.image, mosaic.labels.to_shapes())
            writer.write_config(is_model_labelled=False)
    return Dataset(output_directory)


def generate_canopy_stills(canopy_directory: Path, still_count: int) -> Iterator[ImageArray]:
    """Yield 12 MP stills, each of twelve crops of different canopy frames at their original scale."""
    column_count, row_count = (length // _CANOPY_CROP_SIDE for length in STILL_WH)
    crops = [read_photo(photo)[:_CANOPY_CROP_SIDE, :_CANOPY_CROP_SIDE] for photo in list_photos(canopy_directory)]
    for seed in range(still_count):
        selected = random.Random(seed).sample(crops, column_count * row_count)
        yield np.vstack([np.hstack(selected[row::row_count]) for row in range(row_count)])


def write_canopy_stills(canopy_directory: Path, output_directory: Path) -> list[Path]:
    """Write four stills from `generate_canopy_stills` as JPEG files, and return their paths."""
    stills = generate_canopy_stills(canopy_directory, _WRITTEN_STILL_COUNT)
    return [write_photo(output_directory / f"still{index}.jpg", still) for index, still in enumerate(stills)]


def _compose_mosaic(cells: Sequence[_Cell], cell_side: int, frame_wh: tuple[int, int]) -> Mosaic:
    image = np.full((*frame_wh[::-1], 3), PAD_VALUE, np.uint8)
    polygons = []
    for sample, (left, top) in cells:
        photo = cv2.resize(read_photo(sample.image_path), (cell_side, cell_side), interpolation=cv2.INTER_AREA)
        image[top : top + cell_side, left : left + cell_side] = photo
        polygons += [(polygon * cell_side + (left, top)) / frame_wh for polygon in sample.labels.polygons]
    class_ids = np.concatenate([sample.labels.class_ids for sample, _ in cells])
    return Mosaic(image, Labels(class_ids, polygons))


def _group_interleaved(samples: Sequence[Sample], group_size: int) -> list[Sequence[Sample]]:
    """Return groups of `group_size` samples, each evenly spaced over `samples`."""
    group_count = len(samples) // group_size
    return [samples[start::group_count][:group_size] for start in range(group_count)]
