"""Decoding of photo files into upright images, without changing the host program's global Pillow settings."""

import io
import struct
from typing import IO

import cv2
import numpy as np
import PIL.Image
import pillow_heif
from PIL import ExifTags, UnidentifiedImageError

from livefaces.errors import UnreadableError
from livefaces.types import Array, Image

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
# The size above which an image is decoded without Pillow, which needs up to 20 bytes per pixel and by default warns at
# 89 megapixels. Photos from 64-megapixel phones are just below the limit.
LARGE_IMAGE_MEGAPIXELS = 70
# The maximum number of DCT coefficients (2 bytes each) that a progressive JPEG may need in memory. The limit equals 166
# megapixels without chroma subsampling.
MAX_PROGRESSIVE_JPEG_COEFFICIENTS = 500 * 10**6
# The number of leading bytes that are read from a file to identify its image format.
FILE_HEADER_BYTES = 16
# The exception types that the decoders raise for a corrupt file
DECODER_ERRORS = (
    OSError,
    EOFError,
    SyntaxError,
    ValueError,
    RuntimeError,
    IndexError,
    OverflowError,
    struct.error,
    cv2.error,
)

_JPEG_START_OF_IMAGE = b"\xff\xd8"
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_JPEG_PROGRESSIVE_FRAME_MARKER = 0xC2
_JPEG_START_OF_SCAN_MARKER = 0xDA
_JPEG_FILL_BYTE = 0xFF
# The signatures of the formats that can be decoded row by row: JPEG, PNG, TIFF, BMP, PGM and PPM
_ROW_DECODABLE_SIGNATURES = (_JPEG_START_OF_IMAGE, b"\x89PNG", b"II", b"MM", b"BM", b"P5", b"P6")
_TRANSPOSE_BY_EXIF_ORIENTATION = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}


def is_heic(header: bytes) -> bool:
    return pillow_heif.get_file_mimetype(header).startswith("image/hei")


def is_tiff(header: bytes) -> bool:
    return header.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def decode_image(file: IO[bytes], *, colour: bool) -> Image:
    """Decode `file` into an upright image, which is BGR if `colour` is true and grey otherwise."""
    header = _peek_header(file)
    if is_heic(header):
        return _convert_to_array(pillow_heif.open_heif(file).to_pillow(), colour)
    try:
        return _decode_with_pillow(file, colour)
    except OSError as error:
        # Pillow does not support some TIFF variants, such as floating-point colour.
        if is_tiff(header) and isinstance(error, UnidentifiedImageError):
            file.seek(0)
            high_depth_image = _decode_with_opencv(file.read(), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB)
            return _convert_to_array(_scale_to_8_bits(high_depth_image), colour)
        is_truncated_jpeg = header.startswith(_JPEG_START_OF_IMAGE) and "truncated" in str(error)
        if not is_truncated_jpeg:
            raise
    return _decode_jpeg_without_end_marker(file, colour)


def decode_large_image(file: IO[bytes], *, colour: bool, half_size: bool) -> Image:
    """Decode `file` directly into the result array, without intermediate copies. Transparency is ignored.

    If `half_size` is true, the result has half the width and half the height.
    """
    header = _peek_header(file)
    if is_heic(header):
        image = np.asarray(pillow_heif.open_heif(file, bgr_mode=True))
        if half_size:
            image = image[::2, ::2].copy()
        if image.ndim == 2:
            return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if colour else image
        return image[..., :3] if colour else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if not header.startswith(_ROW_DECODABLE_SIGNATURES):
        raise UnreadableError(
            f"larger than the limit of {LARGE_IMAGE_MEGAPIXELS} megapixels for its format; save it as PNG"
        )
    encoded_image = file.read()
    is_jpeg = header.startswith(_JPEG_START_OF_IMAGE)
    if is_jpeg and _count_buffered_coefficients(encoded_image) > MAX_PROGRESSIVE_JPEG_COEFFICIENTS:
        raise UnreadableError("larger than the limit for a progressive JPEG; save it as a baseline JPEG")
    imread_flags = cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE
    if half_size:
        # Despite its name, the `IMREAD_REDUCED_GRAYSCALE_2` bit only halves the size, so it also works for colour.
        imread_flags |= cv2.IMREAD_REDUCED_GRAYSCALE_2
    return _decode_with_opencv(encoded_image, imread_flags)


