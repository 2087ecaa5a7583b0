"""Writing a file so that a crash leaves the old one or the new one, never a part, and replacing none unasked."""

import errno
import functools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unraster.errors import InputError, RunError, format_list

PARTIAL_FILE_PATTERN = ".*.[0-9]*.tmp"  # the names that a kill can leave behind


def require_new(paths: Iterable[Path], overwrite: bool, other_cure: str = "choose another --out") -> None:
    """The rule of every command, which it checks before any work: a file is replaced only with `--overwrite`."""
    paths = list(dict.fromkeys(paths))
    existing = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (Path.exists raises on a bad name)
    for path in existing:
        if not path.is_file():
            raise InputError(f"{path} exists, and is a folder or a device. Give --out the name of a file.")
    if existing and not overwrite:
        one = len(existing) == 1
        raise InputError(
            f"{format_list(existing, 3)} {'exists' if one else 'exist'} already. Give --overwrite to replace "
            f"{'it' if one else 'them'}, or {other_cure}."
        )
    for path in existing:
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is write-protected. Change its mode, or choose another --out.")
    for folder in {path.parent for path in paths}:
        nearest = next(each for each in (folder, *folder.parents, Path()) if os.path.exists(each))  # noqa: PTH110
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            why = "a folder that you may not write to" if nearest.is_dir() else "a file, and not a folder"
            raise InputError(f"Nothing can be written in {folder}, as {nearest} is {why}. Choose another --out.")


def require_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Not even `--overwrite` lets a command replace what it reads."""
    if existing := {path.resolve() for path in set(outputs) if os.path.exists(path)}:  # noqa: PTH110
        for path in inputs:
            if path.resolve() in existing:
                raise InputError(f"--out would overwrite the input {path}. Choose another place.")


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turn the system's refusal into a message."""
    try:
        yield
    except OSError as error:
        refusal = f"{path} cannot be written ({error.strerror or error})."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE):
            raise RunError(f"{refusal} What was saved before is whole. Make room on the disk, or mend it.") from None
        raise InputError(f"{refusal} Choose another place.") from None


@contextmanager
def atomic_write(
    path: Path, just_before: Callable[[], None] | None = None, *, through_link: bool = True
) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block ends well.

    As if it were written in place, the file keeps its mode, and a symbolic link to it stays a link.
    """
    with explain_write_errors(path):
        target = Path(os.path.realpath(path)) if through_link and path.is_symlink() else path
        if target.exists() and not target.is_file():
            raise IsADirectoryError(0, "it is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        left_by_kills = _partial_files(target.parent.absolute()).pop(target.name, [])
        try:
            partial.touch()
            if target.exists():
                with suppress(PermissionError):  # a file system without modes
                    partial.chmod(target.stat().st_mode | 0o200)  # before anything private is in it
            yield partial
            with partial.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                with suppress(PermissionError):
                    shutil.copymode(target, partial)
            if just_before:
                just_before()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    for leftover in left_by_kills:
        with suppress(OSError):
            leftover.unlink()


def write_bytes(path: Path, contents: bytes) -> None:
    with atomic_write(path) as partial:
        partial.write_bytes(contents)


@functools.lru_cache(maxsize=64)
def _partial_files(folder: Path) -> dict[str, list[Path]]:
    """By the name that each was to get. A folder is listed once, however many files are written into it."""
    found = defaultdict(list)
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if match := re.fullmatch(r"\.(.+)\.\d+\.tmp", entry.name):
                found[match[1]].append(Path(entry.path))
    return found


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
