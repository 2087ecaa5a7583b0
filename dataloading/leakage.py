"""Finding the validation samples that are in the training data too."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from unraster.dataloading.sampling import describe_sample
from unraster.dataloading.splits import Splits
from unraster.errors import format_list
from unraster.runtime.seeding import seed_host

_MOST_HASHED = 20_000
_MOST_AT_START = 5000  # training samples; more would keep a run waiting, and are left to `check`


def describe_leakage(splits: Splits) -> str | None:
    """A message that names them, if there are any."""
    if not splits.val_samples:
        return None
    trained = {key for _, key in _identities(splits.train)}
    if not (shared := list(dict.fromkeys(name for name, key in _identities(splits.val) if key in trained))):
        return None
    return (
        f"{len(shared)} validation sample(s) are in the training data too, so scores would flatter: "
        f"{format_list(shared, 5)}. Remove them from one side."
    )


def is_quick_to_compare(splits: Splits) -> bool:
    return hasattr(splits.train, "identities") and len(splits.train) <= _MOST_AT_START


def _identities(dataset: Any) -> Sequence[tuple[str, object]]:
    if hasattr(dataset, "identities"):
        return dataset.identities()
    found = []
    for index in range(min(len(dataset), _MOST_HASHED)):
        seed_host(0)
        leaves = [torch.as_tensor(each).numpy() for each in tree_leaves(dataset[index]) if hasattr(each, "shape")]
        found += [
            (describe_sample(dataset, index), hashlib.sha256(b"".join(each.tobytes() for each in leaves)).digest())
        ] * bool(leaves)
    return found
