"""A run's checkpoints: which there are, which to go on from, and which to keep.

`last.pt` and `best.pt` are files of their own, so that damage to one spares the other. When one is replaced, it lives
on under its step's name for as long as it is among the last or the best.
"""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from unraster.configs.schema import TrainConfig
from unraster.errors import InputError, format_list
from unraster.runtime.files import atomic_write, sync_folder
from unraster.runtime.run.checkpoints import Checkpoint, DamagedCheckpointError, load_checkpoint, write_checkpoint


class CheckpointFolder:
    def __init__(self, path: Path, config: TrainConfig, require_lock: Callable[[], None]) -> None:
        """`require_lock` is called before each rename and removal: a save can stall for long enough to lose it."""
        self.path, self.last, self.best = path, path / "last.pt", path / "best.pt"
        self.damaged: list[Path] = []
        self._config, self._require_lock = config, require_lock
        self._steps: dict[Path, int] = {}  # of the files that are not known to be damaged

    def newest(self) -> tuple[Path, Checkpoint] | None:
        """Look at what is there, and change nothing."""
        numbers = (path.stem.removeprefix("step_") for path in self.path.glob("step_*.pt"))
        steps = {int(number) for number in numbers if number.isdecimal()}
        self._steps = {self._named(step): step for step in sorted(steps, reverse=True) if self._named(step).exists()}
        whole: dict[Path, Checkpoint] = {}
        for path in (self.last, self.best, *self._steps):
            reached = max((each["step"] for each in whole.values()), default=-1)
            if path.exists() and self._steps.get(path, reached + 1) > reached and (checkpoint := self._read(path)):
                whole[path], self._steps[path] = checkpoint, checkpoint["step"]
        if not whole:
            if self.damaged:
                raise InputError(
                    f"{self.path} has no whole checkpoint: {format_list([path.name for path in self.damaged])} cut or "
                    "altered. Copy one back from a backup, or remove them to train again from step 0."
                )
            return None
        path = max(whole, key=lambda path: whole[path]["step"])
        best = whole.get(self.best)
        if best and best["best"] is not None and not whole[path]["scores"] and not best["scores"]:
            whole[path]["scores"][best["step"]] = best["best"]  # without a history, best.pt tells the best step
        return path, whole[path]

    def holds(self, step: int) -> bool:
        return step in self._steps.values()

    def holds_any(self) -> bool:
        return bool(self._steps)

    def save(self, checkpoint: Checkpoint, ranked: Sequence[int]) -> None:
        """`ranked` are the validated steps, the best first. Nothing is removed before all is on the disk."""
        step = checkpoint["step"]
        # Untrained weights are something to fall back to, but nothing that `predict` should find.
        path = self.last if step else self._named(0)
        with atomic_write(path, lambda: self._retire(path, step), through_link=False) as partial:
            write_checkpoint(checkpoint, partial)
        self._steps[path] = step
        self.repair(ranked)

        held = sorted(set(self._steps.values()), reverse=True)
        kept = {*held[: self._config.keep_last], *[each for each in ranked if each in held][: self._config.keep_best]}
        for old, old_step in list(self._steps.items()):
            if old_step not in kept and old not in (self.last, self.best):
                self._require_lock()
                old.unlink(missing_ok=True)
                del self._steps[old]

    def repair(self, ranked: Sequence[int]) -> None:
        """Make last.pt the newest checkpoint and best.pt the best, where a save, a kill or damage has left them not."""
        self._steps = {path: step for path, step in self._steps.items() if path.exists()}  # users remove files
        for path, steps in ((self.last, sorted(set(self._steps.values()) - {0}, reverse=True)), (self.best, ranked)):
            places = {step: place for place, step in enumerate(steps)}
            sources = [each for each in self._steps if self._steps[each] in places]
            for source in sorted(sources, key=lambda each: (places[self._steps[each]], each != path)):
                if source == path or self._copy(source, path):
                    break
        self._set_damaged_aside()
        sync_folder(self.path)

    def adopt(self, others: Path, scores: Mapping[int, float | None], ranked: Sequence[int]) -> None:
        """Copy the best checkpoints of the run that this one has branched off from, which lie in `others`."""
        wanted = [step for step in ranked[: self._config.keep_best] if not self.holds(step)]
        for source in (others / "best.pt", others / "last.pt", *(others / self._named(step).name for step in wanted)):
            with suppress(InputError):  # missing or damaged
                checkpoint = load_checkpoint(source)
                step = checkpoint["step"]
                # A file that lies there may be of another run altogether.
                same_run = checkpoint["scores"].get(step, checkpoint["best"]) == scores.get(step)
                if step in wanted and same_run and checkpoint["optimizers"] and not self.holds(step):
                    with atomic_write(self._named(step), self._require_lock) as partial:
                        shutil.copyfile(source, partial)
                    self._steps[self._named(step)] = step
        self.repair(ranked)

    def _named(self, step: int) -> Path:
        return self.path / f"step_{step:07d}.pt"

    def _read(self, path: Path) -> Checkpoint | None:
        try:
            return load_checkpoint(path)
        except DamagedCheckpointError:
            self._steps.pop(path, None)
            self.damaged.append(path)
            return None

    def _copy(self, source: Path, path: Path) -> bool:
        if source != self.last and not self._read(source):  # last.pt has just been written or read
            return False
        with atomic_write(path, lambda: self._retire(path, self._steps[source]), through_link=False) as partial:
            shutil.copyfile(source, partial)
        self._steps[path] = self._steps[source]
        return True

    def _retire(self, path: Path, successor: int) -> None:
        """Give `path`, which is about to be replaced, its step's name as well."""
        self._set_damaged_aside()
        step = self._steps.get(path, successor)
        if step == successor or self._named(step).exists() or not path.exists():
            return
        try:
            os.link(path, self._named(step))
        except OSError:  # a file system without hard links
            with atomic_write(self._named(step), just_before=self._require_lock) as partial:
                shutil.copyfile(path, partial)
        self._steps[self._named(step)] = step
        self._require_lock()

    def _set_damaged_aside(self) -> None:
        self._require_lock()
        while self.damaged:
            path = self.damaged.pop()
            path.replace(path.with_name(f"{path.name}.damaged"))
