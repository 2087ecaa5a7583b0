"""A run of predicted graphs into the files that `--out` names."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from ..runtime.files import replacing
from .drawing import Overlay, save_overlay
from .files import TEXT_FORMATS

SUFFIXES = (*TEXT_FORMATS, ".png")
_ONE_GRAPH = (".json", ".png")


def write_graphs(overlays: Iterable[Overlay], count: int, out: Path) -> str:
    """Write `count` graphs, and say where. Several in a format that holds one go to numbered files."""
    suffix = out.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"--out {out}: the suffix picks the format, so end the name with one of {', '.join(SUFFIXES)}."
        )
    if suffix not in _ONE_GRAPH or count == 1:
        _write_file(overlays, out, suffix)
        return str(out)

    def numbered(number: int) -> Path:
        return out.with_stem(f"{out.stem}_{number:0{len(str(count - 1))}}")

    for number, overlay in enumerate(overlays):
        _write_file([overlay], numbered(number), suffix)
    return f"{numbered(0)} ... {numbered(count - 1).name}"


def _write_file(overlays: Iterable[Overlay], path: Path, suffix: str) -> None:
    with replacing(path) as partial, partial.open("wb") as stream:
        for overlay in overlays:
            if suffix == ".png":
                save_overlay(overlay, stream)
            else:
                stream.write(TEXT_FORMATS[suffix](overlay.graph).encode())
