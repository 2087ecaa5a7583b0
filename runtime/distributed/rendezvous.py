"""How ranks that a launcher has started find each other, also after torchrun has started them again.

torchrun keeps one key-value store through its restarts, and gloo would read the dead ranks' addresses from it. So the
ranks first agree on a prefix of their own. The restart count cannot serve as one: it differs between nodes.
"""

import functools
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist

PATIENCE = timedelta(minutes=10)  # for the last rank to start; as long as torchrun waits for a node


@functools.cache
def init_method() -> str:
    dist.register_rendezvous_handler("fresh-env", _meet)
    return "fresh-env://"


def _meet(url: str, **_: object) -> Iterator[tuple[dist.Store, int, int]]:
    store, rank, ranks = next(dist.rendezvous("env://", timeout=PATIENCE))
    token = uuid.uuid4().hex
    if rank:
        store.set(f"unraster/asks/{rank}", token)
        token = store.get(f"unraster/answer/{token}").decode()
        store.set(f"unraster/{token}/has/{rank}", "")
    else:
        waiting, end = set(range(1, ranks)), time.monotonic() + PATIENCE.total_seconds()
        # A question may be a dead rank's, and its answer is then never picked up.
        while waiting := {each for each in waiting if not store.check([f"unraster/{token}/has/{each}"])}:
            if time.monotonic() > end:
                raise dist.DistStoreError(f"rank {min(waiting)} did not come")
            for each in waiting:
                store.set(f"unraster/answer/{store.get(f'unraster/asks/{each}').decode()}", token)
            time.sleep(0.02)
    yield dist.PrefixStore(token, store), rank, ranks
