"""Finding the stacks at a path, and opening each with the format that its suffix names."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from unraster.dataloading.afm.readers.base import FORMATS, PARTS, ReadOptions, Source, StackFile, StackFormat
from unraster.dataloading.afm.readers.hdf5 import Hdf5Format, list_groups
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.errors import InputError


def find_sources(path: Path) -> list[Source]:
    """Return the file `path`, or the stacks in the folder `path`, without reading their pixels."""
    if not path.is_dir():
        return [_as_source(path, _find_format(path)) if path.is_file() else Source(path)]
    # A link that leads nowhere is listed too, so that it is reported.
    files = sorted(file for file in path.glob("[!.]*") if not file.is_dir())
    formats = _all_formats()
    best = next((candidate for candidate in formats if candidate.select_files(files)), None)
    if best is None:
        suffixes = sorted(suffix for candidate in formats for suffix in candidate.suffixes)
        raise InputError(f"{path} holds no stacks. Their files end in {', '.join(suffixes)}.")

    if best.one_file_per_height:
        files = best.select_files(files)
        return [Source(path, tuple(files))] if best.is_one_series(files) else [_as_source(file, best) for file in files]
    equals = [candidate for candidate in formats if candidate.priority == best.priority]
    return [Source(file) for file in sorted({file for candidate in equals for file in candidate.select_files(files)})]


def as_one_series(paths: Sequence[Path]) -> Source | None:
    """Return one stack if `paths` are its slices, named one by one as a shell's pattern does. Otherwise None."""
    if len(paths) < 2:
        return None
    first = _find_format(paths[0])
    if all(map(first.matches, paths)) and first.is_one_series(paths):
        return Source(paths[0].parent, tuple(paths))
    return None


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


def _as_source(file: Path, file_format: StackFormat) -> Source:
    return Source(file, (file,)) if file_format.one_file_per_height else Source(file)


def _all_formats() -> list[StackFormat]:
    """By falling priority. Among equals a series comes first, as arrays beside an instrument's scans are exports."""
    formats = [FORMATS.get(name)() for name in FORMATS.names()]
    return sorted(formats, key=lambda candidate: (-candidate.priority, not candidate.one_file_per_height))


def _find_format(path: Path) -> StackFormat:
    """A file that no format claims is tried as HDF5, which goes by many suffixes. So is a group in a file."""
    return next((candidate for candidate in _all_formats() if candidate.matches(path)), Hdf5Format())
