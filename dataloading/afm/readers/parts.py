"""Opening one part of data that has its own split, which its HDF5 groups or its files' names tell."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.afm.readers.base import ReadOptions, Source, StackFile
from unraster.dataloading.afm.readers.joined import JoinedStacks
from unraster.dataloading.afm.readers.sources import find_sources, open_source, split_into_groups
from unraster.errors import InputError, format_list

_PART_OF_WORD = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class OpenedPart(NamedTuple):
    """The files of one part, read as one."""

    file: StackFile
    description: str  # names the files that were taken
    notes: list[str]


def open_part(path: Path, options: ReadOptions, parts: Sequence[str] = (), excluded: Path | None = None) -> OpenedPart:
    """Open the first of `parts` that the data in `path` has, or all of it if it has no split or `parts` is empty.

    The file `excluded` is left out, unless it is the only one.
    """
    sources = _list_sources(path)
    part_of = _assign_parts(path, sources) if parts else {}
    chosen = _choose_sources(path, part_of, parts) if part_of else sources
    if excluded and len(chosen) > 1 and path != excluded:
        chosen = [source for source in chosen if source.path.resolve() != excluded.resolve()]
    files = (open_source(source, options) for source in chosen)
    file = next(files) if len(chosen) == 1 else JoinedStacks(path, files)
    if len(chosen) == len(sources):
        return OpenedPart(file, str(path), list(file.notes))

    taken = set(chosen)
    used = format_list([source.path.relative_to(path) for source in chosen])
    unused = format_list([source.path.relative_to(path) for source in sources if source not in taken])
    purpose = "train on" if "train" in parts else "score"
    note = f"{path} has a split: {used} to {purpose}, and not {unused}."
    return OpenedPart(file, f"{path} ({used})", [note, *file.notes])


def has_part(path: Path, part: str) -> bool:
    """Whether the data in `path` has its own split, with `part` in it."""
    return part in _assign_parts(path, _list_sources(path)).values()


def _list_sources(path: Path) -> list[Source]:
    return [group for source in find_sources(path) for group in split_into_groups(source)]


def _assign_parts(path: Path, sources: list[Source]) -> dict[Source, str | None]:
    """Return the part that each source's name tells, if it tells one. Empty if all are alike, which is no split."""
    if len(sources) == 1:
        return {}
    words = {source: re.findall("[a-z]+", source.path.stem.lower()) for source in sources}
    named = {source: {_PART_OF_WORD[word] for word in words[source] if word in _PART_OF_WORD} for source in sources}
    all_are_named = all(named.values())

    def is_unclear(source: Source) -> bool:
        # Among files that do not name a part, `test` in tip_test_3.h5 may mean anything.
        is_among_other_words = len(named[source]) == 1 and len(words[source]) > 1
        return len(named[source]) > 1 or (is_among_other_words and not all_are_named)

    if unclear := list(filter(is_unclear, sources)):
        raise InputError(
            f"{path}: it is not clear whether the names of {_format_names(unclear)} mean a split. If they do, put one "
            "of train, val and test in the name of every file. If not, take that word out."
        )
    part_of = {source: next(iter(named[source]), None) for source in sources}
    return part_of if len(set(part_of.values())) > 1 else {}


def _choose_sources(path: Path, part_of: dict[Source, str | None], parts: Sequence[str]) -> list[Source]:
    """Files whose names tell no part are for training, where no file is named so."""
    first_present = next((part for part in parts if part in part_of.values()), "")
    named = [source for source, part in part_of.items() if part == first_present]
    unnamed = [source for source, part in part_of.items() if part is None]
    if "train" not in parts:
        return named or list(part_of)
    if named and unnamed:
        raise InputError(
            f"{path}: the names of {_format_names(unnamed)} do not say whether they are to train on. "
            "Put train, val or test in them, or move them away."
        )
    if not named and not unnamed:
        raise InputError(
            f"{path} has only {_format_names(part_of)}, which by their names are held out. "
            "Add a file to train on, or name one as data.data_path."
        )
    return named or unnamed


def _format_names(sources: Iterable[Source]) -> str:
    return format_list([source.path.name for source in sources])
