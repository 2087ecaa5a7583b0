"""Finding data leakage: validation samples that are in the training data too."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch

from unraster.dataloading.sampling import describe_sample
from unraster.dataloading.splits import Splits
from unraster.errors import format_list
from unraster.runtime.nested import leaves_in
from unraster.runtime.seeding import seed_host

_MAX_HASHED_SAMPLES = 20_000  # of each side, in a dataset without `identities`
_MAX_SAMPLES_AT_START = 5000  # comparing more training samples would delay a run, and is left to `unraster check`


def describe_leakage(splits: Splits) -> str | None:
    """Return a message that names the validation samples that are also trained on, or None if there are none."""
    if not splits.val_samples:
        return None
    training_keys = {key for _, key in _identities(splits.train)}
    leaked = list(dict.fromkeys(name for name, key in _identities(splits.val) if key in training_keys))
    if not leaked:
        return None
    return (
        f"{len(leaked)} validation sample(s) are in the training data too, so scores would be too high: "
        f"{format_list(leaked, 5)}. Remove them from one side."
    )


def is_quick_to_compare(splits: Splits) -> bool:
    """Whether `describe_leakage` is fast enough to be run at the start of training."""
    return hasattr(splits.train, "identities") and len(splits.train) <= _MAX_SAMPLES_AT_START


def sample_digest(dataset: Any, index: int) -> bytes | None:
    """Return a hash of the arrays and tensors in a sample, read with a fixed seed. None if it has none."""
    seed_host(0)
    arrays = [torch.as_tensor(leaf).numpy() for leaf in leaves_in(dataset[index]) if hasattr(leaf, "shape")]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest() if arrays else None


def _identities(dataset: Any) -> Sequence[tuple[str, object]]:
    """Return a name for each sample, and a key that is equal for samples that must not be on both sides."""
    if hasattr(dataset, "identities"):
        return dataset.identities()
    digests = {index: sample_digest(dataset, index) for index in range(min(len(dataset), _MAX_HASHED_SAMPLES))}
    return [(describe_sample(dataset, index), digest) for index, digest in digests.items() if digest]
