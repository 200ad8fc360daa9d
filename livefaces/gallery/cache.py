"""Cache files for derived data. A missing, stale or corrupt file is treated as a cache miss."""

import functools
import hashlib
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import msgspec
import numpy as np

from livefaces.file_io import write_atomic

CHECKSUM_BYTES = 4  # The size of the CRC-32 checksum in a cache file.


class CacheEntry(NamedTuple):
    """A cache file that has yet to be written: the arguments for `save_entry`."""

    path: Path
    key: bytes
    value: object


@functools.cache
def compute_code_version(package_directory: Path = Path(__file__).parent.parent) -> bytes:
    """Return a fingerprint of the OpenCV version and of all code and data files in `package_directory`.

    Cache keys include it, so there is no cache format number to increment by hand.
    """
    package_file_paths = sorted([*package_directory.rglob("*.py"), *package_directory.glob("data/*")])
    return compute_fingerprint(cv2.__version__, [zlib.crc32(path.read_bytes()) for path in package_file_paths])


def compute_fingerprint(*parts: object) -> bytes:
    """Return a 16-byte hash of the `repr` of `parts`."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def load_entry[T](path: Path, key: bytes, value_type: type[T]) -> T | None:
    """Return the value stored at `path`, or None if the file is unreadable, corrupt or has a different `key`."""
    try:
        with path.open("rb") as file:
            if file.read(len(key)) != key:
                return None
            checksum = file.read(CHECKSUM_BYTES)
            payload = file.read()
        # Verify the checksum, because a single flipped bit in the cache could change a person's name.
        if checksum != _compute_checksum(payload):
            return None
        return msgspec.msgpack.decode(payload, type=value_type, dec_hook=_decode_array)
    except OSError, msgspec.DecodeError:
        return None


def save_entry(path: Path, key: bytes, value: object) -> None:
    """Write `key`, a checksum and `value` encoded as MessagePack to `path` atomically."""
    payload = msgspec.msgpack.encode(value, enc_hook=_encode_array)
    write_atomic(path, key + _compute_checksum(payload) + payload, durable=False)


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(CHECKSUM_BYTES)


def _encode_array(array: Any) -> object:
    return array.dtype.str, array.shape, array.tobytes()


def _decode_array(array_type: type, encoded_array: Any) -> object:
    dtype, shape, array_bytes = encoded_array
    return np.frombuffer(array_bytes, dtype).reshape(shape)
