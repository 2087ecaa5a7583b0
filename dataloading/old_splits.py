"""Replaced by split_policy.py."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from unraster.configs.schema import DataConfig
from unraster.errors import InputError, format_list, suggest_name
from unraster.runtime.seeding import Stream, derive_seeds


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