def _decode_jpeg_without_end_marker(file: IO[bytes], colour: bool) -> Image:
    """Decode a JPEG that lacks only its end marker, as some cameras write it. Raise `EOFError` if more is missing.

    If the image data is complete, padding before the appended marker does not change the decoded pixels.
    """
    file.seek(0)
    jpeg_bytes = file.read()
    unpadded_image = _decode_with_pillow(io.BytesIO(jpeg_bytes + _JPEG_END_OF_IMAGE), colour)
    padded_image = _decode_with_pillow(io.BytesIO(jpeg_bytes + b"\x55" * 64 + _JPEG_END_OF_IMAGE), colour)
    if not np.array_equal(unpadded_image, padded_image):
        raise EOFError
    return unpadded_image


def _decode_with_opencv(data: bytes, flags: int) -> Array:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise EOFError
    return image


def _count_buffered_coefficients(jpeg: bytes) -> float:
    """Return how many DCT coefficients a decoder must buffer for `jpeg`: all if it is progressive, otherwise 0."""
    marker_offset = len(_JPEG_START_OF_IMAGE)
    while (marker := jpeg[marker_offset + 1]) != _JPEG_START_OF_SCAN_MARKER:
        if marker == _JPEG_PROGRESSIVE_FRAME_MARKER:
            height, width, channel_count = struct.unpack_from(">HHB", jpeg, marker_offset + 5)
            # Each channel has a 3-byte entry, whose second byte packs the horizontal and vertical sampling factors.
            packed_sampling_factors = jpeg[marker_offset + 11 : marker_offset + 11 + 3 * channel_count : 3]
            sampling_factors = [(factor_byte >> 4) * (factor_byte & 15) for factor_byte in packed_sampling_factors]
            return height * width * sum(sampling_factors) / max(sampling_factors)
        if marker == _JPEG_FILL_BYTE:
            marker_offset += 1
        else:
            segment_length = int.from_bytes(jpeg[marker_offset + 2 : marker_offset + 4])
            marker_offset += 2 + segment_length
    return 0


def _peek_header(file: IO[bytes]) -> bytes:
    """Return the first `FILE_HEADER_BYTES` of `file`, and leave its position at the start."""
    file.seek(0)
    header = file.read(FILE_HEADER_BYTES)
    file.seek(0)
    return header


def _decode_with_pillow(file: IO[bytes], colour: bool) -> Image:
    image = PIL.Image.open(file, formats=PILLOW_FORMATS)
    if image.width * image.height > LARGE_IMAGE_MEGAPIXELS * 10**6:
        raise PIL.Image.DecompressionBombError
    image.draft("RGB" if colour else "L", None)  # lets the JPEG decoder skip the chroma channels for a grey result
    try:
        image.load()
    # Pillow raises TypeError for a TIFF whose strip offsets are not numbers.
    except TypeError as error:
        raise ValueError from error
    return _convert_to_array(_apply_exif_orientation(image), colour)


def _apply_exif_orientation(image: PIL.Image.Image) -> PIL.Image.Image:
    """Return `image` upright. `ImageOps.exif_transpose` is avoided: it rewrites the metadata and fails on bad tags."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        transpose_method = _TRANSPOSE_BY_EXIF_ORIENTATION.get(orientation)
    except DECODER_ERRORS:  # the pixels are usable even if the metadata is unreadable
        transpose_method = None
    return image if transpose_method is None else image.transpose(transpose_method)


def _scale_to_8_bits(high_depth_image: Array) -> PIL.Image.Image:
    """Scale `high_depth_image` so that its maximum, or 1 if that is larger, maps to 255. Invalid values become 0."""
    valid_pixel_values = np.nan_to_num(high_depth_image, posinf=0).clip(0)
    white_level = max(float(valid_pixel_values.max()), 1)
    return PIL.Image.fromarray(cv2.convertScaleAbs(valid_pixel_values, alpha=255 / white_level))


def _convert_to_array(image: PIL.Image.Image, colour: bool) -> Image:
    """Convert `image` to an 8-bit BGR or grey array, compositing any transparency over a grey background."""
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip values above 255 instead of scaling them
        image = _scale_to_8_bits(np.asarray(image, np.float32))
    elif image.mode == "LAB":  # Pillow can convert LAB only to RGB
        image = image.convert("RGB")
    elif image.has_transparency_data:
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        image = PIL.Image.new("RGB", image.size, "grey")
        image.paste(foreground, mask=foreground)
    if not colour:
        return np.asarray(image.convert("L"))
    rgb_array = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return cv2.cvtColor(rgb_array, cv2.COLOR_RGB2BGR)
