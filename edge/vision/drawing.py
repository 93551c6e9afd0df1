"""Drawing of detections and text on images. Text can be in any script that this machine has a font for."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import groupby
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from edge.images import ImageArray
from edge.utils.text import escape_unprintable
from edge.vision.boxes import get_pixel_bounds

Colour = tuple[int, int, int]
"""Blue, green and red, from 0 to 255."""
_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Red and blue stand out on foliage, and colour-blind readers can distinguish them.
_DISEASE_BGR = (40, 40, 220)
_OTHER_CLASS_BGR = (200, 120, 20)
_TEXT_BGR = (255, 255, 255)
_MASK_ALPHA = 110

# Pillow's default font has only Latin letters. It finds these in the system's font directories. Some have no digits.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",
    *(f"NotoSans{script}-Regular.ttf" for script in ("Bengali", "Devanagari", "Sinhala", "Tamil", "Thai")),
)
# Every font renders this with its missing-glyph symbol.
_NONCHARACTER = "\uffff"
# Both are multiples of the font size.
_LINE_HEIGHT = 1.25
_BASELINE = 0.95


class DetectionsLike(Protocol):
    """The fields of `edge.Detections` that drawing reads. The highest score is first."""

    @property
    def xyxy(self) -> NDArray[np.float32]:
        """The boxes in pixels, (n, 4)."""

    @property
    def scores(self) -> NDArray[np.float32]:
        """The confidences from 0 to 1, (n,)."""

    @property
    def labels(self) -> Sequence[str]:
        """The class names."""

    @property
    def box_masks(self) -> Sequence[NDArray[np.bool_]] | None:
        """One mask for each detection, which covers the pixel bounds of its box. None without segmentation."""


def annotate_image(
    image: ImageArray,
    detections: DetectionsLike,
    diseases: Collection[str],
    display_side: int | None = None,
    show_scores: bool = True,
) -> ImageArray:
    """Return a copy of `image` with `detections` drawn on it. See `draw_detections` for the parameters."""
    return draw_detections(image.copy(), detections, diseases, display_side, show_scores)


def draw_detections(
    image: ImageArray,
    detections: DetectionsLike,
    diseases: Collection[str],
    display_side: int | None = None,
    show_scores: bool = True,
) -> ImageArray:
    """Draw boxes, labels and masks on `image` in place, with the highest score on top, and return `image`.

    Classes in `diseases` are red, and others blue. Lines and text are sized for a view that shows `display_side`
    pixels of the image, by default its longer side.
    """
    line_width = max(2, (display_side or max(image.shape)) // 320)
    for index in reversed(range(len(detections.labels))):
        label = detections.labels[index]
        colour = _DISEASE_BGR if label in diseases else _OTHER_CLASS_BGR
        left, top, right, bottom = get_pixel_bounds(detections.xyxy[index])
        if detections.box_masks is not None:
            _blend_colour(image, left, top, detections.box_masks[index] * np.uint8(_MASK_ALPHA), colour)
        for inset in range(line_width):
            cv2.rectangle(image, (left + inset, top + inset), (right - 1 - inset, bottom - 1 - inset), colour)
        text = f"{label} {detections.scores[index]:.2f}" if show_scores else label
        draw_label(image, text, (left, top), 8 * line_width, colour)
    return image


def draw_label(image: ImageArray, text: str, corner_xy: tuple[int, int], font_size: int, colour: Colour) -> None:
    """Draw white `text` on `colour`, with its bottom left at `corner_xy`, or as near as stays inside `image`."""
    alpha = render_text(f" {text} ", font_size)
    height, width = alpha.shape
    left = max(0, min(corner_xy[0], image.shape[1] - width))
    top = max(0, min(corner_xy[1], image.shape[0]) - height)
    image[top : top + height, left : left + width] = colour
    _blend_colour(image, left, top, alpha, _TEXT_BGR)


def _blend_colour(image: ImageArray, left: int, top: int, alpha: NDArray[np.uint8], colour: Colour) -> None:
    """Blend `colour` into `image` by `alpha`, (height, width) from 0 to 255, clipped at the right and bottom edges."""
    region = image[top : top + alpha.shape[0], left : left + alpha.shape[1]]
    if region.size:
        blended = Image.fromarray(region)
        blended.paste(colour, mask=Image.fromarray(alpha[: region.shape[0], : region.shape[1]]))
        region[:] = np.asarray(blended)


@lru_cache(512)
def render_text(text: str, font_size: int) -> NDArray[np.uint8]:
    """Return the alpha mask of one line of `text`, (height, width) from 0 to 255. `font_size` is in pixels.

    Each character uses the first font that has it. One that no font has is rendered as its code point, since
    missing-glyph symbols would not distinguish two names.
    """
    renderable_text = "".join(
        char if _find_font(char, font_size) else f"<{ord(char):X}>" for char in escape_unprintable(text)
    )
    chars_by_font = groupby(renderable_text, lambda char: _find_font(char, font_size))
    segments = [(font, "".join(chars)) for font, chars in chars_by_font if font]
    width = sum(font.getlength(segment) for font, segment in segments)
    alpha = Image.new("L", (max(1, math.ceil(width)), round(_LINE_HEIGHT * font_size)))
    left = 0.0
    for font, segment in segments:
        ImageDraw.Draw(alpha).text((left, _BASELINE * font_size), segment, fill=255, font=font, anchor="ls")
        left += font.getlength(segment)
    return np.asarray(alpha)


@lru_cache(4096)
def _find_font(char: str, font_size: int) -> _Font | None:
    if char.isascii():
        return _load_default_font(font_size)
    for name in _SYSTEM_FONTS:
        # Complex text layout would put a vowel sign on a dotted circle, and so hide that its glyph is missing.
        basic_font = _load_system_font(name, font_size, ImageFont.Layout.BASIC)
        if basic_font and bytes(basic_font.getmask(char)) != bytes(basic_font.getmask(_NONCHARACTER)):
            return _load_system_font(name, font_size)
    return None


@cache
def _load_default_font(font_size: int) -> _Font:
    return ImageFont.load_default(font_size)


@cache
def _load_system_font(name: str, font_size: int, layout_engine: ImageFont.Layout | None = None) -> _Font | None:
    with suppress(OSError):
        return ImageFont.truetype(name, font_size, layout_engine=layout_engine)
    return None
