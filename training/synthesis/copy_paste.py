"""Copy-paste augmentation. Diseased and healthy leaves are pasted identically, so only lesions distinguish them."""

import random

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.datasets.labels import Labels, create_box_polygon
from edge.images import ImageArray
from edge.inference.preprocessing import resize_to_fit
from training.data.examples import BackgroundSampler, Example, LabeledImage
from training.synthesis.leaf_bank import UNLABELED_ID, LeafBank, create_balanced_sampler
from training.synthesis.leaf_extraction import LeafCrop, rasterize_polygon
from training.synthesis.lesion_transfer import compute_color_gains

# The number of examples of each type, relative to the number of labeled ones.
_PASTED_SCENE_FRACTION = 0.6
_INPAINTED_PHOTO_FRACTION = 0.3
_IN_PLACE_LESION_FRACTION = 0.1
_PLAIN_BACKGROUND_PROBABILITY = 0.12
_IN_PLACE_NEGATIVE_PROBABILITY = 1 / 3
_POLYGON_MASK_PROBABILITY = 0.5
# Below this scale, a leaf is blurred before it is resized, to prevent aliasing.
_MIN_UNBLURRED_SCALE = 0.7


def build_copy_paste_examples(
    examples: list[Example], background: BackgroundSampler, class_names: list[str]
) -> list[Example]:
    """Return pasted scenes, inpainted photos and background crops with lesions, in proportion to `examples`."""
    leaf_bank = LeafBank(examples, background, class_names)
    if not leaf_bank.leaves:
        return []
    generator = CopyPasteGenerator(leaf_bank, background)
    pasted_count = round(_PASTED_SCENE_FRACTION * len(examples))
    inpainted_count = min(round(_INPAINTED_PHOTO_FRACTION * len(examples)), 2 * len(generator.inpaintable_examples))
    in_place_count = min(
        round(_IN_PLACE_LESION_FRACTION * len(examples)), len(leaf_bank.background_leaves), len(leaf_bank.donors)
    )
    return (
        [Example(generator.generate_pasted_scene)] * pasted_count
        + [Example(generator.generate_inpainted_photo)] * inpainted_count
        + [Example(generator.generate_in_place_lesions)] * in_place_count
    )


class CopyPasteGenerator:
    """Generates random labeled images from the leaves of `leaf_bank` and the frames of `background`."""

    def __init__(self, leaf_bank: LeafBank, background: BackgroundSampler) -> None:
        self.leaf_bank = leaf_bank
        self.background = background
        leaves_by_example = leaf_bank.leaves_by_example
        self.inpaintable_examples = [
            example
            for example, leaves in leaves_by_example.items()
            if leaves and all(map(leaf_bank.can_inpaint, leaves))
        ]
        class_ids = [next(filter(None, leaves_by_example[example])).class_id for example in self.inpaintable_examples]
        self.sample_inpaintable_example = create_balanced_sampler(self.inpaintable_examples, class_ids)

    def generate_inpainted_photo(self) -> LabeledImage:
        """Return a labeled photo in which each leaf is fully or partly inpainted."""
        example = self.sample_inpaintable_example()
        original, labels = example.load()
        image = original.copy()
        class_ids = []
        for leaf in filter(None, self.leaf_bank.leaves_by_example[example]):
            new_leaf = self.leaf_bank.sample_partial_inpainting(leaf) or self.leaf_bank.inpaint_leaf(leaf)
            np.copyto(image[leaf.window], new_leaf.pixels, where=new_leaf.pixels != leaf.pixels)
            class_ids.append(new_leaf.class_id)
        return image, _build_labels(class_ids, labels.polygons)

    def sample_background_leaf(self, zoom_range: tuple[float, float]) -> tuple[ImageArray, NDArray[np.float32]]:
        """Return a square background crop around one of its own leaves, and that leaf's normalized polygon.

        The crop's side, in lengths of the leaf, is drawn from `zoom_range`.
        """
        path, polygon = random.choice(self.leaf_bank.background_leaves)
        frame = self.background.load_frame(path)
        leaf_wh = np.ptp(polygon, axis=0)
        side = min(round(leaf_wh.max() * random.uniform(*zoom_range)), *frame.shape[:2])
        corner_xy = polygon.min(0) - random.random() * (side - leaf_wh)
        left, top = corner_xy.clip(0, np.subtract(frame.shape[1::-1], side)).astype(int)
        image = resize_to_fit(frame[top : top + side, left : left + side], (self.background.imgsz,) * 2)
        return image, ((polygon - (left, top)) / side).clip(0, 1).astype(np.float32)

    def generate_in_place_lesions(self) -> LabeledImage:
        """Return a background crop with lesions on one of its own leaves, or sometimes without them, as a negative.

        The leaf has no seam, and has the illumination of the mounted camera.
        """
        image, normalized_polygon = self.sample_background_leaf(zoom_range=(1.8, 3.5))
        if random.random() < _IN_PLACE_NEGATIVE_PROBABILITY:
            return image, Labels.create_empty()
        image, class_id = self.leaf_bank.add_lesions(image, normalized_polygon * self.background.imgsz)
        box_polygon = create_box_polygon(*normalized_polygon.min(0), *normalized_polygon.max(0))
        return image, _build_labels([class_id], [box_polygon])

    def generate_pasted_scene(self) -> LabeledImage:
        """Return a scene with one, three or four pasted leaves."""
        plain_background = random.random() < _PLAIN_BACKGROUND_PROBABILITY
        grid_size = random.choice((1, 2) if plain_background else (1, 2, 2, 2))
        leaf_count = random.randint(2 * grid_size - 1, grid_size**2)
        return self.generate_grid_scene(grid_size, leaf_count, plain_background)

    def generate_grid_scene(self, grid_size: int, leaf_count: int, plain_background: bool = False) -> LabeledImage:
        """Paste a leaf into each of `leaf_count` cells of a `grid_size` × `grid_size` grid on a background crop.

        `plain_background` uses a flat color instead, like plucked leaves on paper or cloth.
        """
        canvas = self.background.sample_augmented_crop().copy()
        if plain_background:
            color = np.random.uniform(0.85, 1, 3) * random.uniform(90, 255)  # noqa: NPY002 (seeded at every step)
            canvas[:] = cv2.resize(np.random.uniform(0.8, 1, (3, 3, 1)) * color, canvas.shape[:2])  # noqa: NPY002
        cell_side = len(canvas) // grid_size
        class_ids = []
        polygons = []
        for cell_index in random.sample(range(grid_size**2), leaf_count):
            leaf = self.leaf_bank.sample_leaf()
            row, column = divmod(cell_index, grid_size)
            cell = canvas[row * cell_side : (row + 1) * cell_side, column * cell_side : (column + 1) * cell_side]
            canvas_xyxy = _paste_leaf(leaf, cell, plain_background) + cell_side * np.array([column, row] * 2)
            class_ids.append(leaf.class_id)
            polygons.append(create_box_polygon(*canvas_xyxy / len(canvas)))
        return canvas, _build_labels(class_ids, polygons)


