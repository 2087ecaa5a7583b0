"""The rendezvous: how ranks that a launcher has started find each other, also after torchrun has restarted them.

torchrun keeps one key-value store through its restarts, and gloo would read the dead ranks' addresses from it. So the
ranks first agree on a new prefix for their keys. The restart count cannot serve as one: it differs between nodes.
"""

import functools
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist

_TIMEOUT = timedelta(minutes=10)  # for the last rank to start; as long as torchrun waits for a node
_POLL_SECONDS = 0.02


@functools.cache
def init_method() -> str:
    """Register this rendezvous with torch, and return the `init_method` of `init_process_group` that selects it."""
    dist.register_rendezvous_handler("fresh-env", _rendezvous)
    return "fresh-env://"


def _rendezvous(url: str, **_: object) -> Iterator[tuple[dist.Store, int, int]]:
    store, rank, world_size = next(dist.rendezvous("env://", timeout=_TIMEOUT))
    prefix = _hand_out_prefix(store, world_size) if rank == 0 else _request_prefix(store, rank)
    yield dist.PrefixStore(prefix, store), rank, world_size


def _request_prefix(store: dist.Store, rank: int) -> str:
    """Ask rank 0 for the prefix. The request has a random id, so that an answer from before a restart is never read."""
    request_id = uuid.uuid4().hex
    store.set(f"unraster/request/{rank}", request_id)
    prefix = store.get(f"unraster/answer/{request_id}").decode()
    store.set(f"unraster/{prefix}/confirmed/{rank}", "")
    return prefix


def _hand_out_prefix(store: dist.Store, world_size: int) -> str:
    """Draw a prefix, and answer requests until each rank has confirmed it: a request may be a dead rank's."""
    prefix = uuid.uuid4().hex
    deadline = time.monotonic() + _TIMEOUT.total_seconds()
    waiting = set(range(1, world_size))
    while waiting := {rank for rank in waiting if not store.check([f"unraster/{prefix}/confirmed/{rank}"])}:
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"rank {min(waiting)} did not come")
        for rank in waiting:
            request_id = store.get(f"unraster/request/{rank}").decode()
            store.set(f"unraster/answer/{request_id}", prefix)
        time.sleep(_POLL_SECONDS)
    return prefix
