"""A run's `checkpoints/` folder: which files there are, which to resume from, and which to keep.

`last.pt` and `best.pt` are separate files, so that damage to one spares the other. When one is replaced, it is kept as
`step_N.pt` for as long as it is among the newest or the best.
"""

import functools
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unraster.configs.schema import TrainConfig
from unraster.errors import InputError, format_list
from unraster.runtime.files import atomic_write, sync_folder
from unraster.runtime.run.checkpoints import (
    Checkpoint,
    DamagedCheckpointError,
    load_checkpoint,
    migrate_best_score,
    write_checkpoint,
)


class LoadedCheckpoint(NamedTuple):
    """A checkpoint, and the file that it was read from."""

    path: Path
    contents: Checkpoint


class CheckpointFolder:
    """Saves, rotates and repairs the checkpoints of one run. Below, `ranked` is the validated steps, the best first.

    `require_lock` is called before each rename and removal, as a save can stall for long enough to lose the lock.
    """

    def __init__(self, path: Path, config: TrainConfig, require_lock: Callable[[], None]) -> None:
        self.path = path
        self.last = path / "last.pt"
        self.best = path / "best.pt"
        self.damaged: list[Path] = []  # files that are yet to be renamed to *.damaged
        self._config, self._require_lock = config, require_lock
        self._steps: dict[Path, int] = {}  # of the files that are not known to be damaged

    def load_newest(self) -> LoadedCheckpoint | None:
        """Scan the folder without changing it, and return the newest intact checkpoint, or None if it is empty."""
        numbers = (path.stem.removeprefix("step_") for path in self.path.glob("step_*.pt"))
        steps = sorted({int(number) for number in numbers if number.isdecimal()}, reverse=True)
        self._steps = {self._step_path(step): step for step in steps if self._step_path(step).exists()}
        intact: dict[Path, Checkpoint] = {}
        newest_step = -1
        for path in (self.last, self.best, *self._steps):
            may_be_newer = path not in self._steps or self._steps[path] > newest_step
            if may_be_newer and path.exists() and (checkpoint := self._load_if_intact(path)):
                intact[path] = checkpoint
                self._steps[path] = checkpoint["step"]
                newest_step = max(newest_step, checkpoint["step"])
        if not intact:
            if self.damaged:
                raise InputError(
                    f"{self.path} has no whole checkpoint: {format_list([path.name for path in self.damaged])} cut or "
                    "altered. Copy one back from a backup, or remove them to train again from step 0."
                )
            return None
        path = max(intact, key=self._steps.__getitem__)
        if self.best in intact:
            migrate_best_score(intact[path], intact[self.best])
        return LoadedCheckpoint(path, intact[path])

    def has_step(self, step: int) -> bool:
        """Whether a checkpoint of `step` is in the folder."""
        return step in self._steps.values()

    def is_empty(self) -> bool:
        """Whether the folder has no usable checkpoint."""
        return not self._steps

    def save(self, checkpoint: Checkpoint, ranked: Sequence[int]) -> None:
        """Write `checkpoint` and update best.pt. Only then remove the files that are neither new nor good enough."""
        step = checkpoint["step"]
        # Untrained weights are something to fall back to, but nothing that `predict` should find.
        path = self.last if step else self._step_path(0)
        self._replace(path, step, lambda partial: write_checkpoint(checkpoint, partial))
        self.repair(ranked)

        newest_first = sorted(set(self._steps.values()), reverse=True)
        best_first = [step for step in ranked if step in newest_first]
        kept = {*newest_first[: self._config.keep_last], *best_first[: self._config.keep_best]}
        for path, step in list(self._steps.items()):
            if step not in kept and path not in (self.last, self.best):
                self._require_lock()
                path.unlink(missing_ok=True)
                del self._steps[path]

    def repair(self, ranked: Sequence[int]) -> None:
        """Make last.pt the newest checkpoint and best.pt the best, after a save, a kill or damage."""
        self._steps = {path: step for path, step in self._steps.items() if path.exists()}  # users remove files
        self._fill(self.last, sorted(set(self._steps.values()) - {0}, reverse=True))
        self._fill(self.best, ranked)
        self._set_damaged_aside()
        sync_folder(self.path)

    def copy_best_from(self, folder: Path, scores: Mapping[int, float | None], ranked: Sequence[int]) -> None:
        """Copy the best checkpoints out of `folder`, which belongs to the run that this one has branched off from."""
        wanted = [step for step in ranked[: self._config.keep_best] if not self.has_step(step)]
        for name in ("best.pt", "last.pt", *(self._step_path(step).name for step in wanted)):
            with suppress(InputError):  # missing or damaged
                checkpoint = load_checkpoint(folder / name)
                step = checkpoint["step"]
                # A file that lies there may be of another run altogether.
                same_run = checkpoint["scores"].get(step, checkpoint["best"]) == scores.get(step)
                if step in wanted and same_run and checkpoint["optimizers"] and not self.has_step(step):
                    self._copy_to_step_path(folder / name, step)
        self.repair(ranked)

    def _step_path(self, step: int) -> Path:
        return self.path / f"step_{step:07d}.pt"

    def _load_if_intact(self, path: Path) -> Checkpoint | None:
        try:
            return load_checkpoint(path)
        except DamagedCheckpointError:
            self._steps.pop(path, None)
            self.damaged.append(path)
            return None

    def _fill(self, target: Path, steps: Sequence[int]) -> None:
        """Make `target` a checkpoint of the first of `steps` that has an intact file."""
        order = {step: index for index, step in enumerate(steps)}
        sources = [path for path, step in self._steps.items() if step in order]
        for source in sorted(sources, key=lambda path: (order[self._steps[path]], path != target)):
            if source == target:
                return
            if source == self.last or self._load_if_intact(source):  # last.pt has just been written or read
                self._replace(target, self._steps[source], functools.partial(shutil.copyfile, source))
                return

    def _replace(self, path: Path, step: int, write: Callable[[Path], object]) -> None:
        """Have `write` put a checkpoint of `step` in the place of `path`."""
        with atomic_write(path, lambda: self._keep_under_step_name(path, step), through_link=False) as partial:
            write(partial)
        self._steps[path] = step

    def _keep_under_step_name(self, path: Path, new_step: int) -> None:
        """Give `path`, which a checkpoint of `new_step` is about to replace, the name of its own step as well."""
        self._set_damaged_aside()
        step = self._steps.get(path, new_step)
        if step == new_step or self._step_path(step).exists() or not path.exists():
            return
        try:
            os.link(path, self._step_path(step))
            self._steps[self._step_path(step)] = step
        except OSError:  # a file system without hard links
            self._copy_to_step_path(path, step)
        self._require_lock()

    def _copy_to_step_path(self, source: Path, step: int) -> None:
        with atomic_write(self._step_path(step), self._require_lock) as partial:
            shutil.copyfile(source, partial)
        self._steps[self._step_path(step)] = step

    def _set_damaged_aside(self) -> None:
        self._require_lock()
        while self.damaged:
            path = self.damaged.pop()
            path.replace(path.with_name(f"{path.name}.damaged"))
