"""The watchdog: a thread that notices what ends a run, such as a signal, the launcher's death or a rank's failure.

Python runs a signal handler only in the main thread, and not while that waits for another rank or a GPU. So the
handlers do nothing, and this thread reads the signals' numbers from the wake-up socket (`signal.set_wakeup_fd`).
It needs no torch, and starts before torch is imported.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from unraster.errors import RunError, Stopped, format_error, signal_exit_status
from unraster.runtime.distributed import cluster_job
from unraster.runtime.distributed.signals import STOP_SIGNALS, cancel_parent_death_signal

if TYPE_CHECKING:
    from unraster.runtime.distributed.heartbeat import Heartbeat

_POLL_SECONDS = 0.1
_CLEANUP_SECONDS = 3.0  # that a failed run's main thread gets to close its files
_SAME_KEYSTROKE_SECONDS = 1.0  # one Ctrl-C can reach a rank both directly and through its launcher


class StopReason(NamedTuple):
    """Why a run has to stop before it is finished."""

    name: str  # the words that follow "Stopped by"
    exit_status: int
    requeues: bool = False  # whether a SLURM job asks to be run again


ORPHANED = StopReason("the death of its launcher", signal_exit_status(signal.SIGTERM))
TIME_LIMIT = StopReason("the job's time limit", signal_exit_status(STOP_SIGNALS[0]), requeues=True)
_REASON_BY_SIGNAL = {
    signum: StopReason(signum.name, signal_exit_status(signum), requeues=signum.name == "SIGUSR1")
    for signum in STOP_SIGNALS
}
# A reason's index here is its priority. Processes exchange that number, and the highest wins.
STOP_REASONS = (None, ORPHANED, TIME_LIMIT, *_REASON_BY_SIGNAL.values())


class Watchdog:
    """A context manager that runs the watchdog thread, and handles the stop signals while it does.

    Until `arm` is called there is nothing to save, so a reason to stop ends the process at once. After that the
    watchdog only records it, and the trainer polls `stop_priority` between its steps.
    """

    def __init__(self, job: cluster_job.ClusterJob | None = None, shared_priority: Any = None) -> None:
        self.job = job or cluster_job.current()
        self._armed = False
        self._priorities: set[int] = {0}  # a set, as several threads add to it without a lock
        self._shared_priority = shared_priority  # shared memory that a spawning parent writes and its ranks read
        self._is_spawning_parent = False
        self._first_interrupt_at: float | None = None
        self._heartbeat: Heartbeat | None = None
        self._failure: BaseException | None = None
        self._main_thread_done = threading.Event()

    def __enter__(self) -> Self:
        self._wakeup_writer, self._wakeup_reader = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._wakeup_reader.settimeout(_POLL_SECONDS)
        self._previous_wakeup_fd = signal.set_wakeup_fd(self._wakeup_writer.fileno())
        # If SIGHUP is ignored, `nohup` has asked that a closed terminal stops nothing.
        handled = [
            signum for signum in STOP_SIGNALS if signum.name != "SIGHUP" or signal.getsignal(signum) != signal.SIG_IGN
        ]
        self._previous_handlers = {signum: signal.signal(signum, _empty_handler) for signum in handled}
        if hasattr(os, "register_at_fork"):  # or a task's own process pool would stop the run when it is closed
            os.register_at_fork(after_in_child=self._restore_signals)
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._join_thread()
        self._restore_signals()
        self._wakeup_writer.close()
        self._wakeup_reader.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Make unpickling start a watchdog in a spawned rank, before Ignite waits there for the other ranks."""
        return _start_in_spawned_rank, (self.job._replace(launcher_pid=os.getpid()), self._shared_priority)

    @property
    def stop_priority(self) -> int:
        """The index in `STOP_REASONS` of the strongest reason to stop that this process knows of, or 0 for none."""
        return max(self._priorities.copy())

    def request_stop(self, reason: StopReason) -> None:
        """Record a reason to stop. Any thread may call it."""
        self._priorities.add(STOP_REASONS.index(reason))

    def arm(self) -> None:
        """Leave stopping to the trainer from now on, so that it can save first."""
        self._armed = True

    def stop_wanted(self) -> bool:
        """Whether the trainer should break off what it is doing, and save."""
        return self._armed and self.stop_priority > 0

    def relay_to_spawned_ranks(self) -> None:
        """Pass reasons to stop on to the ranks that this process is about to spawn, and do not act on them here."""
        self._shared_priority = multiprocessing.get_context("spawn").RawValue("i")
        self._is_spawning_parent = self._armed = True

    @contextmanager
    def watch_ranks(self, heartbeat: Heartbeat) -> Iterator[None]:
        """Leave the block together with all ranks. If one fails, all processes end with its message and exit status."""
        self._heartbeat = heartbeat
        if self._shared_priority is not None:
            cancel_parent_death_signal()
        try:
            yield
        except BaseException as error:
            self._failure = error  # the thread reports it and ends the process, so the join below never returns
        self._join_thread()
        self._heartbeat = None
        for signum in self._previous_handlers:  # the run is done, and no signal shall make it look otherwise
            signal.signal(signum, signal.SIG_IGN)

    def _join_thread(self) -> None:
        self._main_thread_done.set()
        self._wakeup_writer.send(b"\0")
        self._thread.join()

    def _restore_signals(self) -> None:
        if self._previous_handlers:
            signal.set_wakeup_fd(self._previous_wakeup_fd)
        while self._previous_handlers:
            signal.signal(*self._previous_handlers.popitem())

    def _watch(self) -> None:
        """The thread's loop."""
        while True:
            self._poll_stop_reasons()
            reason = STOP_REASONS[self.stop_priority]
            # A job that will be requeued takes one step first, so that it cannot go round for ever without any.
            if reason and not self._armed and not (reason.requeues and self.job.slurm_id) and not self._failure:
                self._failure = Stopped(f"Stopped by {reason.name}, with nothing new to save.", reason.exit_status)
            if self._heartbeat:
                if not self._exchange_status(self._heartbeat):
                    return
            elif self._failure:
                _exit_now(*format_error(self._failure))
            elif self._main_thread_done.is_set():
                return

    def _poll_stop_reasons(self) -> None:
        """Wait briefly for signals, then record them, the launcher's death and what a spawning parent has passed on."""
        try:
            signums = self._wakeup_reader.recv(64)  # a byte for each signal
        except TimeoutError:
            signums = b""
        if self.job.launcher_pid is not None and os.getppid() != self.job.launcher_pid:
            self.request_stop(ORPHANED)
        for signum in signums:
            # A debugger installs a handler of its own for Ctrl-C.
            if signum not in _REASON_BY_SIGNAL or signal.getsignal(signum) is not _empty_handler:
                continue
            if signum == signal.SIGINT and not self._is_spawning_parent:
                self._first_interrupt_at = self._first_interrupt_at or time.monotonic()
                if time.monotonic() - self._first_interrupt_at > _SAME_KEYSTROKE_SECONDS:
                    _exit_now(signal_exit_status(signum), "Interrupted again: leaving without waiting for the save.")
            self.request_stop(_REASON_BY_SIGNAL[signum])
        if self._is_spawning_parent:
            self._shared_priority.value = self.stop_priority
        elif self._shared_priority is not None:
            self._priorities.add(self._shared_priority.value)

    def _exchange_status(self, heartbeat: Heartbeat) -> bool:
        """Return whether any rank may still be busy. If one has failed or died, end the process instead."""
        try:
            busy = not self._main_thread_done.is_set()  # read first: a rank sets `_failure` before it is done
            status = heartbeat.exchange(self.stop_priority, failed=self._failure is not None, busy=busy)
            if status is None:
                return True
            self._priorities.add(status.stop_priority)
            if not status.failed:
                return status.busy
            local_report = format_error(self._failure, f"Rank {heartbeat.rank} failed:\n") if self._failure else None
            exit_status, message = heartbeat.gather_first(local_report)
            if heartbeat.first_on_node:
                _print_error(message)
            heartbeat.barrier()  # a launcher may kill all ranks as soon as one has ended
        except RuntimeError:
            # A RuntimeError in the main thread is only gloo's report of the same lost rank.
            local_failure = None if isinstance(self._failure, RuntimeError) else self._failure
            lost = f"Rank {heartbeat.rank} lost contact with another rank, which has died. Go on with --resume auto."
            exit_status, message = format_error(local_failure or RunError(lost))
            _print_error(message)
        if self._armed:
            self._main_thread_done.wait(_CLEANUP_SECONDS)
        return _exit_now(exit_status)


def _empty_handler(*_: object) -> None:
    """Python writes a signal to the wake-up socket only if it has a handler."""


def _start_in_spawned_rank(job: cluster_job.ClusterJob, shared_priority: Any) -> Watchdog:
    watchdog = Watchdog(job, shared_priority).__enter__()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)  # the parent has blocked them for the start
    return watchdog


def _print_error(message: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        sys.stderr.write(message + "\n")
        sys.stderr.flush()


def _exit_now(exit_status: int, message: str = "") -> NoReturn:
    """End the process without Python's clean-up, which would wait for the ranks that are gone."""
    if message:
        _print_error(message)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(exit_status)
