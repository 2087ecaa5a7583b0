"""The heartbeat: a repeated all-reduce through which the watchdogs of all ranks share their status.

It has a gloo group of its own on any device, as gloo raises the moment that a rank's process dies.
"""

import os
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

# These count calls of `exchange`, which the watchdog makes ten times a second. A limit in seconds would run out while
# a job is suspended.
MAX_SILENT_POLLS = 1200  # without an answer, after which a rank counts as dead: a power cut closes no connection
_POLLS_BETWEEN_BEATS = 10  # while this rank's status stays the same


class Status(NamedTuple):
    """The state of one rank, or field by field the maximum over all ranks."""

    stop_priority: int  # see `Watchdog.stop_priority`
    failed: bool
    busy: bool  # its main thread has not finished yet


class Heartbeat:
    """One rank's end of the heartbeat. All ranks must create it together, and only the watchdog's thread uses it."""

    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self.first_on_node = os.environ["LOCAL_RANK"] == "0"
        self._group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=30))
        self._pending: tuple[Any, torch.Tensor] | None = None  # the all-reduce in progress, and its buffer
        self._polls = 0  # since the last all-reduce began
        self._last_sent = Status(0, failed=False, busy=True)

    def exchange(self, stop_priority: int, *, failed: bool, busy: bool) -> Status | None:
        """Offer this rank's status, and return the maximum over the ranks if an all-reduce has just completed.

        It never waits. It raises RuntimeError if a rank has died or stays silent.
        """
        local = Status(stop_priority, failed, busy)
        combined = None
        self._polls += 1
        if self._pending:
            work, values = self._pending
            if not work.is_completed():
                if self._polls > MAX_SILENT_POLLS:
                    raise RuntimeError("a rank has fallen silent")
                return None
            work.wait()
            combined = Status(*values.tolist())
            self._pending = None
            if combined.failed or not combined.busy:  # every rank sees this result, and none starts another beat
                return combined
        if local != self._last_sent or not local.busy or self._polls >= _POLLS_BETWEEN_BEATS:
            values = torch.tensor(local, dtype=torch.int64)
            self._last_sent = local
            self._polls = 0
            self._pending = dist.all_reduce(values, dist.ReduceOp.MAX, self._group, async_op=True), values
        return combined

    def gather_first[Value](self, value: Value | None) -> Value:
        """Wait for all ranks, and return the value of the lowest rank that has one."""
        values: list[Any] = [None] * dist.get_world_size(self._group)
        dist.all_gather_object(values, value, self._group)
        return next(filter(None, values))

    def barrier(self) -> None:
        """Wait for the watchdogs of all ranks."""
        dist.all_reduce(torch.zeros(1), group=self._group)
