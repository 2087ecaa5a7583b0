"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, RunError

PARTIAL = ".*.[0-9]*.tmp"  # the names that a kill can leave behind


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn the system's refusal into a message."""
    try:
        yield
    except OSError as error:
        refusal = f"{path} cannot be written ({error.strerror or error})."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE):
            raise RunError(f"{refusal} What was saved before is whole. Make room on the disk, or mend it.") from None
        raise InputError(f"{refusal} Choose another place.") from None


@contextmanager
def replacing(path: Path, just_before: Callable[[], None] | None = None) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block ends well."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing_to(path):
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        try:
            yield partial
            with partial.open("r+b") as written:
                os.fsync(written.fileno())
            if just_before:
                just_before()
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Make the names in a folder outlast a loss of power."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # as file systems answer that have nothing to sync
                raise
        finally:
            os.close(descriptor)


def content_key(path: Path) -> tuple[int, bytes]:
    """Equal for copies of a file, whatever their names. Only its start and its middle are read."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(1 << 16)
        file.seek(size // 2)
        return size, hashlib.sha256(start + file.read(1 << 16)).digest()
