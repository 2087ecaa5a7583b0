"""Finding the validation samples that are in the training data too."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch

from unraster.dataloading.sampling import describe_sample
from unraster.dataloading.splits import Splits
from unraster.errors import format_list
from unraster.runtime.nested import leaves_in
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


def sample_digest(dataset: Any, index: int) -> bytes | None:
    """Return a hash of the arrays and tensors in a sample, read with a fixed seed. None if it has none."""
    seed_host(0)
    arrays = [torch.as_tensor(leaf).numpy() for leaf in leaves_in(dataset[index]) if hasattr(leaf, "shape")]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest() if arrays else None


def _identities(dataset: Any) -> Sequence[tuple[str, object]]:
    if hasattr(dataset, "identities"):
        return dataset.identities()
    digests = {index: sample_digest(dataset, index) for index in range(min(len(dataset), _MOST_HASHED))}
    return [(describe_sample(dataset, index), digest) for index, digest in digests.items() if digest]
