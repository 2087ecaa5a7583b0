"""A run's folder: claiming a new one, or finding where an old one left off. Only rank 0 looks at it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unraster.configs import yaml_text
from unraster.configs.schema import Config
from unraster.errors import Exit, InputError
from unraster.runtime.distributed.cluster_job import ClusterJob
from unraster.runtime.files import PARTIAL_FILE_PATTERN, atomic_write, explain_write_errors, sync_folder
from unraster.runtime.run import provenance
from unraster.runtime.run.checkpoint_folder import CheckpointFolder
from unraster.runtime.run.checkpoints import Checkpoint, find_checkpoint, load_checkpoint
from unraster.runtime.run.lock import CLAIMS, FolderLock
from unraster.runtime.run.monitor import MonitorHistory
from unraster.runtime.run.settings import changed_settings

_ELSEWHERE = "choose another log.exp_name, log.suffix, data.seed or train.save_path"


class RunFolder:
    def __init__(self, config: Config, job: ClusterJob) -> None:
        self.path = config.run_folder
        self.checkpoints = CheckpointFolder(self.path / "checkpoints", config.train, self._require_lock)
        self.notes: list[str] = []  # what the user should be told about the starting point
        self._config, self._job = config, job
        self._origin = self.path / "origin.json"
        self._lock: FolderLock | None = None
        self._resumed_from: Path | None = None

    def close(self) -> None:
        if self._lock:
            self._lock.release()

    def starting_point(self, resume: str | None) -> Checkpoint | None:
        """The checkpoint to continue from, or None for a fresh start. Refuses what would overwrite a run."""
        found, source = None, None if resume in (None, "auto") else Path(str(resume))
        if names := self._names():
            restarted = not set(self._job.restarted).isdisjoint(provenance.read_origin(self._origin).get("jobs", ()))
            if resume is None and not restarted:
                raise InputError(f"{self.path} already holds a run. Continue it with --resume auto, or {_ELSEWHERE}.")
            # Checkpoints that were copied here alone will do, and so will the first file of a start that was killed.
            ours = self._origin.name in names and self.checkpoints.path.is_dir()
            if not (ours or self.checkpoints.last.exists() or names == {self._origin.name}):
                raise InputError(
                    f"{self.path} holds files, but no run that can be resumed. To keep them, {_ELSEWHERE}."
                )
            self._lock = FolderLock(self.path, self._job.names)
            found = self._newest()
            if found and source and (restarted or source.resolve() == self.path.resolve()):
                source = None
        if source:
            path = find_checkpoint(source, "last.pt")
            asked = path, load_checkpoint(path)
            if found and any(found[1][key] != asked[1][key] for key in ("step", "config")):
                raise InputError(
                    f"{self.path} holds a run that does not end at {path}, and would be overwritten. "
                    f"Continue that run with --resume auto, or, to branch off, {_ELSEWHERE}."
                )
            found = found or asked
        if found is None:
            return None
        if not found[1]["optimizers"]:
            raise InputError(
                f"{found[0]} holds weights only, and cannot be resumed. Start from it with train.init_from."
            )
        if changes := changed_settings(self._config, found[1], found[0]):
            self.notes.append(f"Changed since the checkpoint: {'; '.join(changes)}.")
        self._resumed_from = found[0]
        return found[1]

    def keep_best(self, scores: MonitorHistory) -> str | None:
        """Give a branch the best checkpoints of the run that it is from. If the very best is gone, say so."""
        ranked = scores.ranked()
        if self._resumed_from and self._resumed_from.parent != self.checkpoints.path:
            with self.writing():
                self.checkpoints.adopt(self._resumed_from.parent, scores.by_step, ranked)
        if not ranked or self.checkpoints.holds(ranked[0]):
            return None
        return (
            f"The best {scores.name} so far, {scores.best():.4g}, is of step {ranked[0]}, whose checkpoint is gone. "
            "best.pt is the best of those that are left, until a later step does better."
        )

    def repair(self, ranked: list[int]) -> None:
        """After damage, or a kill in the middle of a save. An intact run is left as it is."""
        if self._lock and self.checkpoints.path.is_dir():
            with self.writing():
                self._remove_partial_files()
                self.checkpoints.repair(ranked)

    def create(self) -> None:
        """Write the resolved config, and on the first start what the run is made from."""
        if self._lock is None:
            self._lock = FolderLock(self.path, self._job.names)
            if self._names():
                raise InputError(f"Another job has just run in {self.path}. Start again, or {_ELSEWHERE}.")
        with self.writing():
            self._keep_earlier_logs()
            # First, so that whenever this job is killed, its restart finds the folder to be its own.
            afresh = self._resumed_from is None  # then what is here is of a start that failed
            if afresh or not self._origin.exists():
                provenance.write_origin(self._origin, self._config, self._job.names)
            self.checkpoints.path.mkdir(exist_ok=True)
            self._remove_partial_files()
            with atomic_write(self.path / "config.yaml", through_link=False) as partial:
                partial.write_text(yaml_text.dump(self._config.model_dump(mode="json")))
            if afresh or not (self.path / "code.zip").exists():
                provenance.copy_code(self.path / "code.zip", self._config)
            sync_folder(self.path)

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._require_lock()
        try:
            with explain_write_errors(self.path):
                yield
        except Exit:
            self._require_lock()  # the job that took over has removed this one's temporary files
            raise

    def _require_lock(self) -> None:
        assert self._lock is not None
        self._lock.require_held()

    def _remove_partial_files(self) -> None:
        for leftover in (*self.path.glob(PARTIAL_FILE_PATTERN), *self.checkpoints.path.glob(PARTIAL_FILE_PATTERN)):
            leftover.unlink()

    def _keep_earlier_logs(self) -> None:
        """A run saves step 0 before it logs anything. So logs without a checkpoint are of one that was tidied."""
        metrics = self.path / "metrics.jsonl"
        if metrics.exists() and metrics.stat().st_size and not self.checkpoints.holds_any():
            aside = self.path / time.strftime("until_%Y%m%d_%H%M%S")
            aside.mkdir()
            if self._origin.exists():
                shutil.copy(self._origin, aside)
            for pattern in (
                "config.yaml",
                "code.zip",
                "validation.json",
                "train.log",
                "events.out.tfevents.*",
                metrics.name,
            ):
                for path in list(self.path.glob(pattern)):
                    path.rename(aside / path.name)
            self.notes.append(f"The run that was here has no checkpoint left. Its logs and config are now in {aside}.")

    def _names(self) -> set[str]:
        """Of the files that are worth keeping."""
        return {
            path.name for path in self.path.glob("*") if not path.match(CLAIMS) and not path.match(PARTIAL_FILE_PATTERN)
        }

    def _newest(self) -> tuple[Path, Checkpoint] | None:
        found = self.checkpoints.newest()
        if found is None:
            return None
        path, step = found[0], found[1]["step"]
        for damaged in self.checkpoints.damaged:
            self.notes.append(f"{damaged} is damaged (cut or altered), and is set aside as {damaged.name}.damaged.")
        if path != self.checkpoints.last and (step or self.checkpoints.damaged):
            self.notes.append(f"Falling back to {path.name}, the newest whole checkpoint, of step {step}.")
        # A run that never got going, for want of memory say, may start again with other settings.
        return found if step or self.checkpoints.damaged else None
