"""One writer for a run folder, also where nodes share a file system whose locks hold on one node only.

The lock is a file `.lock.N` that is created exclusively, which every file system can do. Its holder rewrites it every
second as a heartbeat. To take over from a dead holder is to create `.lock.N+1`, so of several who try, one succeeds.
"""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from unraster.errors import InputError, RunError
from unraster.runtime.files import explain_write_errors

_PREFIX = ".lock."
LOCK_FILE_PATTERN = f"{_PREFIX}[0-9]*"
_HEARTBEAT_SECONDS = 1.0
_DEAD_AFTER_SECONDS = 15.0  # without a heartbeat, for a holder on another machine
_GRACE_SECONDS = 3.0  # to wait for a live holder, which may be about to exit
_POLL_SECONDS = 0.1


class FolderLock:
    """Locks `folder` on construction, or raises an InputError that says who holds the lock."""

    def __init__(self, folder: Path, job_names: list[str]) -> None:
        holder = ", ".join([f"process {os.getpid()} on {socket.gethostname()}", *job_names])
        self._record = {"holder": holder, "machine": _machine_id(), "beat": 0}  # the lock file's contents
        with explain_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            while not self._try_acquire(folder):
                pass
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._run_heartbeat, name="lock", daemon=True)
        self._thread.start()

    def require_held(self) -> None:
        """Raise RunError if the lock is lost. A job that was suspended for long may have been taken for dead."""
        if not self._is_held():
            raise RunError(f"{self._path.parent} was removed, or taken over by another job. This one writes no more.")

    def release(self) -> None:
        """Stop the heartbeat, and remove the lock file if it is still ours."""
        self._released.set()
        self._thread.join()
        held = self._is_held()
        with suppress(OSError):
            self._file.close()
            if held:
                self._path.unlink()

    def _try_acquire(self, folder: Path) -> bool:
        earlier = {
            int(number): path
            for path in folder.glob(LOCK_FILE_PATTERN)
            if (number := path.name.removeprefix(_PREFIX)).isdecimal()
        }
        try:
            if earlier:
                _require_holder_dead(earlier[max(earlier)])
            self._path = folder / f"{_PREFIX}{max(earlier, default=-1) + 1}"
            self._file = self._path.open("xb", buffering=0)
        except FileNotFoundError, FileExistsError:  # released, or taken, while we looked
            return False
        if not _try_kernel_lock(self._file.fileno()):
            self._record["machine"] = None  # so that processes on this machine go by the heartbeat too
        try:
            self._write_heartbeat()
        except OSError:
            self._path.unlink()
            raise
        for path in earlier.values():
            path.unlink(missing_ok=True)
        return True

    def _is_held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._file.fileno()), self._path.stat())
        except OSError:
            return False

    def _write_heartbeat(self) -> None:
        self._file.seek(0)
        self._file.write(json.dumps(self._record | {"beat": time.time_ns()}).encode())
        os.fsync(self._file.fileno())

    def _run_heartbeat(self) -> None:
        while not self._released.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):  # a disk's trouble is reported by the next save
                self._write_heartbeat()


def _require_holder_dead(path: Path) -> None:
    """Return once the holder of a lock file is known to be dead, and raise InputError if it is alive.

    The kernel knows whether a holder on this machine lives. Elsewhere only a change of the file shows it, as the
    machines' clocks may differ.
    """
    first_contents = path.read_bytes()
    started_at = time.monotonic()
    announced = False
    while True:
        contents = path.read_bytes()  # opened anew each time, or NFS answers from its cache
        waited = time.monotonic() - started_at
        try:
            record = json.loads(contents)
        except ValueError:  # being written, or its holder was killed before that
            record = {}
        holder = record.get("holder", "a job that is starting")
        same_machine = record.get("machine") == _machine_id()
        if same_machine:
            with path.open("r+b") as file:
                if _try_kernel_lock(file.fileno()):
                    return
        if (same_machine or contents != first_contents) and waited > _GRACE_SECONDS:
            raise InputError(
                f"{path.parent} is in use by another job ({holder}). Stop that one or wait for it, "
                "or choose another log.exp_name, data.seed or train.save_path."
            )
        if waited > _DEAD_AFTER_SECONDS:
            return
        if waited > _GRACE_SECONDS and not announced:
            message = f"{path.parent} is locked by {holder}. Waiting {_DEAD_AFTER_SECONDS:g} s for a sign of life."
            print(message, file=sys.stderr)
            announced = True
        time.sleep(_POLL_SECONDS)


def _try_kernel_lock(descriptor: int) -> bool:
    """Use lockf, as its lock, unlike flock's, is not inherited by loader workers."""
    if sys.platform == "win32":
        return False
    try:
        os.lockf(descriptor, os.F_TLOCK, 0)
    except OSError:
        return False
    return True


def _machine_id() -> str:
    """The host name alone will not do, as containers on different nodes can have the same one."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return f"{socket.gethostname()} {boot_id.read_text().strip() if boot_id.exists() else ''}"
