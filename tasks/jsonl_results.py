"""Continuing a .jsonl file of predictions, for `predict --skip-existing`."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from unraster.errors import InputError
from unraster.runtime.files import atomic_write

type ResultKey = tuple[str, object]  # an input's absolute path, and the index of a sample in it or None


def result_key(source: Path, index: object) -> ResultKey:
    """Return what identifies the result for sample `index` of the input `source`, however its path is spelled."""
    return os.path.abspath(source), index  # noqa: PTH100 (it also takes `..` out, and follows no link)


def index_results(path: Path) -> Iterator[tuple[ResultKey, int]]:
    """Yield the key of each line in a .jsonl file of results, and the byte offset at which the line starts."""
    with path.open("rb") as file:
        while line := file.readline():
            try:
                record = json.loads(line)
                attributes = record.get("graph", record)
                source = Path(attributes["source"])
            except ValueError, KeyError, AttributeError, TypeError, RecursionError:
                raise InputError(
                    f"{path} is not what predict writes, so it cannot be continued. Choose another --out."
                ) from None
            # A source may also be a group within a file, such as scans.h5/test.
            if not source.is_absolute() and not source.exists() and not source.parent.is_file():
                raise InputError(
                    f"{path} has a result for {source}, which is not found from this working folder. Continue from "
                    "the folder in which it was begun, or choose another --out."
                )
            yield result_key(source, attributes.get("index")), file.tell() - len(line)


def merge_results(out: Path, additions: Path, order: Iterable[ResultKey]) -> None:
    """Add the lines of `additions` to `out`, with all sorted as their keys are in `order`. Other lines come first."""
    positions = {key: position for position, key in enumerate(order)}
    lines = [
        (positions.get(key, -1), is_new, offset)
        for is_new, path in ((False, out), (True, additions))
        for key, offset in index_results(path)
    ]
    with atomic_write(out) as partial, partial.open("wb") as merged, out.open("rb") as old, additions.open("rb") as new:
        for _, is_new, offset in sorted(lines):
            file = new if is_new else old
            file.seek(offset)
            merged.write(file.readline().rstrip(b"\r\n") + b"\n")
