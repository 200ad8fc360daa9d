"""Tests for reading unusual, corrupt and large photos, without changing global Pillow state."""

import io
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from livefaces import LivefacesError, read_photo
from livefaces.concurrency import WeightedSemaphore
from livefaces.media import image_decoding, images
from livefaces.media.images import is_photo, open_photo

TEST_IMAGE = cv2.resize(np.random.default_rng(0).integers(60, 200, (6, 8, 3), np.uint8), (128, 96))


def encode_test_image(image_format, mode="RGB", **options):
    output_buffer = io.BytesIO()
    image = Image.fromarray(TEST_IMAGE[..., ::-1]).convert(mode)
    if image_format == "HEIF":
        pillow_heif.from_pillow(image).save(output_buffer)
    else:
        image.save(output_buffer, image_format, **options)
    return output_buffer.getvalue()


def read_photo_bytes(data):
    return read_photo(io.BytesIO(data))


def images_are_close(image, expected_image):
    return image.shape == expected_image.shape and cv2.absdiff(image, expected_image).mean() < 4


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_despite_malformed_tags(orientation):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "72"})
    valid_jpeg = encode_test_image("JPEG", exif=exif)
    # Relabel the EXIF Make tag (a string) as XResolution, whose value must be a number.
    malformed_jpeg = valid_jpeg.replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert malformed_jpeg != valid_jpeg
    expected_rgb_image = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(valid_jpeg))))
    assert images_are_close(read_photo_bytes(malformed_jpeg), expected_rgb_image[..., ::-1].copy())


def test_lab_tiff_is_converted_to_bgr():
    assert images_are_close(read_photo_bytes(encode_test_image("TIFF", "LAB")), TEST_IMAGE)


@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_without_end_marker_is_read_but_truncated_data_is_rejected(progressive):
    complete_jpeg = encode_test_image("JPEG", progressive=progressive)
    assert np.array_equal(read_photo_bytes(complete_jpeg[:-2]), read_photo_bytes(complete_jpeg))
    with pytest.raises(LivefacesError, match="cut short"):
        read_photo_bytes(complete_jpeg[:-40])


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "GIF"]), st.integers(0, 300), st.binary(min_size=1, max_size=4))
def test_corrupt_photo_is_read_or_raises_livefaces_error(image_format, offset, corrupt_bytes):
    photo_bytes = bytearray(encode_test_image(image_format))
    photo_bytes[offset : offset + len(corrupt_bytes)] = corrupt_bytes
    try:
        assert read_photo_bytes(photo_bytes).ndim == 3
    except LivefacesError as error:
        assert "picture" in str(error) or "limit" in str(error)


@pytest.mark.parametrize("source", ["missing.jpg", ".", None, 3.5, "a\0b"])
def test_invalid_path_is_rejected(source):
    with pytest.raises(LivefacesError):
        read_photo(source)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "BMP", "HEIF"])
def test_large_photo_is_read_despite_pillow_pixel_limit(image_format, monkeypatch):
    photo_bytes = encode_test_image(image_format)
    monkeypatch.setattr(images, "LARGE_IMAGE_MEGAPIXELS", 0.001)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert is_photo(io.BytesIO(photo_bytes)) and images_are_close(read_photo_bytes(photo_bytes), TEST_IMAGE)
    with (
        open_photo(io.BytesIO(photo_bytes)) as grey_image,
        open_photo(io.BytesIO(photo_bytes), colour=True) as colour_image,
    ):
        assert (grey_image.shape, colour_image.shape) == ((96, 128), (48, 64, 3))


def test_progressive_jpeg_above_memory_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(images, "LARGE_IMAGE_MEGAPIXELS", 0.001)
    monkeypatch.setattr(image_decoding, "MAX_PROGRESSIVE_JPEG_COEFFICIENTS", 2 * 128 * 96)
    for jpeg_options in {"subsampling": "4:4:4"}, {"subsampling": "4:2:0", "progressive": True}:
        assert images_are_close(read_photo_bytes(encode_test_image("JPEG", **jpeg_options)), TEST_IMAGE)
    with pytest.raises(LivefacesError, match="limit for a progressive JPEG"):
        read_photo_bytes(encode_test_image("JPEG", subsampling="4:4:4", progressive=True))


def test_global_pillow_settings_and_warning_filters_are_unchanged(tmp_path):
    (tmp_path / "a.heic").write_bytes(encode_test_image("HEIF"))
    python_script = """
import warnings, cv2
from PIL import Image, ImageFile
Image.init()
get_state = lambda: (
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, sorted(Image.OPEN), list(warnings.filters)
)
initial_state = get_state()
import livefaces
assert livefaces.read_photo("a.heic").shape == (96, 128, 3) and get_state() == initial_state
"""
    subprocess.run([sys.executable, "-c", python_script], check=True, timeout=60)


def test_concurrent_reads_respect_pixel_limit(monkeypatch):
    monkeypatch.setattr(images, "_pixel_semaphore", WeightedSemaphore(2 * 128 * 96))
    photo_bytes = encode_test_image("PNG")
    active_task_indices = set()
    barrier = threading.Barrier(2, timeout=20)

    def hold_photo_open(task_index):
        with open_photo(io.BytesIO(photo_bytes)):
            active_task_indices.add(task_index)
            # Two threads reach the barrier together, because the pixel limit allows two open photos.
            barrier.wait()
            time.sleep(0.02)
            # Reading a second photo while this thread holds one open must not deadlock.
            read_photo_bytes(photo_bytes)
            open_photo_count = len(active_task_indices)
            active_task_indices.remove(task_index)
        return open_photo_count

    with ThreadPoolExecutor(8) as thread_pool:
        assert max(thread_pool.map(hold_photo_open, range(8))) == 2


def test_memory_error_becomes_livefaces_error(monkeypatch):
    monkeypatch.setattr(images, "decode_image", lambda *args, **kwargs: np.empty(2**60, np.uint8))
    with pytest.raises(LivefacesError, match="out of memory"):
        read_photo_bytes(encode_test_image("PNG"))


@pytest.mark.parametrize("error_type", [NameError, AttributeError, TypeError, KeyError])
def test_programming_error_propagates_unchanged(monkeypatch, error_type):
    photo_bytes = encode_test_image("PNG")
    monkeypatch.setattr(Image, "open", Mock(side_effect=error_type))
    for read_function in read_photo, is_photo:
        with pytest.raises(error_type):
            read_function(io.BytesIO(photo_bytes))


@pytest.mark.parametrize(("dtype", "white_level"), [(np.float32, 1), (np.float32, 255), (np.float64, 1)])
def test_floating_point_colour_tiff_is_scaled_to_8_bits(dtype, white_level):
    expected_image = TEST_IMAGE.copy()
    expected_image[0, 0] = 255
    float_image = (expected_image / 255 * white_level).astype(dtype)
    float_image[1, 1] = np.nan
    photo_bytes = cv2.imencode(".tiff", float_image, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
    assert is_photo(io.BytesIO(photo_bytes)) and images_are_close(read_photo_bytes(photo_bytes), expected_image)
    assert images_are_close(images.decode_grey_photo(photo_bytes), cv2.cvtColor(expected_image, cv2.COLOR_BGR2GRAY))


def test_tiff_with_text_strip_offsets_is_reported_as_damaged():
    with pytest.raises(LivefacesError, match="damaged"):
        read_photo_bytes(encode_test_image("TIFF").replace(b"\x11\x01\x04\x00", b"\x11\x01\x02\x00"))
