"""The sentries' own line between the ranks. It is gloo's on any device, and so breaks the moment a rank dies."""

import os
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

# A node that loses power closes no connection. Counted in calls, not seconds, so that a suspended job wakes unharmed.
PATIENCE = 1200
_QUIET = 10  # calls between two rounds while a rank has nothing new to tell


class Status(NamedTuple):
    """The highest value of any rank."""

    level: int
    failed: bool
    busy: bool


class Heartbeat:
    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self.first_on_node = os.environ["LOCAL_RANK"] == "0"
        self._group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=30))
        self._round: tuple[Any, torch.Tensor] | None = None
        self._calls = 0  # since the last round began
        self._told = Status(0, failed=False, busy=True)

    def exchange(self, level: int, *, failed: bool, busy: bool) -> Status | None:
        """Never waits: None until all ranks have answered. Raises RuntimeError if one never will."""
        news, own = None, Status(level, failed, busy)
        self._calls += 1
        if self._round:
            work, values = self._round
            if not work.is_completed():
                if self._calls > PATIENCE:
                    raise RuntimeError("a rank has fallen silent")
                return None
            work.wait()
            news, self._round = Status(*values.tolist()), None
        over = news is not None and (news.failed or not news.busy)
        if not over and (own != self._told or not busy or self._calls >= _QUIET):
            values, self._told, self._calls = torch.tensor(own, dtype=torch.int64), own, 0
            self._round = dist.all_reduce(values, dist.ReduceOp.MAX, self._group, async_op=True), values
        return news

    def first[Value](self, value: Value | None) -> Value:
        """The value of the lowest rank that has one."""
        values: list[Any] = [None] * dist.get_world_size(self._group)
        dist.all_gather_object(values, value, self._group)
        return next(filter(None, values))

    def meet(self) -> None:
        dist.all_reduce(torch.zeros(1), group=self._group)
