"""Checksums that tell whether files are copies of each other, and whether they have changed."""

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

_KEY_BYTES = 1 << 16  # read at the start and at the middle of a file for `content_key`
_CHUNK_BYTES = 1 << 20  # read at the start, the middle and the end of a file for a checksum
_MAX_MEDIA_BYTES = 512 << 20  # reading more for one checksum would delay every start of a run


def content_key(path: Path) -> tuple[int, bytes]:
    """Return a key that is equal for copies of a file. It covers only the file's size, its start and its middle."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_KEY_BYTES)
        file.seek(size // 2)
        return size, hashlib.sha256(start + file.read(_KEY_BYTES)).digest()


def duplicate_keys(paths: Sequence[Path]) -> list[Hashable]:
    """Return a key for each file that only its exact copies share.

    Files are compared by size, then by `content_key`, then in full, each only while it still equals another.
    """
    keys: dict[Path, Hashable] = {path: path.stat().st_size for path in paths}
    for finer_key in (content_key, _full_digest):
        counts = Counter(keys.values())
        keys = {path: finer_key(path) if counts[key] > 1 else key for path, key in keys.items()}
    return [keys[path] for path in paths]


def files_checksum(paths: Iterable[Path]) -> int:
    """Return a CRC-32 of each file's size and of 1 MB at its start, its middle and its end."""
    checksum = 0
    for path in dict.fromkeys(paths):
        size = path.stat().st_size
        checksum = zlib.crc32(str(size).encode(), checksum)
        last_start = max(0, size - _CHUNK_BYTES)
        with path.open("rb") as file:
            for start in sorted({0, last_start // 2, last_start}):
                file.seek(start)
                checksum = zlib.crc32(file.read(_CHUNK_BYTES), checksum)
    return checksum


def media_checksum(paths: Iterable[Path]) -> int:
    """Return a CRC-32 of all files' sizes and of their `files_checksum`, which in a large set skips some files."""
    sizes = {path: path.stat().st_size for path in paths}
    bytes_to_read = sum(min(size, 3 * _CHUNK_BYTES) for size in sizes.values())
    stride = max(1, math.ceil(bytes_to_read / _MAX_MEDIA_BYTES))
    return zlib.crc32(repr(list(sizes.values())).encode(), files_checksum(list(sizes)[::stride]))


def _full_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
