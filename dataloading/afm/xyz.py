"""Parsing XYZ text, for the molecules to simulate and for the labels in tar shards.

ASE's readers do not serve: they drop the charge column, and stop in silence at an empty line between frames.
"""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.elements import SYMBOLS, element_symbol
from unraster.errors import InputError
from unraster.runtime.spreadsheets import parse_number, split_values

_QM9_FOOTER = 3  # lines after the atoms: frequencies, SMILES and InChI
_MAX_CHARGE = 4.0  # e
_PUNCTUATION = re.compile("[,;\"']")


class XyzColumns(NamedTuple):
    """Which words of a line hold what, counted from 0."""

    element: int = 0
    x: int = 1  # y and z follow it
    charge: int | None = 4


class XyzFrame(NamedTuple):
    """One molecule of an XYZ file, with its atoms still as text."""

    source: str  # the file, for messages
    line_number: int  # of its first line, from 1
    comment: str
    atom_lines: Sequence[str]

    @property
    def location(self) -> str:
        """The file and the line, for messages."""
        return f"{self.source}, line {self.line_number}"

    def parse_atoms(self, columns: XyzColumns, *, strict: bool) -> NDArray[np.float64]:
        """Return (N, 5): x, y and z in angstrom, the charge or 0, and the atomic number.

        `strict` refuses a line that lacks its charge, a charge that is too large to be one, and NaN or infinity.
        """
        rows = []
        for line_number, line in enumerate(self.atom_lines, self.line_number + 2):
            try:
                rows.append(_parse_atom(split_line(line), columns, strict))
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"{self.source}, line {line_number}: {line!r} is not an atom ({error}). "
                    "Write: element x y z [charge]"
                ) from None
        return np.array(rows, np.float64).reshape(-1, 5)


def split_frames(lines: Sequence[str], source: str) -> Iterator[XyzFrame]:
    """Yield the frames of an XYZ file's lines. Empty lines between them, and the footers of QM9, are passed over."""
    start = 0
    while start < len(lines):
        first_line = lines[start].strip()
        if not first_line:
            start += 1
            continue
        location = f"{source}, line {start + 1}"
        if not first_line.removeprefix("+").isdecimal():
            raise InputError(f"{location}: a frame starts with its number of atoms, but this line is {lines[start]!r}.")
        end = start + 2 + int(first_line)
        if end > len(lines):
            raise InputError(f"{location}: the file ends before this frame's {first_line} atoms do. Copy it again.")
        comment = lines[start + 1]
        yield XyzFrame(source, start + 1, comment, lines[start + 2 : end])
        start = end + _QM9_FOOTER if comment.startswith("gdb ") else end


def split_line(line: str) -> list[str]:
    """Return the words of an atom's line. Most lines have no punctuation, and are split far quicker."""
    return split_values(line) if _PUNCTUATION.search(line) else line.split()


def _parse_atom(words: list[str], columns: XyzColumns, strict: bool) -> tuple[float, ...]:
    number = _atomic_number(words[columns.element])
    x = parse_number(words[columns.x])
    y = parse_number(words[columns.x + 1])
    z = parse_number(words[columns.x + 2])
    charge = 0.0
    if columns.charge is not None and (strict or columns.charge < len(words)):
        charge = parse_number(words[columns.charge])
    if strict and not all(map(math.isfinite, (x, y, z, charge))):
        raise ValueError("a number is NaN or infinite")
    if strict and abs(charge) > _MAX_CHARGE:
        raise ValueError("no partial charge is that large")
    return x, y, z, charge, number


@functools.cache
def _atomic_number(element: str) -> int:
    return SYMBOLS.index(element_symbol(element))
