"""Which true grasp each query of each training object was last matched to."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from unraster.dataloading.grasps.files import Thing
from unraster.errors import InputError, format_list
from unraster.losses.hungarian import UNMATCHED
from unraster.runtime.distributed import collectives
from unraster.runtime.files import atomic_write

_NEVER = -2


class Assignments:
    """Each rank records what it has matched, until `merge` gives all of them the newest of everything."""

    def __init__(self, things: Sequence[Thing], queries: int) -> None:
        self._things = things
        self.table = torch.full((len(things), queries), UNMATCHED, dtype=torch.int32)
        self.steps = torch.full((len(things),), _NEVER)  # at which each row was recorded

    def record(self, numbers: Sequence[int], matches: Tensor, step: int) -> None:
        for number, row in zip(numbers, matches.cpu(), strict=True):
            self.table[number], self.steps[number] = row, step

    def frozen(self, numbers: list[int]) -> Tensor | None:
        """(B, queries), if all of them have been matched."""
        return self.table[numbers].long() if (self.steps[numbers] != _NEVER).all() else None

    def over(self, matches: Tensor, numbers: list[int]) -> Tensor:
        """`matches`, with the rows that are known put in their place."""
        known = (self.steps[numbers] != _NEVER)[:, None].to(matches.device)
        return torch.where(known, self.table[numbers].to(matches), matches)

    def merge(self) -> None:
        for table, steps in collectives.all_gather((self.table.clone(), self.steps.clone())):
            newer = steps >= self.steps  # of equals the last rank's, on every rank
            self.table[newer], self.steps[newer] = table[newer], steps[newer]

    def write(self, path: Path) -> None:
        """In DGTR's layout."""
        found: dict[str, dict[str, object]] = {}
        for thing, row, step in zip(self._things, self.table.tolist(), self.steps.tolist(), strict=True):
            if step != _NEVER:
                entry = {
                    "per_query_gt_inds": [max(each, 0) for each in row],
                    "query_matched_mask": [int(each >= 0) for each in row],
                }
                found.setdefault(thing.code, {})[str(thing.scale)] = entry
        with atomic_write(path) as partial:
            partial.write_text(json.dumps(found))

    def read(self, path: Path, *, whole: bool) -> None:
        """It must be `whole` where no dynamic stage will match the objects that it lacks."""
        unfit, queries = [], self.table.shape[1]
        try:
            given = {
                (code, round(float(scale), 6)): entry
                for code, scales in json.loads(path.read_bytes()).items()
                for scale, entry in scales.items()
            }
            for number, thing in enumerate(self._things):
                if entry := given.get((thing.code, round(thing.scale, 6))):
                    row = torch.where(
                        torch.tensor(entry["query_matched_mask"]) > 0,
                        torch.tensor(entry["per_query_gt_inds"]),
                        UNMATCHED,
                    )
                    if (
                        row.shape != (queries,)
                        or row.max() >= len(thing.poses)
                        or (row >= 0).sum() != min(queries, len(thing.poses))
                    ):
                        unfit.append(f"{thing.code} at scale {thing.scale:g}")
                    else:
                        self.record([number], row[None], -1)
                elif whole:
                    unfit.append(f"{thing.code} at scale {thing.scale:g}")
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"data.assignments: {path} cannot be read ({error!r}). Give a file from a run's assignments/."
            ) from None
        if unfit or (self.steps == _NEVER).all():
            raise InputError(
                f"data.assignments: {path} does not fit {format_list(unfit) or 'any training object'}. "
                "Give a file from a run on this data, with as many queries."
            )
