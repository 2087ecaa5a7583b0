"""The Hungarian matches of the dynamic stage, which the later stages keep."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from unraster.dataloading.grasps.objects import GraspObject
from unraster.errors import InputError, format_list
from unraster.losses.hungarian import UNMATCHED
from unraster.runtime.distributed import collectives
from unraster.runtime.files import write_bytes

# In place of the step at which an object was matched.
_NEVER = -2
_FROM_FILE = -1


class Assignments:
    """The true grasp that each query of each training object was last matched to.

    Each rank records its own matches, until `merge` gives all ranks the newest.
    """

    def __init__(self, objects: Sequence[GraspObject], queries: int) -> None:
        self._objects = objects
        self.matches = torch.full((len(objects), queries), UNMATCHED, dtype=torch.int32)
        self.steps = torch.full((len(objects),), _NEVER)  # at which each row was recorded

    def record(self, object_ids: Sequence[int], matches: Tensor, step: int) -> None:
        """Keep the (B, queries) matches of B objects."""
        for object_id, row in zip(object_ids, matches.cpu(), strict=True):
            self.matches[object_id] = row
            self.steps[object_id] = step

    def look_up(self, object_ids: list[int]) -> tuple[Tensor, Tensor]:
        """Return the (B, queries) int64 matches of B objects, and a (B,) mask of those that were ever matched."""
        return self.matches[object_ids].long(), self.steps[object_ids] != _NEVER

    def merge(self) -> None:
        """Take each object's newest matches from whichever rank has them. All ranks call it."""
        for matches, steps in collectives.all_gather((self.matches.clone(), self.steps.clone())):
            newer = steps >= self.steps  # in a tie, every rank takes the last rank's
            self.matches[newer] = matches[newer]
            self.steps[newer] = steps[newer]

    def write(self, path: Path) -> None:
        """Write the matches as JSON, by object code and scale, in DGTR's layout."""
        entries: dict[str, dict[str, object]] = {}
        for obj, row, step in zip(self._objects, self.matches.tolist(), self.steps.tolist(), strict=True):
            if step != _NEVER:
                entries.setdefault(obj.code, {})[str(obj.scale)] = {
                    "per_query_gt_inds": [max(match, 0) for match in row],
                    "query_matched_mask": [int(match != UNMATCHED) for match in row],
                }
        write_bytes(path, json.dumps(entries).encode())

    def read(self, path: Path) -> None:
        """Record the matches in a file that `write` wrote. Raise InputError unless it fits every object."""
        misfits = []
        try:
            entries = {
                (code, round(float(scale), 6)): entry
                for code, scales in json.loads(path.read_bytes()).items()
                for scale, entry in scales.items()
            }
            for object_id, obj in enumerate(self._objects):
                entry = entries.get((obj.code, round(obj.scale, 6)))
                if entry and self._fits(row := _parse_entry(entry), obj):
                    self.record([object_id], row[None], _FROM_FILE)
                else:
                    misfits.append(obj.describe())
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"data.assignments: {path} cannot be read ({error!r}). Give a file from a run's assignments/."
            ) from None
        if misfits:
            raise InputError(
                f"data.assignments: {path} does not fit {format_list(misfits)}. "
                "Give a file from a run on this data, with as many queries."
            )

    def _fits(self, row: Tensor, obj: GraspObject) -> bool:
        queries, num_grasps = self.matches.shape[1], len(obj.poses)
        return bool(row.shape == (queries,) and row.max() < num_grasps and (row >= 0).sum() == min(queries, num_grasps))


def _parse_entry(entry: dict[str, list[int]]) -> Tensor:
    is_matched = torch.tensor(entry["query_matched_mask"]) > 0
    return torch.where(is_matched, torch.tensor(entry["per_query_gt_inds"]), UNMATCHED)
