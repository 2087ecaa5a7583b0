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

from unraster.errors import Terminated

# Where several arrive, the later in this list is the one obeyed: a job that was cancelled must not requeue.
STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGUSR1", "SIGHUP", "SIGINT", "SIGTERM") if hasattr(signal, name)
)

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """A process that is started in this block begins with the stop signals blocked, so none can hit it unprepared."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def raise_on_stop_signals() -> Iterator[None]:
    """By default SIGTERM and SIGHUP end Python without its clean-up, which would leave partial files behind."""
    process = os.getpid()

    def end(number: int, _: object) -> None:
        if os.getpid() != process:  # a fork, such as a task's process pool, dies as it would have
            os._exit(128 + number)
        raise Terminated(signal.Signals(number))

    in_main = threading.current_thread() is threading.main_thread()
    unhandled = [each for each in STOP_SIGNALS if in_main and signal.getsignal(each) == signal.SIG_DFL]
    for each in unhandled:
        signal.signal(each, end)
    try:
        yield
    finally:
        for each in unhandled:
            if signal.getsignal(each) is end:
                signal.signal(each, signal.SIG_DFL)


def cancel_parent_death_signal() -> None:
    """torch has a spawned rank sent SIGINT as its parent starts to die, before that can be told from a Ctrl-C."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(0))


def loader_fork_context() -> BaseContext:
    """Makes loader workers that end when their rank says so or dies, and for nobody else's signal.

    A signal to the whole job reaches them too, and their death would raise in the rank while it saves.
    """
    from multiprocessing.context import ForkContext, ForkProcess  # Windows has neither

    class Worker(ForkProcess):
        def start(self) -> None:
            with block_stop_signals():
                super().start()

        def run(self) -> None:
            threading.Thread(target=_obey_only_parent, daemon=True).start()
            super().run()

    class Context(ForkContext):
        Process = Worker

    return Context()


def _obey_only_parent() -> None:
    parent = multiprocessing.parent_process()
    while parent and os.getppid() == parent.pid:
        sent = signal.sigtimedwait({signal.SIGTERM}, 0.2)
        if sent and sent.si_pid == parent.pid:
            break
    os._exit(0)
