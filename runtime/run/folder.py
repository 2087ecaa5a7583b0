"""A run's folder: creating a new one, or finding where an old one left off. Only rank 0 reads or writes it."""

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
from unraster.runtime.run.checkpoint_folder import CheckpointFolder, LoadedCheckpoint
from unraster.runtime.run.checkpoints import Checkpoint, find_checkpoint, load_checkpoint
from unraster.runtime.run.config_changes import describe_config_changes
from unraster.runtime.run.lock import LOCK_FILE_PATTERN, FolderLock
from unraster.runtime.run.monitor import MonitorHistory

_CHOOSE_ANOTHER_FOLDER = "choose another log.exp_name, log.suffix, data.seed or train.save_path"
# metrics.jsonl comes last, so that a kill while these are moved leaves the next start a reason to move the rest.
_LOG_PATTERNS = ("config.yaml", "code.zip", "validation.json", "train.log", "events.out.tfevents.*", "metrics.jsonl")


class RunFolder:
    """The folder of one run, with its lock and its checkpoints. Constructing it touches no file."""

    def __init__(self, config: Config, job: ClusterJob) -> None:
        self.path = config.run_folder
        self.checkpoints = CheckpointFolder(self.path / "checkpoints", config.train, self._require_lock)
        self.notes: list[str] = []  # what the user should be told about the starting point
        self._config, self._job = config, job
        self._origin = self.path / "origin.json"
        self._lock: FolderLock | None = None
        self._resumed_from: Path | None = None

    def close(self) -> None:
        """Release the folder's lock, if this process has taken it."""
        if self._lock:
            self._lock.release()

    def find_starting_checkpoint(self, resume: str | None) -> Checkpoint | None:
        """Return the checkpoint that `--resume` leads to, or None for a fresh start. Refuse to overwrite a run."""
        source = None if resume is None or resume == "auto" else Path(resume)
        start = None
        if names := self._list_files():
            restarted = self._job.is_restart_of(provenance.read_origin(self._origin).get("jobs", ()))
            if resume is None and not restarted:
                raise InputError(
                    f"{self.path} already holds a run. Continue it with --resume auto, or {_CHOOSE_ANOTHER_FOLDER}."
                )
            self._require_resumable(names)
            self._lock = FolderLock(self.path, self._job.names)
            start = self._load_newest()
            if start and source and (restarted or source.resolve() == self.path.resolve()):
                source = None
        if source:
            path = find_checkpoint(source, "last.pt")
            requested = LoadedCheckpoint(path, load_checkpoint(path))
            if start and any(start.contents[key] != requested.contents[key] for key in ("step", "config")):
                raise InputError(
                    f"{self.path} holds a run that does not end at {path}, and would be overwritten. "
                    f"Continue that run with --resume auto, or, to branch off, {_CHOOSE_ANOTHER_FOLDER}."
                )
            start = start or requested
        if start is None:
            return None
        path, checkpoint = start
        if not checkpoint["optimizers"]:
            raise InputError(f"{path} holds weights only, and cannot be resumed. Start from it with train.init_from.")
        if changes := describe_config_changes(self._config, checkpoint, path):
            self.notes.append(f"Changed since the checkpoint: {'; '.join(changes)}.")
        self._resumed_from = path
        return checkpoint

    def inherit_best(self, history: MonitorHistory) -> str | None:
        """Give a branch the best checkpoints of the run that it is from. Return a note if the very best is gone."""
        ranked = history.ranked()
        if self._resumed_from and self._resumed_from.parent != self.checkpoints.path:
            with self.writing():
                self.checkpoints.copy_best_from(self._resumed_from.parent, history.by_step, ranked)
        if not ranked or self.checkpoints.has_step(ranked[0]):
            return None
        return (
            f"The best {history.name} so far, {history.best():.4g}, is of step {ranked[0]}, whose checkpoint is gone. "
            "best.pt is the best of those that are left, until a later step does better."
        )

    def repair(self, ranked: list[int]) -> None:
        """Clean up after damage or a kill during a save. `ranked` is the validated steps, the best first."""
        if self._lock and self.checkpoints.path.is_dir():
            with self.writing():
                self._remove_partial_files()
                self.checkpoints.repair(ranked)

    def create(self) -> None:
        """Lock the folder and write the resolved config. On the first start, write the provenance and code too."""
        if self._lock is None:
            self._lock = FolderLock(self.path, self._job.names)
            if self._list_files():
                raise InputError(f"Another job has just run in {self.path}. Start again, or {_CHOOSE_ANOTHER_FOLDER}.")
        with self.writing():
            self._archive_earlier_logs()
            afresh = self._resumed_from is None  # then what is here is of a start that failed
            # First, so that whenever this job is killed, its restart finds the folder to be its own.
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
        """Check that the lock is still held, and turn a write error inside the block into a message."""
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

    def _archive_earlier_logs(self) -> None:
        """A run saves step 0 before it logs anything. So if there are metrics, a user has removed the checkpoints."""
        metrics = self.path / "metrics.jsonl"
        if metrics.exists() and metrics.stat().st_size and self.checkpoints.is_empty():
            archive = self.path / time.strftime("until_%Y%m%d_%H%M%S")
            archive.mkdir()
            if self._origin.exists():
                shutil.copy(self._origin, archive)
            for pattern in _LOG_PATTERNS:
                for path in list(self.path.glob(pattern)):
                    path.rename(archive / path.name)
            self.notes.append(
                f"The run that was here has no checkpoint left. Its logs and config are now in {archive}."
            )

    def _list_files(self) -> set[str]:
        """Return the names in the folder, without lock files and temporary files."""
        paths = self.path.glob("*")
        return {path.name for path in paths if not (path.match(LOCK_FILE_PATTERN) or path.match(PARTIAL_FILE_PATTERN))}

    def _require_resumable(self, names: set[str]) -> None:
        """Checkpoints that were copied here alone will do, and so will the first file of a start that was killed."""
        is_run = self._origin.name in names and self.checkpoints.path.is_dir()
        if not (is_run or self.checkpoints.last.exists() or names == {self._origin.name}):
            raise InputError(
                f"{self.path} holds files, but no run that can be resumed. To keep them, {_CHOOSE_ANOTHER_FOLDER}."
            )

    def _load_newest(self) -> LoadedCheckpoint | None:
        newest = self.checkpoints.load_newest()
        if newest is None:
            return None
        step = newest.contents["step"]
        if step == 0 and not self.checkpoints.damaged:
            return None  # a run that never got going, for want of memory say, may start again with other settings
        for damaged in self.checkpoints.damaged:
            self.notes.append(f"{damaged} is damaged (cut or altered), and is set aside as {damaged.name}.damaged.")
        if newest.path != self.checkpoints.last:
            self.notes.append(f"Falling back to {newest.path.name}, the newest whole checkpoint, of step {step}.")
        return newest
