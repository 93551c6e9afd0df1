"""Letterboxes a frame into the network's input, and maps boxes back to the frame."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray

# Ultralytics models are trained with this grey padding, and with linear interpolation.
PAD_VALUE = 114


@dataclass(frozen=True)
class LetterboxTransform:
    """The scale and position of a frame in the network's input."""

    frame_wh: tuple[int, int]
    resized_wh: tuple[int, int]
    """The frame's size in the input, without padding."""
    offset_xy: tuple[int, int]
    """The padding to its left and above it."""

    @property
    def scale_xy(self) -> tuple[float, float]:
        """Input pixels per frame pixel."""
        return self.resized_wh[0] / self.frame_wh[0], self.resized_wh[1] / self.frame_wh[1]

    def to_frame(self, xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
        """Convert boxes of shape (n, 4) from input pixels to frame pixels, clipped to the frame."""
        frame_xyxy = (xyxy - self.offset_xy * 2) / (self.scale_xy * 2)
        return np.asarray(frame_xyxy.clip(0, self.frame_wh * 2), np.float32)


def resize_to_fit(frame: ImageArray, size_hw: tuple[int, int]) -> ImageArray:
    """Scale `frame` up or down to fit `size_hw`, keeping its aspect ratio. At scale 1 it is not copied."""
    height, width = frame.shape[:2]
    scale = min(size_hw[0] / height, size_hw[1] / width)
    resized_wh = (max(1, round(width * scale)), max(1, round(height * scale)))
    if resized_wh == (width, height):
        return frame
    return np.asarray(cv2.resize(frame, resized_wh, interpolation=cv2.INTER_LINEAR), np.uint8)


def letterbox(frame: ImageArray, input_hw: tuple[int, int]) -> tuple[ImageArray, LetterboxTransform]:
    """Resize and centre `frame` on grey. Return the uint8 BGR input, (1, height, width, 3), and the transform."""
    image = resize_to_fit(frame, input_hw)
    height, width = image.shape[:2]
    padding_y = input_hw[0] - height
    padding_x = input_hw[1] - width
    top = padding_y // 2
    left = padding_x // 2
    transform = LetterboxTransform((frame.shape[1], frame.shape[0]), (width, height), (left, top))
    if padding_y or padding_x:
        borders = (top, padding_y - top, left, padding_x - left)
        image = np.asarray(cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3), np.uint8)
    return np.ascontiguousarray(image)[None], transform
