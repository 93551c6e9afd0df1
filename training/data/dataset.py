"""Ultralytics' mosaic, affine, color and flip augmentation, applied to `Example`s instead of files."""

import random
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from ultralytics.cfg import get_cfg
from ultralytics.data.augment import Compose, Format
from ultralytics.data.dataset import YOLODataset
from ultralytics.utils.instance import Instances

from training.data.examples import Example
from training.data.transforms import apply_camera_effects

# A polygon is rasterized at about this many samples along its longer side, within this range of samples per cell.
_SAMPLES_PER_POLYGON_SIDE = 400
_SUPERSAMPLING_RANGE = (3, 16)
_TRANSPOSE_PROBABILITY = 0.4


def compute_polygon_coverage(polygon: NDArray[np.float32], grid_hw: tuple[int, int]) -> NDArray[np.float32]:
    """Return the fraction of each cell of a `grid_hw` grid that `polygon`, (points, 2) in cells, covers."""
    coverage = np.zeros(grid_hw, np.float32)
    left, top = np.floor(polygon.min(0)).clip(0, grid_hw[::-1]).astype(int)
    right, bottom = np.ceil(polygon.max(0)).clip(0, grid_hw[::-1]).astype(int)
    width = right - left
    height = bottom - top
    if width > 0 and height > 0:
        # A large polygon needs less supersampling for the same relative error in its area.
        supersampling = int(np.clip(_SAMPLES_PER_POLYGON_SIDE // max(width, height), *_SUPERSAMPLING_RANGE))
        mask = np.zeros((height * supersampling, width * supersampling), np.uint8)
        cv2.fillPoly(mask, [((polygon - (left, top)) * supersampling).astype(np.int32)], [255])
        coverage[top:bottom, left:right] = cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA)
    return coverage / np.float32(255)


class _CoverageMaskFormat(Format):
    """Makes area-preserving masks. Ultralytics' own are half a pixel too large, a quarter of a small lesion's area."""

    def _format_segments(
        self, instances: Instances, cls: np.ndarray, w: int, h: int
    ) -> tuple[np.ndarray, Instances, np.ndarray]:
        grid_hw = (h // self.mask_ratio, w // self.mask_ratio)
        masks = [compute_polygon_coverage(polygon / self.mask_ratio, grid_hw) for polygon in instances.segments]
        return np.stack(masks), instances, cls


def _get_geometric_overrides(task: str, strong_augmentation: bool) -> dict[str, float]:
    """Return the overrides of Ultralytics' mosaic and affine hyperparameters."""
    if task != "classify":
        return {}
    if strong_augmentation:  # the labels have estimated foreground boxes, so they tolerate some cropping
        return {"mosaic": 0.3, "scale": 0.35, "translate": 0.2}
    return {"mosaic": 0.0, "scale": 0.25, "translate": 0.05}  # an image-level label may be wrong for a crop


def _apply_camera_effects_to_sample(sample: dict[str, Any]) -> dict[str, Any]:
    return sample | {"img": apply_camera_effects(sample["img"])}


class AugmentedDataset(YOLODataset):
    """An Ultralytics dataset that yields augmented `examples` at the size `input_hw`.

    `strong_augmentation` adds transposition and camera effects.
    """

    format_class = _CoverageMaskFormat

    def __init__(
        self,
        examples: list[Example],
        class_names: list[str],
        task: str,
        input_hw: tuple[int, int],
        strong_augmentation: bool,
    ) -> None:
        self._examples = examples
        self._strong_augmentation = strong_augmentation
        self._input_hw = input_hw
        # With `overlap_mask` off, a leaf's mask includes its lesions.
        overrides = {"flipud": 0.25, "overlap_mask": False, **_get_geometric_overrides(task, strong_augmentation)}
        self._hyperparameters = get_cfg(overrides=overrides)
        super().__init__(
            "",
            imgsz=max(input_hw),
            hyp=self._hyperparameters,
            data={"names": dict(enumerate(class_names))},
            task="segment" if task == "segment" else "detect",
        )
        # Mosaic samples its other three images from this list.
        self.buffer = list(range(len(examples)))

    def disable_mosaic(self) -> None:
        """Turn mosaic augmentation off for the rest of the run."""
        self.close_mosaic(self._hyperparameters)

    def get_img_files(self, img_path: str | list[str]) -> list[str]:
        """Return a placeholder file name for each example."""
        return [f"example-{index}" for index in range(len(self._examples))]

    def get_labels(self) -> list[dict[str, Any]]:
        """Return placeholders, since an example's labels are loaded with its image."""
        return [{"im_file": name} for name in self.im_files]

    def get_image_and_label(self, index: int) -> dict[str, Any]:
        """Load example `index` in the format that Ultralytics' transforms take."""
        image, labels = self._examples[index].load()
        is_square = image.shape[0] == image.shape[1]
        # Combined with the flips, transposition gives every rotation by 90°.
        if self._strong_augmentation and is_square and random.random() < _TRANSPOSE_PROBABILITY:
            image = np.asarray(cv2.transpose(image), np.uint8)
            labels = replace(labels, polygons=[polygon[:, ::-1] for polygon in labels.polygons])
        sample: dict[str, Any] = self.update_labels_info(
            {
                "im_file": self.im_files[index],
                "img": image.copy(),
                "ori_shape": image.shape[:2],
                "resized_shape": image.shape[:2],
                "ratio_pad": (1.0, 1.0),
                "cls": labels.class_ids.astype(np.float32)[:, None],
                "bboxes": labels.xyxy,
                "segments": labels.polygons if self.use_segments else [],
                "normalized": True,
                "bbox_format": "xyxy",
            }
        )
        return sample

    def build_transforms(self, hyp: Any) -> Compose:
        """Build Ultralytics' transforms, adapted to `input_hw`, with camera effects under strong augmentation."""
        transforms = super().build_transforms(hyp)
        # Ultralytics outputs only squares. Center-crop to `input_hw`, and keep the mosaic's seams inside the crop.
        mosaic, *_, affine = transforms.transforms[0].transforms
        mosaic.border = tuple(side // 2 - self.imgsz for side in self._input_hw)
        affine.size = self._input_hw[::-1]
        if self._strong_augmentation:
            transforms.insert(-1, _apply_camera_effects_to_sample)  # the last transform converts to tensors
        return transforms
