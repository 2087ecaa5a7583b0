"""One writer for a run folder, also where nodes share a file system whose locks hold on one node only.

A claim is a file `.lock.N`, made exclusively, which every file system can. Its holder rewrites it every few seconds.
To take over from a dead holder is to make `.lock.N+1`, so of several who try, one succeeds.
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

CLAIMS = ".lock.[0-9]*"
BEAT = 1.0  # seconds
SILENCE = 15.0  # seconds without a beat, after which a holder on another machine counts as dead
_LINGER = 3.0  # seconds to wait for a holder that may be on its way out


class FolderLock:
    """Taken on construction, or an InputError says who has it."""

    def __init__(self, folder: Path, job_names: list[str]) -> None:
        holder = ", ".join([f"process {os.getpid()} on {socket.gethostname()}", *job_names])
        self._claim = {"holder": holder, "machine": _machine(), "beat": 0}
        with explain_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            while not self._take(folder):
                pass
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="lock", daemon=True)
        self._thread.start()

    def require_held(self) -> None:
        """A job that was suspended or cut off for long may have been taken for dead."""
        if not self._held():
            raise RunError(f"{self._path.parent} was removed, or taken over by another job. This one writes no more.")

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        held = self._held()
        with suppress(OSError):
            self._file.close()
            if held:
                self._path.unlink()

    def _take(self, folder: Path) -> bool:
        claims = {int(path.suffix[1:]): path for path in folder.glob(CLAIMS) if path.name[6:].isdecimal()}
        try:
            if claims:
                _require_dead(claims[max(claims)])
            self._path = folder / f".lock.{max(claims, default=-1) + 1}"
            self._file = self._path.open("xb", buffering=0)
        except FileNotFoundError, FileExistsError:  # released, or taken, while we looked
            return False
        if not _kernel_lock(self._file.fileno()):
            self._claim["machine"] = None
        try:
            self._beat()
        except OSError:
            self._path.unlink()
            raise
        for old in claims.values():
            old.unlink(missing_ok=True)
        return True

    def _held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._file.fileno()), self._path.stat())
        except OSError:
            return False

    def _beat(self) -> None:
        self._file.seek(0)
        self._file.write(json.dumps(self._claim | {"beat": time.time_ns()}).encode())
        os.fsync(self._file.fileno())

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT):
            with suppress(OSError):  # a disk's trouble is reported by the next save
                self._beat()


def _require_dead(path: Path) -> None:
    """The kernel knows if a holder on this machine lives. Elsewhere only its beat tells; no clock is trusted."""
    first, start, announced = path.read_bytes(), time.monotonic(), False
    while True:
        now, waited = (
            path.read_bytes(),
            time.monotonic() - start,
        )  # opened anew each time, or NFS answers from its cache
        try:
            claim = json.loads(now)
        except ValueError:  # being written, or its holder was killed before that
            claim = {}
        holder, nearby = claim.get("holder", "a job that is starting"), claim.get("machine") == _machine()
        if nearby:
            with path.open("r+b") as file:
                if _kernel_lock(file.fileno()):
                    return
        if (nearby or now != first) and waited > _LINGER:
            raise InputError(
                f"{path.parent} is in use by another job ({holder}). Stop that one or wait for it, "
                "or choose another log.exp_name, data.seed or train.save_path."
            )
        if waited > SILENCE:
            return
        if waited > _LINGER and not announced:
            print(f"{path.parent} is locked by {holder}. Waiting {SILENCE:g} s for a sign of life.", file=sys.stderr)
            announced = True
        time.sleep(0.1)


def _kernel_lock(descriptor: int) -> bool:
    """Unlike flock's, this lock is not inherited by loader workers."""
    if sys.platform == "win32":
        return False
    try:
        os.lockf(descriptor, os.F_TLOCK, 0)
    except OSError:
        return False
    return True


def _machine() -> str:
    """Containers on different nodes can have one host name."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f"{socket.gethostname()} {boot.read_text().strip() if boot.exists() else ''}"
