"""Writing files safely: atomic writes, and the checks that keep a command from replacing a file unasked."""

import errno
import functools
import os
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unraster.errors import InputError, RunError, format_list

PARTIAL_FILE_PATTERN = ".*.[0-9]*.tmp"  # the temporary files of `atomic_write`, which a kill can leave behind


def require_new(paths: Iterable[Path], overwrite: bool, other_cure: str = "choose another --out") -> None:
    """Raise InputError if a path cannot be written, or exists without `overwrite`. Commands call it before any work."""
    paths = list(dict.fromkeys(paths))
    existing = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (Path.exists raises on a bad name)
    for path in existing:
        if not path.is_file():
            raise InputError(f"{path} exists, and is a folder or a device. Give --out the name of a file.")
    if existing and not overwrite:
        verb, pronoun = ("exists", "it") if len(existing) == 1 else ("exist", "them")
        raise InputError(
            f"{format_list(existing, 3)} {verb} already. Give --overwrite to replace {pronoun}, or {other_cure}."
        )
    for path in existing:
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is write-protected. Change its mode, or choose another --out.")
    for folder in {path.parent for path in paths}:
        nearest = next(filter(os.path.exists, (folder, *folder.parents, Path())))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            why = "a folder that you may not write to" if nearest.is_dir() else "a file, and not a folder"
            raise InputError(f"Nothing can be written in {folder}, as {nearest} is {why}. Choose another --out.")


def require_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise InputError if an output is one of the inputs. Not even `--overwrite` allows that."""
    if existing := {path.resolve() for path in set(outputs) if os.path.exists(path)}:  # noqa: PTH110
        for path in inputs:
            if path.resolve() in existing:
                raise InputError(f"--out would overwrite the input {path}. Choose another place.")


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError inside the block into a message that `path` cannot be written, with the cure."""
    try:
        yield
    except OSError as error:
        refusal = f"{path} cannot be written ({error.strerror or error})."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE):
            raise RunError(f"{refusal} What was saved before is whole. Make room on the disk, or mend it.") from None
        raise InputError(f"{refusal} Choose another place.") from None


@contextmanager
def atomic_write(
    path: Path, before_replace: Callable[[], None] | None = None, *, through_link: bool = True
) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block ends well.

    A crash leaves the old file or the new one, never a part. The file keeps its mode, and with `through_link` a
    symbolic link to it stays a link. `before_replace` is called once the new contents are on the disk.
    """
    with explain_write_errors(path):
        target = Path(os.path.realpath(path)) if through_link and path.is_symlink() else path
        if target.exists() and not target.is_file():
            raise IsADirectoryError(0, "it is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        leftovers = _find_partial_files(target.parent.absolute()).pop(target.name, [])
        try:
            partial.touch()
            if target.exists():
                with suppress(PermissionError):  # a file system without modes
                    partial.chmod(target.stat().st_mode | stat.S_IWUSR)  # before anything private is in it
            yield partial
            with partial.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                with suppress(PermissionError):
                    shutil.copymode(target, partial)
            if before_replace:
                before_replace()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    for leftover in leftovers:
        with suppress(OSError):
            leftover.unlink()


def write_bytes(path: Path, contents: bytes) -> None:
    """Write `contents` to `path` atomically, creating its folder if need be."""
    with atomic_write(path) as partial:
        partial.write_bytes(contents)


@functools.lru_cache(maxsize=64)
def _find_partial_files(folder: Path) -> dict[str, list[Path]]:
    """List leftover temporary files by their final name. It is cached, as many files may go into one folder."""
    by_name = defaultdict(list)
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if match := re.fullmatch(r"\.(.+)\.\d+\.tmp", entry.name):
                by_name[match[1]].append(Path(entry.path))
    return by_name


def cache_folder() -> Path:
    """Return the folder of unraster's caches, which may not exist yet, and may not be writable."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "unraster")


def sync_folder(path: Path) -> None:
    """Force a folder's entries to the disk, so that a rename outlasts a loss of power."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # as file systems answer that have nothing to sync
                raise
        finally:
            os.close(descriptor)
