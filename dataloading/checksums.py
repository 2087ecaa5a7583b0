"""Telling by their contents whether files are copies of each other, and whether they have changed."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

_CHECKED = 1 << 20  # bytes at each of three places in a file
_MOST_READ = 512 << 20  # bytes for one checksum of media: reading more would keep each start waiting


def content_key(path: Path) -> tuple[int, bytes]:
    """Equal for copies of a file, whatever their names. Only its start and its middle are read."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(1 << 16)
        file.seek(size // 2)
        return size, hashlib.sha256(start + file.read(1 << 16)).digest()


def copy_keys(paths: Sequence[Path]) -> list[Hashable]:
    """For each file, a key that only its exact copies share. A file is read only as far as another is like it."""

    def digest(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    keys: dict[Path, Hashable] = {path: path.stat().st_size for path in paths}
    closer_looks: tuple[Callable[[Path], Hashable], ...] = (content_key, digest)
    for look in closer_looks:
        uses = Counter(keys.values())
        keys = {path: look(path) if uses[key] > 1 else key for path, key in keys.items()}
    return [keys[path] for path in paths]


def files_checksum(paths: Iterable[Path]) -> int:
    """Of each file's size, and of up to 3 MB of it."""
    checksum = 0
    for path in dict.fromkeys(paths):
        with path.open("rb") as file:
            size = path.stat().st_size
            checksum = zlib.crc32(str(size).encode(), checksum)
            for start in sorted({0, max(0, size - _CHECKED) // 2, max(0, size - _CHECKED)}):
                file.seek(start)
                checksum = zlib.crc32(file.read(_CHECKED), checksum)
    return checksum


def media_checksum(paths: Iterable[Path]) -> int:
    """Of all files' sizes and their contents; in a large set, the contents of evenly spread ones."""
    sizes = {path: path.stat().st_size for path in paths}
    stride = -(-sum(min(size, 3 * _CHECKED) for size in sizes.values()) // _MOST_READ)
    return zlib.crc32(repr(list(sizes.values())).encode(), files_checksum(list(sizes)[:: max(1, stride)]))
