"""Naming the output files of a command from its `--out`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from unraster.errors import InputError

NAME_PLACEHOLDER = "{name}"  # in `--out`, this stands for each input's name


def require_suffix(out: Path, allowed: Sequence[str]) -> str:
    """Return the lower-case suffix of `out`, or raise an InputError if it is not among `allowed`."""
    suffix = out.suffix.lower()
    if suffix not in allowed:
        raise InputError(f"{out}: the suffix picks the format, so end the name with one of {', '.join(allowed)}.")
    return suffix


def name_output_files(out: Path, names: Sequence[str], shareable: bool) -> list[Path]:
    """Return the output file of each named result.

    A result's name replaces {name} in `out`. Without that, all results go to `out` itself if there is only one or the
    file is `shareable`; otherwise each name is appended to the stem.
    """
    if NAME_PLACEHOLDER in str(out):
        paths = [Path(str(out).replace(NAME_PLACEHOLDER, name)) for name in names]
    elif len(names) == 1 or shareable:
        return [out] * len(names)
    else:
        paths = [out.with_stem(f"{out.stem}_{name}") for name in names]
    require_distinct_names(names, out)
    return paths


def require_distinct_names(names: Sequence[str], out: Path) -> None:
    """Raise an InputError if two results that are to be written to `out` have the same name."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two inputs are named {repeated[0]!r}, and {out} tells their results by name. Rename one.")


def make_numbered_names(count: int) -> list[str]:
    """Return the numbers from 0 to `count` - 1 as names, padded with zeros to one width."""
    width = len(str(count - 1))
    return [f"{number:0{width}}" for number in range(count)]


def format_path_range(paths: Sequence[Path]) -> str:
    """Name the written files in a message, by the first and the last."""
    return str(paths[0]) if paths[0] == paths[-1] else f"{paths[0]} ... {paths[-1].name}"
