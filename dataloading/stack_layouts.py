"""Telling by its name and contents which layout of AFM stacks a path has."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .stack_arrays import read_array, read_nanonis, read_pictures
from .stack_file import JoinedStacks, StackFile
from .stack_hdf5 import Hdf5Stacks, groups_of
from .stack_shards import Shard

PARTS = ("train", "val", "test")
_PART_WORDS = dict(zip(PARTS, PARTS, strict=True)) | {"training": "train", "testing": "test"}
_PART_WORDS |= {"valid": "val", "validation": "val"}
_OF_SLICES, _OF_STACKS = (".sxm", ".png", ".tif", ".tiff"), (".tar", ".h5", ".hdf5", ".npz", ".npy")


def open_stacks(path: Path, tip: int = 0, part: str | None = None) -> list[StackFile]:
    """Of data that has a split of its own, only that `part`, which may leave nothing."""
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
        for suffix in (*_OF_SLICES[:1], *_OF_STACKS, *_OF_SLICES[1:]):  # pictures beside data are only previews of it
            if found := [file for file in files if file.suffix.lower().replace(".tiff", ".tif") == suffix]:
                return [_of_slices(path, found)] if suffix in _OF_SLICES else _of_files(found, tip, part)
        raise InputError(f"{path} holds no stacks. Their files end in {', '.join(_OF_STACKS + _OF_SLICES)}.")
    if path.name in PARTS and path.parent.is_file():  # as in data.h5/test
        return [Hdf5Stacks(path.parent, path.name, tip)]
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a file or a folder of stacks.")
    suffix = path.suffix.lower()
    if suffix in _OF_SLICES:
        return [_of_slices(path, [path])]
    if suffix in (".npz", ".npy"):
        return [read_array(path)]
    if suffix in (".tar", ".tgz") or path.name.lower().endswith(".tar.gz"):
        return [Shard(path, tip)]
    groups = [name for name in PARTS if name in groups_of(path)]
    return (
        [Hdf5Stacks(path, name, tip) for name in groups if part in (None, name)]
        if groups
        else [Hdf5Stacks(path, None, tip)]
    )


def open_inputs(paths: Sequence[Path], tip: int) -> list[StackFile]:
    """Slices that are named one by one, as a shell's pattern does, make one stack."""
    if len(paths) > 1 and len(suffixes := {path.suffix.lower() for path in paths}) == 1 and suffixes <= set(_OF_SLICES):
        return [_of_slices(paths[0].parent, paths)]
    return [file for path in paths for file in open_stacks(path, tip)]


def joined(path: Path, tip: int, *parts: str) -> StackFile:
    """The first of `parts` that the data has, or else all of it."""
    files = next(filter(None, (open_stacks(path, tip, part) for part in (*parts, None))))
    return files[0] if len(files) == 1 else JoinedStacks(path, files)


def has_part(path: Path, part: str) -> bool:
    if path.is_dir():
        return any(_part_of(file) == part for file in path.iterdir() if file.suffix.lower() in _OF_STACKS)
    return path.is_file() and path.suffix.lower() in (".h5", ".hdf5") and part in groups_of(path)


def _part_of(file: Path) -> str | None:
    return next((_PART_WORDS[word] for word in re.split("[^a-z]+", file.stem.lower()) if word in _PART_WORDS), None)


def _of_files(files: list[Path], tip: int, part: str | None) -> list[StackFile]:
    if part and any(map(_part_of, files)):
        unnamed = [file for file in files if part == "train" and not _part_of(file)]
        files = [file for file in files if _part_of(file) == part] or unnamed
    return [each for file in files for each in open_stacks(file, tip, part)]


def _of_slices(path: Path, files: Sequence[Path]) -> StackFile:
    return (read_nanonis if files[0].suffix.lower() == ".sxm" else read_pictures)(path, files)
