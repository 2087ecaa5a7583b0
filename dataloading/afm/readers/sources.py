"""Finding the stacks at a path, and opening each with the format that its suffix names."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from unraster.dataloading.afm.readers.base import FORMATS, PARTS, ReadOptions, Source, StackFile, StackFormat
from unraster.dataloading.afm.readers.hdf5 import Hdf5Format, list_groups
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.errors import InputError


def find_sources(path: Path) -> list[Source]:
    """Return the file `path`, or the stacks in the folder `path`, without opening any."""
    if not path.is_dir():
        is_slice = path.is_file() and _find_format(path).one_file_per_height
        return [Source(path, (path,)) if is_slice else Source(path)]
    # A link that leads nowhere is listed too, so that it is reported.
    files = sorted(file for file in path.glob("[!.]*") if not file.is_dir())
    present = {file.suffix.lower() for file in files}
    formats = [candidate for candidate in _all_formats() if present.intersection(candidate.suffixes)]
    if not formats:
        suffixes = sorted(suffix for candidate in _all_formats() for suffix in candidate.suffixes)
        raise InputError(f"{path} holds no stacks. Their files end in {', '.join(suffixes)}.")

    # At equal priority a series wins, as arrays beside an instrument's scans are exports of them.
    best = max(formats, key=lambda candidate: (candidate.priority, candidate.one_file_per_height))
    if best.one_file_per_height:
        return [Source(path, tuple(file for file in files if file.suffix.lower() in best.suffixes))]
    suffixes = [suffix for candidate in formats if candidate.priority == best.priority for suffix in candidate.suffixes]
    return [Source(file) for file in files if file.suffix.lower() in suffixes]


def as_one_series(paths: Sequence[Path]) -> Source | None:
    """Return one stack if `paths` are its slices, named one by one as a shell's pattern does. Otherwise None."""
    if len(paths) < 2 or len({path.suffix.lower() for path in paths}) > 1:
        return None
    return Source(paths[0].parent, tuple(paths)) if _find_format(paths[0]).one_file_per_height else None


def split_into_groups(source: Source) -> list[Source]:
    """Return the groups train, val and test of an HDF5 file that has any of them, or else just `source`."""
    if source.slice_files or source.is_group:
        return [source]
    if not source.path.is_file():
        raise InputError(f"{source.path} does not exist. Give a file or a folder of stacks.")
    groups = list_groups(source.path) if isinstance(_find_format(source.path), Hdf5Format) else []
    return [Source(source.path / name) for name in PARTS if name in groups] or [source]


def open_source(source: Source, options: ReadOptions) -> StackFile:
    """Open `source` with its format."""
    named_file = source.slice_files[0] if source.slice_files else source.path
    file = _find_format(named_file).open(source, options)
    if isinstance(file, InMemoryStacks):  # so that a folder of many need not fit in memory
        file.reopen = partial(open_source, source, options)
    return file


def _all_formats() -> list[StackFormat]:
    return [FORMATS.get(name)() for name in FORMATS.names()]


def _find_format(path: Path) -> StackFormat:
    """A file that no format claims is tried as HDF5, which goes by many suffixes. So is a group in a file."""
    return next((candidate for candidate in _all_formats() if candidate.matches(path)), Hdf5Format())
