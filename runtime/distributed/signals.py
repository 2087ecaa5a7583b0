"""The signals that ask a run to stop, and keeping them from processes that must not die of them."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import BaseContext

from unraster.errors import Terminated, signal_exit_status

# In rising priority. SIGUSR1 requeues a SLURM job, and comes first because a job that was cancelled must not requeue.
STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGUSR1", "SIGHUP", "SIGINT", "SIGTERM") if hasattr(signal, name)
)

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h
_WORKER_POLL_SECONDS = 0.2


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Block the stop signals. A process that is started meanwhile inherits that, until it has set up its handlers."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def raise_on_stop_signals() -> Iterator[None]:
    """Make the stop signals that have no handler raise `Terminated` inside the block.

    By default SIGTERM and SIGHUP end Python without its clean-up, which would leave partial files behind.
    """
    pid = os.getpid()

    def raise_terminated(signum: int, _: object) -> None:
        if os.getpid() != pid:  # a fork, such as a task's process pool, dies as it would have
            os._exit(signal_exit_status(signum))
        raise Terminated(signal.Signals(signum))

    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set handlers
    unhandled = [signum for signum in STOP_SIGNALS if in_main_thread and signal.getsignal(signum) == signal.SIG_DFL]
    for signum in unhandled:
        signal.signal(signum, raise_terminated)
    try:
        yield
    finally:
        for signum in unhandled:
            if signal.getsignal(signum) is raise_terminated:
                signal.signal(signum, signal.SIG_DFL)


def cancel_parent_death_signal() -> None:
    """Undo torch's request that a spawned rank gets SIGINT when its parent dies, which would look like a Ctrl-C."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(0))


def loader_fork_context() -> BaseContext:
    """Return a multiprocessing context whose loader workers end only when their rank terminates them or dies.

    A signal to the whole job reaches the workers too, and their death would raise in the rank while it saves.
    """
    from multiprocessing.context import ForkContext, ForkProcess  # Windows has neither

    class Worker(ForkProcess):
        def start(self) -> None:
            with block_stop_signals():
                super().start()

        def run(self) -> None:
            threading.Thread(target=_exit_with_parent, daemon=True).start()
            super().run()

    class Context(ForkContext):
        Process = Worker

    return Context()


def _exit_with_parent() -> None:
    """End this worker once its parent has died or sent SIGTERM. The signal stays blocked, so its sender can be read."""
    parent = multiprocessing.parent_process()
    while parent and os.getppid() == parent.pid:
        received = signal.sigtimedwait({signal.SIGTERM}, _WORKER_POLL_SECONDS)
        if received and received.si_pid == parent.pid:
            break
    os._exit(0)
