"""A thread that watches for what ends a run: a signal, the launcher's death, another rank's failure.

Python runs a signal handler only in the main thread, and not while that waits for another rank or a GPU. So the
handlers do nothing, and this thread reads the signals' numbers from the wake-up socket. It needs no torch, and starts
before torch is imported.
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

from unraster.errors import RunError, Stopped, format_error
from unraster.runtime.distributed import cluster_job
from unraster.runtime.distributed.signals import STOP_SIGNALS, cancel_parent_death_signal

if TYPE_CHECKING:
    from unraster.runtime.distributed.heartbeat import Heartbeat

TICK = 0.1  # seconds
_UNWINDING = 3.0  # seconds that a failed run's main thread gets to close its files
_SAME_KEYSTROKE = 1.0  # seconds; one Ctrl-C can reach a rank both directly and through its launcher


class StopReason(NamedTuple):
    name: str
    exit_status: int
    requeues: bool = False


ORPHANED = StopReason("the death of its launcher", 128 + signal.SIGTERM)
TIME_LIMIT = StopReason("the job's time limit", 128 + STOP_SIGNALS[0], requeues=True)
_SIGNALLED = {each: StopReason(each.name, 128 + each, requeues=each.name == "SIGUSR1") for each in STOP_SIGNALS}
# A cause travels between processes as its place here, and the highest wins.
STOP_REASONS = (None, ORPHANED, TIME_LIMIT, *_SIGNALLED.values())


class Watchdog:
    """Until `arm` there is nothing to save, and a cause ends the process at once. Then the trainer asks for it."""

    def __init__(self, job: cluster_job.ClusterJob | None = None, relay: Any = None) -> None:
        self.job = job or cluster_job.current()
        self.armed = False
        self._causes: set[int] = {0}
        self._relay = relay  # shared memory, through which a spawning parent passes its cause on
        self._spawning = False
        self._first_interrupt: float | None = None
        self._heartbeat: Heartbeat | None = None
        self._failure: BaseException | None = None
        self._left = threading.Event()

    def __enter__(self) -> Self:
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._ear.settimeout(TICK)
        self._earlier_bell = signal.set_wakeup_fd(self._bell.fileno())
        # `nohup` has asked that a closed terminal stops nothing.
        wanted = [each for each in STOP_SIGNALS if each.name != "SIGHUP" or signal.getsignal(each) != signal.SIG_IGN]
        self._earlier = {each: signal.signal(each, _heard) for each in wanted}
        if hasattr(os, "register_at_fork"):  # or a task's own process pool would stop the run when it is closed
            os.register_at_fork(after_in_child=self._restore_signals)
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()
        self._restore_signals()
        self._bell.close()
        self._ear.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickled in a spawned rank, it starts to watch there, before Ignite waits for the other ranks."""
        return _in_spawned_rank, (self.job._replace(launcher=os.getpid()), self._relay)

    @property
    def stop_priority(self) -> int:
        """The place in CAUSES of the strongest reason to stop that this process has heard of."""
        return max(self._causes.copy())

    def request(self, cause: StopReason) -> None:
        self._causes.add(STOP_REASONS.index(cause))

    def arm(self) -> None:
        self.armed = True

    def stop_wanted(self) -> bool:
        return self.armed and self.stop_priority > 0

    def pass_on_to_spawned_ranks(self) -> None:
        self._relay = multiprocessing.get_context("spawn").RawValue("i")
        self._spawning = self.armed = True

    @contextmanager
    def among(self, heartbeat: Heartbeat) -> Iterator[None]:
        """Leave the block together with all ranks. If one fails, all processes end with its message and status."""
        self._heartbeat = heartbeat
        if self._relay is not None:
            cancel_parent_death_signal()
        try:
            yield
        except BaseException as error:
            self._failure = error
        self._leave()
        self._heartbeat = None
        for each in self._earlier:  # the run is done, and no signal shall make it look otherwise
            signal.signal(each, signal.SIG_IGN)

    def _leave(self) -> None:
        self._left.set()
        self._bell.send(b"\0")
        self._thread.join()

    def _restore_signals(self) -> None:
        if self._earlier:
            signal.set_wakeup_fd(self._earlier_bell)
        while self._earlier:
            signal.signal(*self._earlier.popitem())

    def _watch(self) -> None:
        while True:
            self._listen()
            cause = STOP_REASONS[self.stop_priority]
            # A job that will be requeued takes one step first, so that it cannot go round for ever without any.
            if cause and not self.armed and not (cause.requeues and self.job.slurm) and not self._failure:
                self._failure = Stopped(f"Stopped by {cause.name}, with nothing new to save.", cause.exit_status)
            if self._heartbeat:
                if not self._confer(self._heartbeat):
                    return
            elif self._failure:
                _end(*format_error(self._failure))
            elif self._left.is_set():
                return

    def _listen(self) -> None:
        try:
            numbers = self._ear.recv(64)
        except TimeoutError:
            numbers = b""
        if self.job.launcher is not None and os.getppid() != self.job.launcher:
            self.request(ORPHANED)
        for number in numbers:
            if number not in _SIGNALLED or signal.getsignal(number) is not _heard:  # a debugger takes Ctrl-C
                continue
            if number == signal.SIGINT and not self._spawning:
                self._first_interrupt = self._first_interrupt or time.monotonic()
                if time.monotonic() - self._first_interrupt > _SAME_KEYSTROKE:
                    _end(128 + number, "Interrupted again: leaving without waiting for the save.")
            self.request(_SIGNALLED[number])
        if self._spawning:
            self._relay.value = self.stop_priority
        elif self._relay is not None:
            self._causes.add(self._relay.value)

    def _confer(self, heartbeat: Heartbeat) -> bool:
        """Exchange news with the other ranks. False once all have finished."""
        try:
            busy = not self._left.is_set()  # read first: a rank that fails notes that before it leaves
            news = heartbeat.exchange(self.stop_priority, failed=self._failure is not None, busy=busy)
            if news is None:
                return True
            self._causes.add(news.level)
            if not news.failed:
                return news.busy
            heading = f"Rank {heartbeat.rank} failed:\n"
            status, message = heartbeat.first(format_error(self._failure, heading) if self._failure else None)
            if heartbeat.first_on_node:
                _say(message)
            heartbeat.meet()  # a launcher may kill all ranks as soon as one has ended
        except RuntimeError:
            # The main thread's own RuntimeError is gloo's word for the same loss.
            own = None if isinstance(self._failure, RuntimeError) else self._failure
            lost = f"Rank {heartbeat.rank} lost contact with another rank, which has died. Go on with --resume auto."
            status, message = format_error(own or RunError(lost))
            _say(message)
        if self.armed:
            self._left.wait(_UNWINDING)
        return _end(status)


def _heard(*_: object) -> None:
    """Python writes a signal to the wake-up socket only if it has a handler."""


def _in_spawned_rank(job: cluster_job.ClusterJob, relay: Any) -> Watchdog:
    watchdog = Watchdog(job, relay).__enter__()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    return watchdog


def _say(message: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        sys.stderr.write(message + "\n")
        sys.stderr.flush()


def _end(status: int, message: str = "") -> NoReturn:
    """Without Python's clean-up, which would wait for the ranks that are gone."""
    if message:
        _say(message)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
