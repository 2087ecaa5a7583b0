"""Running independent jobs on all cores."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from joblib import Parallel, delayed, parallel_config

from unraster.runtime.cpu_threads import usable_cores

_POLL_SECONDS = 0.2


def map_on_cores[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], workers: int | None = None
) -> Iterator[Result]:
    """Yield `function` of each item, in order, from up to `workers` processes. The default is one for each core.

    Both must be picklable. Unlike with multiprocessing, the caller's script needs no `__main__` guard.
    """
    workers = min(workers or usable_cores(), len(items))
    if workers <= 1:
        yield from map(function, items)
        return
    with parallel_config("loky", inner_max_num_threads=1, initializer=_follow_parent, initargs=(os.getpid(),)):
        with _ignore_interrupts():
            results = Parallel(workers, return_as="generator", max_nbytes=None)(map(delayed(function), items))
        yield from results


@contextmanager
def _ignore_interrupts() -> Iterator[None]:
    """Processes that start meanwhile inherit this, and so print no traceback if Ctrl-C comes during their imports."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    if os.name == "posix":  # elsewhere a launcher may stand between the two
        threading.Thread(target=watch, daemon=True).start()
