"""The one rule for which samples a built-in task validates on.

Validation data is `data.val_path`, or else the data's own validation part, or else groups that the user names, or else
groups that the seed picks. A group, such as all poses of a molecule, stays on one side, and so do exact copies.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unraster.array_types import Ints, Mask
from unraster.configs.schema import DataConfig
from unraster.errors import InputError, suggest_name
from unraster.runtime.seeding import Stream, derive_seeds


class Split[Item](NamedTuple):
    """The two sides of a data set, and where the validation side has come from."""

    train: Sequence[Item]
    val: Sequence[Item]
    source: Literal["val_path", "own", "groups", "region"]


class Groups(NamedTuple):
    """Which items belong together."""

    names: ArrayLike  # a name or a number for each item
    contents: Sequence[Hashable] | None = None  # a key for each item, which is equal for exact copies


def split_data[Item](
    data: DataConfig,
    items: Sequence[Item],
    *,
    read_validation: Callable[[Path], Sequence[Item]],
    find_groups: Callable[[], Groups],
    own_split: Callable[[], tuple[Sequence[Item], Sequence[Item]] | None] | None = None,
    val_groups_key: str | None = None,
    split_one_group: Callable[[], tuple[Sequence[Item], Sequence[Item]]] | None = None,
    max_val_items: int | None = None,
) -> Split[Item]:
    """Split `items`, which were read from `data.data_path`. Only the callbacks that are needed are called.

    `read_validation` reads `data.val_path`. `own_split` returns both sides of data that says how it is split, or None.
    `val_groups_key` is the key of `data` in which the user can name the groups to validate on. `split_one_group`
    divides data that is all one group, which is otherwise an error. `max_val_items` replaces `data.max_val_samples`
    where an item holds many samples.
    """
    named: Collection[str] = getattr(data, val_groups_key) if val_groups_key else ()
    if data.val_path and named:
        raise InputError(
            f"data.{val_groups_key} holds a part of data.data_path out, but data.val_path is set too. Keep one of them."
        )
    if data.val_path:
        return Split(items, read_validation(data.val_path), "val_path")
    if own_split and (sides := own_split()):
        return Split(*sides, "own")

    groups = find_groups()
    if named:
        held_out = _select_named(groups, named, data.data_path)
    elif (numbers := number_groups(groups)).any():
        held_out = hold_out_groups(numbers, data.val_share, max_val_items or data.max_val_samples, data.seed)
    elif split_one_group:
        return Split(*split_one_group(), "region")
    else:
        copies = " and copies of it" if len(np.unique(groups.names)) > 1 else ""
        raise InputError(
            f"{data.data_path} has only one sample or group of samples{copies}, which cannot be both trained and "
            "validated on. Add more, or give data.val_path."
        )
    return Split(_take(items, ~held_out), _take(items, held_out), "groups")


def number_groups(groups: Groups) -> Ints:
    """Number each item's group from 0, in the order of the names. Groups that share a copy become one."""
    numbers = np.unique(groups.names, return_inverse=True)[1]
    if groups.contents is None:
        return numbers
    parents = list(range(len(numbers)))  # a union-find forest, in which the root is a group's lowest number

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    first_with_content: dict[Hashable, int] = {}
    for number, content in zip(numbers.tolist(), groups.contents, strict=True):
        lower, higher = sorted((root(number), root(first_with_content.setdefault(content, number))))
        parents[higher] = lower
    return np.unique([root(number) for number in numbers.tolist()], return_inverse=True)[1]


def hold_out_groups(groups: Ints, share: float, most: int, seed: int) -> Mask:
    """Mark about `share` of the items, and at most `most`, for validation, with no group on both sides.

    `groups` has a number for each item, and two different ones at least. Each side gets a group, even if that one is
    larger than `most`.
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


def _select_named(groups: Groups, named: Collection[str], path: Path) -> Mask:
    names = np.asarray(groups.names).astype(str)
    known = sorted(set(names.tolist()))
    if unknown := sorted(set(named).difference(known)):
        raise InputError(f"{path} has no {unknown[0]!r} to validate on. {suggest_name(unknown[0], known[:20])}")
    if (selected := np.isin(names, list(named))).all():
        raise InputError(f"All of {path} is named for validation, so nothing is left to train on. Name less of it.")
    return selected


def _take[Item](items: Sequence[Item], mask: Mask) -> list[Item]:
    return [items[index] for index in np.flatnonzero(mask).tolist()]
