"""A task's training and validation data, and telling whether it has changed since a checkpoint."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Ignite takes a second to import, and prediction does without
    pass


@dataclass(frozen=True)
class Splits:
    """Two map-style datasets or `BatchDataset`s. A map-style one may use the global random generators freely.

    A dataset may have `describe_sample(index)`, to name a sample in messages, and `checksums()`, a dict of numbers by
    what they cover ("labels"), for a resume to tell that its contents have changed. For `check`,
    `identities()` gives pairs of a name and a key, which is equal for samples that must not be on both sides.
    """

    train: Any
    val: Any = None  # None for a run without validation
    notes: list[str] = field(default_factory=list)  # what the log should say about the data

    @property
    def val_samples(self) -> int:
        return 0 if self.val is None else len(self.val)

    @cached_property
    def fingerprint(self) -> dict[str, dict[str, Any]]:
        return {"training": fingerprint(self.train), "validation": fingerprint(() if self.val is None else self.val)}


def fingerprint(data: Any) -> dict[str, Any]:
    return {"samples": len(data), "checksums": data.checksums() if hasattr(data, "checksums") else {}}


def describe_data_change(was: dict[str, Any], now: dict[str, Any]) -> str | None:
    """How two fingerprints differ. A checksum that an earlier release did not store is not compared."""
    if was["samples"] != now["samples"]:
        return f"had {was['samples']} samples, and now has {now['samples']}"
    differing = [name for name, value in was["checksums"].items() if now["checksums"].get(name) != value]
    return f"has other {' and '.join(differing)} than it had" if differing else None
