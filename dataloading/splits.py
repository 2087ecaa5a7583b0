"""The seeded split into training and validation samples."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unraster.configs.schema import DataConfig
from unraster.errors import InputError, format_list, suggest_name
from unraster.runtime.seeding import Stream, derive_seeds

if TYPE_CHECKING:  # Ignite takes a second to import, and prediction does without
    pass


def split_by_group(groups: NDArray[np.integer], share: float, most: int, seed: int) -> NDArray[np.bool_]:
    """Mark about `share` of the samples, and at most `most`, for validation, with no group on both sides.

    There must be two groups or more. Each side gets at least one, even if that one is larger than `most`.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    room = min(most, round(share * len(groups)))
    held_out = np.zeros(len(sizes), bool)
    for group in np.argsort(derive_seeds(seed, Stream.SPLIT, np.arange(len(sizes))), kind="stable"):
        if sizes[group] <= min(room, len(groups) - 1):
            held_out[group] = True
            room -= sizes[group]
        if room == 0:
            break
    if not held_out.any() or held_out.all():
        held_out = np.arange(len(sizes)) == sizes.argmin()
    return held_out[group_of]


def joined_by_copies(groups: Sequence[object], contents: Sequence[Hashable]) -> list[str]:
    """Each sample's group, after groups that hold copies of one sample have become one, under the first's name."""
    leader = {str(group): str(group) for group in groups}

    def first(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    owners: dict[Hashable, str] = {}
    for group, content in zip(map(str, groups), contents, strict=True):
        earlier, later = sorted((first(group), first(owners.setdefault(content, group))))
        leader[later] = earlier
    return [first(str(group)) for group in groups]


def split_items[Item](
    items: Sequence[Item],
    groups: Sequence[object],
    data: DataConfig,
    chosen: Collection[str] = (),
    contents: Sequence[Hashable] | None = None,
) -> tuple[list[Item], list[Item]]:
    """The training and the validation items: those of the `chosen` groups, or else of groups that the seed picks.

    The seed keeps items with equal `contents` on one side.
    """
    names = np.array(
        [str(group) for group in groups] if chosen or contents is None else joined_by_copies(groups, contents)
    )
    if unknown := set(chosen) - set(names):
        name = min(unknown)
        raise InputError(
            f"{data.data_path} has no {name!r} to validate on. {suggest_name(name, sorted(set(names))[:20])}"
        )
    if len(set(names) - set(chosen)) < (1 if chosen else 2):
        copies = " and copies of it" if len(set(names)) < len(set(map(str, groups))) else ""
        raise InputError(
            f"{data.data_path} has only {format_list(sorted(set(names)))}{copies}, which cannot be both trained and "
            "validated on. Add more, or give data.val_path."
        )
    ranks = np.unique(names, return_inverse=True)[1]
    held_out = (
        np.isin(names, list(chosen))
        if chosen
        else split_by_group(ranks, data.val_share, data.max_val_samples, data.seed)
    )
    train, val = (
        [item for item, side in zip(items, held_out, strict=True) if side == wanted] for wanted in (False, True)
    )
    return train, val


def refuse_both(held_out: Sequence[str], key: str) -> None:
    """For a run with `data.val_path`."""
    if held_out:
        raise InputError(f"{key} holds a part of data.data_path out, but data.val_path is set too. Keep one of them.")


@dataclass(frozen=True)
class Splits:
    """Two map-style datasets or `BatchDataset`s. A map-style one may use the global random generators freely.

    A dataset may have `describe_sample(index)`, to name a sample in messages, and `checksums()`, a dict of numbers by
    what they cover ("labels"), for a resume to tell that its contents have changed. For `check`,
    `identities()` gives pairs of a name and a key, which is equal for samples that must not be on both sides.
    """

    train: Any
    val: Any = None  # None for a run without validation
    notes: list[str] = field(default_factory=list)  # what the log should say about the data

    @property
    def val_samples(self) -> int:
        return 0 if self.val is None else len(self.val)

    @cached_property
    def fingerprint(self) -> dict[str, dict[str, Any]]:
        return {"training": fingerprint(self.train), "validation": fingerprint(() if self.val is None else self.val)}


def fingerprint(data: Any) -> dict[str, Any]:
    return {"samples": len(data), "checksums": data.checksums() if hasattr(data, "checksums") else {}}


def describe_data_change(was: dict[str, Any], now: dict[str, Any]) -> str | None:
    """How two fingerprints differ. A checksum that an earlier release did not store is not compared."""
    if was["samples"] != now["samples"]:
        return f"had {was['samples']} samples, and now has {now['samples']}"
    differing = [name for name, value in was["checksums"].items() if now["checksums"].get(name) != value]
    return f"has other {' and '.join(differing)} than it had" if differing else None
