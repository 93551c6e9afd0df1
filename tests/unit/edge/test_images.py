import time

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from edge.images import list_photos, read_photo, read_photo_size, read_photo_time, read_reduced_photo
from edge.utils.console import silence_opencv
from edge.utils.errors import ImageError
from tests.support.photos import get_scene, write_dated_photo, write_photo

JPEG_ENCODINGS = {
    "baseline": (),
    "progressive": (cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
    "restart markers": (cv2.IMWRITE_JPEG_RST_INTERVAL, 8),
}
JPEG_CORRUPTIONS = {
    "truncated with end marker": lambda data, middle: data[:middle] + data[-2:],
    "middle removed": lambda data, middle: data[: middle // 2] + data[middle:],
    "end zeroed": lambda data, middle: data[:middle].ljust(len(data), b"\0"),
    "end zeroed with end marker": lambda data, middle: data[:middle].ljust(len(data) - 2, b"\0") + data[-2:],
    "sector zeroed": lambda data, middle: data[:middle] + bytes(4096) + data[middle + 4096 :],
}
JPEG_QUIRKS = {
    "motion photo video": lambda data: data + b"ftypmp42" * 500,
    "webcam padding": lambda data: data[:-2] + bytes(300) + data[-2:],
    "bytes between headers": lambda data: data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
}


def encode_scene(suffix=".jpg", parameters=()):
    return cv2.imencode(suffix, get_scene(0).render(1), parameters)[1].tobytes()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".heic"])
def test_read_photo_applies_exif_orientation(tmp_path, suffix):
    stored_image = Image.new("RGB", (96, 32))
    stored_image.paste((255, 0, 0), (0, 0, 32, 32))
    exif = Image.Exif()
    exif[Base.Orientation] = 6  # Rotate 90° clockwise to display.
    path = tmp_path / f"a{suffix}"
    stored_image.save(path, exif=exif.tobytes())
    image = read_photo(path)
    assert image.shape == (96, 32, 3)
    assert read_photo_size(path) == (32, 96)
    assert image[5, 10].tolist() == pytest.approx([0, 0, 255], abs=5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_photo_orients_jpeg_like_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    path = tmp_path / "a.jpg"
    Image.fromarray(get_scene(0).render(1)[:200]).save(path, exif=exif)
    np.testing.assert_allclose(read_photo(path)[..., ::-1], ImageOps.exif_transpose(Image.open(path)), atol=3)


@pytest.mark.parametrize(
    "mode_and_format",
    ["L JPEG", "CMYK JPEG", "CMYK TIFF", "RGBA PNG", "P PNG", "LA PNG", "RGBA WEBP", "RGB TIFF", "RGB HEIF"],
)
def test_read_photo_returns_bgr_for_any_colour_mode_and_file_name(tmp_path, mode_and_format):
    mode, file_format = mode_and_format.split()
    image = Image.new("RGB", (64, 32), (51, 153, 204)).convert(mode)
    image.save(tmp_path / "茶.JPG", file_format)
    np.testing.assert_allclose(read_photo(tmp_path / "茶.JPG"), np.asarray(image.convert("RGB"))[..., ::-1], atol=4)


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_read_photo_scales_16_bit_values(tmp_path, channel_count):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((8, 8, channel_count), 90 * 257, np.uint16))
    np.testing.assert_array_equal(read_photo(tmp_path / "a.png"), np.full((8, 8, 3), 90))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif"])
@pytest.mark.parametrize("remaining_fraction", [0, 0.001, 0.5, 0.95])
def test_read_photo_rejects_truncated_file_without_decoder_output(tmp_path, capfd, suffix, remaining_fraction):
    silence_opencv()  # As the commands do.
    data = encode_scene(suffix)
    path = tmp_path / f"truncated{suffix}"
    path.write_bytes(data[: int(remaining_fraction * len(data))])
    with pytest.raises(ImageError, match=path.name):
        read_photo(path)
    with pytest.raises(ImageError, match=path.name):
        read_reduced_photo(path, 40)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("side", [13_000, 20_000])
def test_read_photo_rejects_oversized_image_from_header(tmp_path, side):
    Image.new("1", (side, side)).save(tmp_path / "huge.png")
    with pytest.raises(ImageError, match="limit of 150 megapixels"):
        read_photo(tmp_path / "huge.png")


@pytest.mark.parametrize("encoding", JPEG_ENCODINGS)
@pytest.mark.parametrize("corruption", JPEG_CORRUPTIONS)
def test_read_reduced_photo_rejects_corrupt_jpeg(tmp_path, encoding, corruption):
    data = encode_scene(parameters=JPEG_ENCODINGS[encoding])
    path = tmp_path / "a.jpg"
    path.write_bytes(JPEG_CORRUPTIONS[corruption](data, len(data) // 2))
    for target_side in (None, 40):
        with pytest.raises(ImageError, match="cut short or damaged"):
            read_reduced_photo(path, target_side)


@pytest.mark.usefixtures("capfd")
@pytest.mark.parametrize("quirk", JPEG_QUIRKS)
def test_read_photo_accepts_jpeg_quirk_and_still_detects_corruption(tmp_path, quirk):
    data = encode_scene()
    path = tmp_path / "a.jpg"
    path.write_bytes(JPEG_QUIRKS[quirk](data))
    np.testing.assert_array_equal(read_photo(path), cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))
    path.write_bytes(JPEG_QUIRKS[quirk](JPEG_CORRUPTIONS["truncated with end marker"](data, len(data) // 2)))
    with pytest.raises(ImageError, match="damaged"):
        read_photo(path)


def test_list_photos_sorts_and_skips_hidden_and_system_entries(tmp_path):
    for name in ("b.JPG", "a.png", "day 2/c.jpg", "._a.png", ".trash/d.jpg", "@eaDir/a.png/thumb.jpg"):
        write_photo(tmp_path / name, np.zeros((4, 4, 3), np.uint8))
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [str(path.relative_to(tmp_path)) for path in list_photos(tmp_path)] == ["a.png", "b.JPG", "day 2/c.jpg"]


@pytest.fixture
def set_kenya_time_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAT-3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("set_kenya_time_zone")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".heic"])
@pytest.mark.parametrize(
    ("exif_time", "offset", "expected"),
    [
        ("2025:06:01 08:00:00", "+05:30", "2025-06-01T08:00:00+05:30"),
        ("2025:06:01 08:00:00", None, "2025-06-01T08:00:00+03:00"),
        ("2025-06-01 08:00:00", "   :  ", "2025-06-01T08:00:00+03:00"),
        ("0000:00:00 00:00:00", None, None),
        ("1980:01:01 00:03:00", None, None),
        ("2999:01:01 00:00:00", "+00:00", None),
    ],
)
def test_read_photo_time_keeps_offset_and_ignores_unset_clock(tmp_path, suffix, exif_time, offset, expected):
    path = write_dated_photo(tmp_path / f"a{suffix}", np.zeros((8, 8, 3), np.uint8), exif_time, offset)
    capture_time = read_photo_time(path)
    assert (capture_time and capture_time.isoformat()) == expected
