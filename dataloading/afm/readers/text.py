"""Images as rows of numbers, as Gwyddion, WSxM, NumPy and spreadsheets write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import FORMATS, MIN_SIDE, ReadOptions
from unraster.dataloading.afm.readers.channels import Channel, find_frequency_shifts
from unraster.dataloading.afm.readers.slices import Slice, SliceFormat
from unraster.dataloading.afm.readers.unfinished import mark_filled_lines
from unraster.dataloading.afm.readers.units import ANGSTROMS_PER_UNIT
from unraster.dataloading.afm.readers.unsupported import identify_unsupported
from unraster.errors import InputError
from unraster.runtime.spreadsheets import is_missing, parse_number, split_values

_MAX_HEADER_LINES = 500  # that are looked through to tell a matrix from other text in its folder
_LABEL_ROUNDING = 0.1  # the share by which the steps between the numbers or positions of rows may differ
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #DIV/0!
_EXPORT = "Export the frequency shift alone as a matrix, with a line of numbers for each line of the scan."


@FORMATS.register("text")
class TextFormat(SliceFormat):
    """One image in a file, with its top line first. The headers of Gwyddion and WSxM give its size."""

    suffixes = (".txt", ".csv", ".tsv", ".dat")
    priority = -3

    def matches(self, path: Path) -> bool:
        return super().matches(path) and identify_unsupported(path) is None

    def select_files(self, files: Sequence[Path]) -> list[Path]:
        """Notes and spectra have the same suffixes. An empty file is taken for a slice, so that it is reported."""
        candidates = list(filter(self.matches, files))
        matrices = list(filter(_has_row_of_numbers, candidates))
        suffixes = {file.suffix for file in matrices}
        return [file for file in candidates if file in matrices or (file.suffix in suffixes and _is_empty(file))]

    def read(self, path: Path, options: ReadOptions) -> list[Slice]:
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
        if "\0" in text:
            raise InputError(f"{path} is not text in UTF-8, but binary or UTF-16. Save it as plain text or CSV.")
        header, rows = _split_header(path, text.splitlines())
        matrix, note = _to_matrix(path, rows)
        unit = _find_field(header, "Value units") or _split_quantity(_find_field(header, "Z Amplitude"))[1]
        find_frequency_shifts(path, [Channel(_find_field(header, "Channel"), unit)], _EXPORT)
        if "WSxM" in header:
            matrix = matrix[::-1, ::-1]  # it starts at the bottom right
        return [Slice(path.name, mark_filled_lines(np.rot90(matrix, -1)), _find_size(header), note=note)]


def _is_empty(path: Path) -> bool:
    return not path.is_file() or path.stat().st_size == 0


def _has_row_of_numbers(path: Path) -> bool:
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as lines:
        # Without its zero bytes UTF-16 is recognised too, so that `read` can say what is wrong with it.
        return any(_is_row(_split_cells(line.replace("\0", ""))) for line in islice(lines, _MAX_HEADER_LINES))
    return False


def _split_cells(line: str) -> list[str]:
    """A spreadsheet puts quotes round a number with a decimal comma, if commas also separate its cells."""
    return split_values(re.sub(r'"(-?\d+),(\d[\deE+-]*)"', r"\1.\2", line))


def _parse_cell(cell: str) -> float | None:
    try:
        return parse_number(cell)
    except ValueError:
        return np.nan if is_missing(cell) else None


def _is_row(cells: list[str]) -> bool:
    """Whether a line is mostly numbers, and enough of them for a line of a scan."""
    numbers = sum(_parse_cell(cell) is not None for cell in cells)
    return numbers >= max(MIN_SIDE, len(cells) / 2) and not _COMMENT.match(cells[0])


def _split_header(path: Path, lines: list[str]) -> tuple[str, dict[int, list[str]]]:
    """Return the text above the matrix, and the cells of each line from there on that has any, by its number."""
    cells = [_split_cells(line) for line in lines]
    start = next((index for index, row in enumerate(cells) if _is_row(row)), None)
    if start is None:
        raise InputError(f"{path} has no line of {MIN_SIDE} or more numbers. {_EXPORT}")
    rows = {number: row for number, row in enumerate(cells[start:], start + 1) if row and not _COMMENT.match(row[0])}
    return "\n".join(lines[:start]), rows


def _to_matrix(path: Path, rows: dict[int, list[str]]) -> tuple[NDArray[np.float64], str]:
    """Return the (lines, columns) values without a first row or column that only labels them, and a note on that."""
    numbers = list(rows)
    block_starts = [0, *(1 + np.flatnonzero(np.diff(numbers) > 1))]
    sizes = np.diff([*block_starts, len(numbers)])
    if len(tall := np.flatnonzero(sizes >= MIN_SIDE)) > 1:
        line = numbers[block_starts[tall[1]]]
        raise InputError(f"{path}: after a gap, another matrix seems to begin in line {line}. {_EXPORT}")

    values = [[_parse_cell(cell) for cell in row] for row in rows.values()]
    labels = []
    if _are_labels(values[0][1:]):  # the corner may be empty, or hold anything
        labels.append("row")
        numbers, values = numbers[1:], values[1:]
    for number, row in zip(numbers, values, strict=True):
        if None in row:
            cell = rows[number][row.index(None)]
            raise InputError(f"{path}: line {number} has {cell[:40]!r}, which is not a number. Mend or remove it.")
        if len(row) != len(values[0]):
            raise InputError(
                f"{path}: line {number} has {len(row)} numbers, and line {numbers[0]} has {len(values[0])}. Check "
                "that the file is whole, and that no cell is empty."
            )
    if len(values) < MIN_SIDE:
        raise InputError(f"{path} has {len(values)} line(s) of numbers, and a scan needs {MIN_SIDE}. {_EXPORT}")
    if _are_labels([row[0] for row in values]):
        labels.append("column")
        values = [row[1:] for row in values]
    note = f"the numbers in the first {' and '.join(labels)} change in even steps, and are left out as labels."
    return np.array(values, np.float64), note if labels else ""


def _are_labels(cells: Sequence[float | None]) -> bool:
    steps = np.diff(np.array(cells, np.float64))
    return bool(steps.all() and np.allclose(steps, steps.mean(), rtol=_LABEL_ROUNDING, atol=0))


def _find_field(header: str, *keys: str) -> str:
    """Return what follows `KEY:` in a line of the header, without the empty cells that a spreadsheet adds."""
    match = re.search(rf"^[#\"\s]*(?:{'|'.join(keys)}):(.*)", header, re.MULTILINE)
    return match[1].strip(' \t,;"') if match else ""


def _split_quantity(text: str) -> tuple[float | None, str]:
    match = re.fullmatch(r"([-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*(.*)", text)
    return (_parse_cell(match[1]), match[2]) if match else (None, "")


def _find_size(header: str) -> NDArray[np.float64] | None:
    size = []
    for keys in (("Width", "X Amplitude"), ("Height", "Y Amplitude")):
        number, unit = _split_quantity(_find_field(header, *keys))
        if unit == "\N{REPLACEMENT CHARACTER}":  # the one unit of length that is a single byte of Latin-1, as WSxM's is
            unit = "A"
        if not number or unit not in ANGSTROMS_PER_UNIT:
            return None
        size.append(number * ANGSTROMS_PER_UNIT[unit])
    return np.array(size)
