"""Telling by its name and contents which layout of AFM stacks a path has."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, listing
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
    if slices := _slices_at(path):
        return [_of_slices(path, slices)]
    members = _members(path)
    if part and any(members.values()):
        named, unnamed = ([each for each, own in members.items() if own == wanted] for wanted in (part, None))
        if part == "train" and named and unnamed:
            raise InputError(
                f"{path}: the names of {listing([each.name for each in unnamed])} do not say whether they are to train "
                "on. Put train, val or test in them, or move them away."
            )
        return [_opened(each, tip) for each in named or unnamed * (part == "train")]
    return [_opened(each, tip) for each in members]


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
    return not _slices_at(path) and part in _members(path).values()


def _files_in(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.is_file() and file.suffix.lower() in suffixes)


def _slices_at(path: Path) -> list[Path]:
    """The files of one stack, where it has a file for each height. Pictures beside data are only previews of it."""
    if not path.is_dir():
        return [path] * (path.is_file() and path.suffix.lower() in _OF_SLICES)
    if (scans := _files_in(path, [".sxm"])) or _files_in(path, _OF_STACKS):
        return scans
    return _files_in(path, [".png"]) or _files_in(path, [".tif", ".tiff"])


def _members(path: Path) -> dict[Path, str | None]:
    """Each file of stacks, or group of one as in data.h5/test, and the part of a split that it is."""
    if path.is_dir():
        if not (files := _files_in(path, _OF_STACKS)):
            raise InputError(f"{path} holds no stacks. Their files end in {', '.join(_OF_STACKS + _OF_SLICES)}.")
        return {each: own or _part_of(file) for file in files for each, own in _members(file).items()}
    if _is_group(path):
        return {path: None}
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a file or a folder of stacks.")
    groups = [] if _is_array(path) or _is_shard(path) else groups_of(path)
    return {path / name: name for name in PARTS if name in groups} or {path: None}


def _part_of(file: Path) -> str | None:
    return next((_PART_WORDS[word] for word in re.split("[^a-z]+", file.stem.lower()) if word in _PART_WORDS), None)


def _is_group(path: Path) -> bool:
    return path.name in PARTS and path.parent.is_file()


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy")


def _is_shard(path: Path) -> bool:
    return path.name.lower().endswith((".tar", ".tgz", ".tar.gz"))


def _opened(path: Path, tip: int) -> StackFile:
    if _is_group(path):
        return Hdf5Stacks(path.parent, path.name, tip)
    if _is_array(path):
        return read_array(path, tip)
    return Shard(path, tip) if _is_shard(path) else Hdf5Stacks(path, None, tip)


def _of_slices(path: Path, files: Sequence[Path]) -> StackFile:
    return (read_nanonis if files[0].suffix.lower() == ".sxm" else read_pictures)(path, files)
