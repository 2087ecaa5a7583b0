"""Formats of instruments that have no well-kept reader. They are recognised, to tell the user what to export."""

from collections.abc import Sequence
from pathlib import Path

from unraster.dataloading.afm.readers.base import FORMATS, ReadOptions, Source, StackFile, StackFormat
from unraster.errors import InputError

_SIGNATURES = {
    "a Createc scan": (b"[Parameter]", b"[Paramet32]", b"[Paramco30]", b"[Paramco32]"),
    "an RHK scan": ("STiMage".encode("utf-16-le"), b"STiMage"),
    "a WSxM image": (b"SxM Image file",),
}
_HEAD_BYTES = 80


@FORMATS.register("unsupported")
class UnsupportedFormat(StackFormat):
    """Known by the first bytes, as WSxM has a suffix for each channel, and many programs share Createc's .dat."""

    suffixes = ()
    one_file_per_height = True
    priority = -7  # any export beside them is read

    def matches(self, path: Path) -> bool:
        return identify_unsupported(path) is not None

    def select_files(self, files: Sequence[Path]) -> list[Path]:
        return list(filter(self.matches, files))

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        file = source.slice_files[0]
        raise InputError(
            f"{file} is {identify_unsupported(file)}, which unraster does not read. Open it in Gwyddion, and save its "
            "frequency shift as .gsf or .gwy. A text matrix of that channel serves too."
        )


def identify_unsupported(path: Path) -> str | None:
    """Return what the file `path` is, as in "a Createc scan", if it is of one of these formats."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:  # which is reported by the format that is tried instead
        return None
    return next((name for name, marks in _SIGNATURES.items() if any(mark in head for mark in marks)), None)