def _build_labels(class_ids: list[int], polygons: list[NDArray[np.float32]]) -> Labels:
    """Return the labels of the leaves whose class is not `UNLABELED_ID`."""
    indices = [index for index, class_id in enumerate(class_ids) if class_id != UNLABELED_ID]
    return Labels(np.array(class_ids, np.int64)[indices], [polygons[index] for index in indices])


def _paste_leaf(leaf: LeafCrop, cell: ImageArray, plain_background: bool) -> NDArray[np.float32]:
    """Blend `leaf` into the square `cell` at a random scale, position and angle, and return its xyxy box there."""
    if leaf.polygon is not None and (plain_background or random.random() < _POLYGON_MASK_PROBABILITY):
        polygon = leaf.polygon
        angle = random.uniform(0, 360)
    else:  # paste the whole box, which includes some of the leaf's original background
        polygon = create_box_polygon(*leaf.xyxy)
        angle = 90 * random.randrange(4)
    rotated_polygon = polygon @ cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2].T
    scale = random.uniform(0.45, 0.92) * len(cell) / np.ptp(rotated_polygon, axis=0).max()
    size_wh = scale * np.ptp(rotated_polygon, axis=0)
    corner_xy = np.array([random.uniform(0, len(cell) - side) for side in size_wh])
    warp_matrix = cv2.getRotationMatrix2D((0, 0), angle, scale)
    warp_matrix[:, 2] = corner_xy - scale * rotated_polygon.min(0)

    source = cv2.GaussianBlur(leaf.pixels, (3, 3), 0.35 / scale) if scale < _MIN_UNBLURRED_SCALE else leaf.pixels
    warped = cv2.warpAffine(source, warp_matrix, cell.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    mask = rasterize_polygon(scale * rotated_polygon + warp_matrix[:, 2], cell.shape[:2])
    alpha = cv2.blur(mask.astype(np.float32), (random.choice((1, 1, 3, 5, 9)),) * 2)
    # Shift the leaf's color toward the background's, as if the same camera had captured both.
    leaf_color = np.array(cv2.mean(warped, mask)[:3])
    gains = compute_color_gains(leaf_color, np.array(cv2.mean(cell)[:3]), random.uniform(0, 0.6))
    foreground = warped if plain_background else cv2.transform(warped, np.diag(gains))
    cell[:] = cv2.blendLinear(foreground, cell, alpha, 1 - alpha)
    return np.array([*corner_xy, *(corner_xy + size_wh)], np.float32)
