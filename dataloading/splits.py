"""A task's training and validation data, and telling whether it has changed since a checkpoint."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Splits:
    """The training and the validation dataset, each with `len` and indexing, or else a `BatchDataset`.

    Indexing may use the global random generators, which are seeded for each sample. A dataset may also have:

    - `describe_sample(index)`, which names a sample in messages.
    - `checksums()`, a dict of numbers by what they cover, such as "labels". A resume is refused if one has changed.
    - `identities()`, a (name, key) pair for each sample. Samples with equal keys on both sides are reported as leakage.
    - `close()`, which releases its open files when training or `evaluate` is over.
    """

    train: Any
    val: Any = None  # None for a run without validation
    notes: list[str] = field(default_factory=list)  # what the log should say about the data

    @property
    def val_samples(self) -> int:
        """The number of validation samples, which is 0 without validation."""
        return 0 if self.val is None else len(self.val)

    @cached_property
    def fingerprint(self) -> dict[str, dict[str, Any]]:
        """The fingerprints of both datasets, as a checkpoint stores them."""
        return {"training": fingerprint(self.train), "validation": fingerprint(() if self.val is None else self.val)}

    def close(self) -> None:
        """Close both datasets."""
        close_dataset(self.train)
        close_dataset(self.val)


def close_dataset(dataset: Any) -> None:
    """Call the dataset's `close`, if it has one.

    Ignite's engines and their handlers form reference cycles that reach the data. Without this, its files would stay
    open, and HDF5 ones locked, until the garbage collector next runs.
    """
    if hasattr(dataset, "close"):
        dataset.close()


def fingerprint(dataset: Any) -> dict[str, Any]:
    """Return the dataset's length and checksums, by which a change of its contents can be noticed."""
    return {"samples": len(dataset), "checksums": dataset.checksums() if hasattr(dataset, "checksums") else {}}


def describe_data_change(stored: dict[str, Any], current: dict[str, Any]) -> str | None:
    """Say how two fingerprints differ, in words that follow "The data", or return None if they agree.

    A checksum that `stored` lacks, as it is from an earlier release, is not compared.
    """
    if stored["samples"] != current["samples"]:
        return f"had {stored['samples']} samples, and now has {current['samples']}"
    changed = [name for name, checksum in stored["checksums"].items() if current["checksums"].get(name) != checksum]
    return f"has other {' and '.join(changed)} than it had" if changed else None
