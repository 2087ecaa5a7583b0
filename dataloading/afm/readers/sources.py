"""Telling by its name and contents which layout of AFM stacks a path has, and which part of a split each file is."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.afm.readers.arrays import read_array, read_pictures
from unraster.dataloading.afm.readers.base import JoinedStacks, ReadOptions, StackFile
from unraster.dataloading.afm.readers.hdf5 import Hdf5Stacks, groups_of
from unraster.dataloading.afm.readers.nanonis import read_nanonis
from unraster.dataloading.afm.readers.shards import Shard
from unraster.errors import InputError, format_list

PARTS = ("train", "val", "test")
_PART_WORDS = dict(zip(PARTS, PARTS, strict=True)) | {"training": "train", "testing": "test"}
_PART_WORDS |= {"valid": "val", "validation": "val"}
_OF_SLICES, _OF_STACKS = (".sxm", ".png", ".tif", ".tiff"), (".tar", ".h5", ".hdf5", ".npz", ".npy")


class Source(NamedTuple):
    """A file of stacks, a group in one as in data.h5/test, or one stack with a file for each height."""

    path: Path
    slices: tuple[Path, ...] = ()

    def open(self, options: ReadOptions) -> StackFile:
        path = self.path
        if self.slices and self.slices[0].suffix.lower() == ".sxm":
            return read_nanonis(path, self.slices, options.scan_pass)
        if self.slices:
            return read_pictures(path, self.slices)
        if _is_group(path):
            return Hdf5Stacks(path.parent, path.name, options.tip)
        if _is_array(path):
            return read_array(path, options)
        return Shard(path, options.tip) if _is_shard(path) else Hdf5Stacks(path, None, options.tip)

    def groups(self) -> list[Source]:
        """Itself, or for an HDF5 file with the groups train, val or test, those."""
        path = self.path
        if self.slices or _is_group(path):
            return [self]
        if not path.is_file():
            raise InputError(f"{path} does not exist. Give a file or a folder of stacks.")
        groups = [] if _is_array(path) or _is_shard(path) else groups_of(path)
        return [Source(path / name) for name in PARTS if name in groups] or [self]


def sources_at(path: Path) -> list[Source]:
    """Without opening any. Pictures beside data are only previews of it."""
    if not path.is_dir():
        return [Source(path, (path,) if path.is_file() and path.suffix.lower() in _OF_SLICES else ())]
    # A link that leads nowhere is listed too, so that it is reported.
    files = sorted(file for file in path.glob("[!.]*") if not file.is_dir())
    for suffixes in ((".sxm",), _OF_STACKS, (".png",), (".tif", ".tiff")):
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            return [Source(file) for file in found] if suffixes is _OF_STACKS else [Source(path, tuple(found))]
    raise InputError(f"{path} holds no stacks. Their files end in {', '.join(_OF_STACKS + _OF_SLICES)}.")


def as_one_series(paths: Sequence[Path]) -> Source | None:
    """Slices that are named one by one, as a shell's pattern does, make one stack."""
    suffixes = {path.suffix.lower() for path in paths}
    return (
        Source(paths[0].parent, tuple(paths))
        if len(paths) > 1 and len(suffixes) == 1 and suffixes <= set(_OF_SLICES)
        else None
    )


class Selection(NamedTuple):
    file: StackFile
    description: str  # of the files that were taken
    notes: list[str]


def open_part(path: Path, options: ReadOptions, parts: Sequence[str] = (), without: Path | None = None) -> Selection:
    """The first of `parts` that the data's own split has, or all of it if it has no split; less the file `without`."""
    members = _split_of(path) if parts else dict.fromkeys(_members(path))
    chosen = _part(path, members, parts) if any(members.values()) else list(members)
    if without and len(chosen) > 1 and path != without:
        chosen = [each for each in chosen if each.path.resolve() != without.resolve()]
    files = (each.open(options) for each in chosen)
    file = next(files) if len(chosen) == 1 else JoinedStacks(path, files)
    if len(chosen) == len(members):
        return Selection(file, str(path), list(file.notes))
    taken = set(chosen)
    used, left = (
        format_list([str(each.path.relative_to(path)) for each in members if (each in taken) == side])
        for side in (True, False)
    )
    purpose = "train on" if "train" in parts else "score"
    note = f"{path} has a split: {used} to {purpose}, and not {left}."
    return Selection(file, f"{path} ({used})", [note, *file.notes])


def has_part(path: Path, part: str) -> bool:
    return part in _split_of(path).values()


def _members(path: Path) -> list[Source]:
    return [member for source in sources_at(path) for member in source.groups()]


def _split_of(path: Path) -> dict[Source, str | None]:
    """The part that each member is, by its group or by a word in its file's name. One part alone is no split."""
    members = _members(path)
    if len(members) == 1:
        return {members[0]: None}
    words = {each: re.findall("[a-z]+", each.path.stem.lower()) for each in members}
    said = {each: {_PART_WORDS[word] for word in words[each] if word in _PART_WORDS} for each in members}
    # Among files that do not name a part, `test` in tip_test_3.h5 may mean anything.
    all_named = all(said.values())
    unclear = [
        each for each in members if len(said[each]) > 1 or (said[each] and len(words[each]) > 1 and not all_named)
    ]
    if unclear:
        raise InputError(
            f"{path}: it is not clear whether the names of {format_list([each.path.name for each in unclear])} "
            "mean a split. If they do, put one of train, val and test in the name of every file. "
            "If not, take that word out."
        )
    parts = {each: next(iter(said[each]), None) for each in members}
    return parts if len(set(parts.values())) > 1 else dict.fromkeys(members)


def _part(path: Path, members: dict[Source, str | None], parts: Sequence[str]) -> list[Source]:
    """Files whose names say nothing are to train on, where no file is named so."""
    unnamed = [each for each, own in members.items() if own is None]
    named = next(filter(None, ([each for each, own in members.items() if own == part] for part in parts)), [])
    if "train" not in parts:
        return named or list(members)
    if named and unnamed:
        raise InputError(
            f"{path}: the names of {format_list([each.path.name for each in unnamed])} do not say whether they are "
            "to train on. Put train, val or test in them, or move them away."
        )
    if not named and not unnamed:
        raise InputError(
            f"{path} has only {format_list([each.path.name for each in members])}, which by their names are held out. "
            "Add a file to train on, or name one as data.data_path."
        )
    return named or unnamed


def _is_group(path: Path) -> bool:
    return path.name in PARTS and path.parent.is_file()


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy")


def _is_shard(path: Path) -> bool:
    return path.name.lower().endswith((".tar", ".tgz", ".tar.gz"))
