"""Reading CSV files as people save them, and writing cells that a spreadsheet will not run as formulas."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

_ESCAPED_STARTS = "=+-@\t\r'"  # what makes a spreadsheet run a cell, and the apostrophe that prevents it
_SEPARATORS = ",;\t|"
type Row = tuple[int, dict[str, str]]  # its line number, and its cells by column


class TableError(ValueError):
    """A fault in a table. The caller adds the file's name to the message."""


def normalise_column_name(name: str) -> str:
    """Return a column's name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


def read_table(path: Path, key_columns: Collection[str], wanted: str) -> tuple[list[str], list[Row]]:
    """Return the normalised column names and the rows of a CSV file with any common separator. Raises TableError.

    The header is the first line that has one of `key_columns`, which `wanted` describes in an error message.
    """
    csv.field_size_limit(1 << 30)
    with path.open(encoding="utf-8-sig", newline="") as file:
        header_line, separator, columns = _read_header(file, key_columns, wanted)
        # The blank lines that are added come out as an empty last row only if every quote before them was closed.
        reader = _csv_reader(chain(file, ["\n", "\n"]), separator)
        rows: list[Row] = []
        for cells in reader:
            if not any(map(str.strip, cells)) or [normalise_column_name(cell) for cell in cells] == columns:
                continue  # a blank line, or the header again
            line = header_line + reader.line_num
            if any(map(str.strip, cells[len(columns) :])):
                raise TableError(
                    f"line {line} has more cells than the header. Put quotes round a cell with {separator!r} in it"
                )
            rows.append((line, dict(zip(columns, map(str.strip, cells), strict=False))))
    if cells:
        last_whole_line = rows[-2][0] if len(rows) > 1 else header_line
        raise TableError(f"a quote in line {last_whole_line + 1} is never closed. Close or remove it")
    return columns, rows


def _read_header(lines: Iterator[str], key_columns: Collection[str], wanted: str) -> tuple[int, str, list[str]]:
    """Consume `lines` up to the header, and return its line number, its separator and its columns."""
    for number, line in enumerate(lines, 1):
        separator = max(_SEPARATORS, key=line.count)
        columns = [normalise_column_name(name) for cells in _csv_reader([line], separator) for name in cells]
        if set(columns) & set(key_columns):
            if repeated := [name for name in columns if name and columns.count(name) > 1]:
                raise TableError(f"two of its columns are called {repeated[0]}. Remove or rename one")
            return number, separator, columns
    raise TableError(f"it has no header with {wanted}")


def _csv_reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split_values(line: str) -> list[str]:
    """Split a line into its values. A comma between digits is a decimal comma if the line has another separator."""
    line = line.strip()
    other_separator = re.search(r"[^\s,]\s+[^\s,]|;", line)
    words = re.split(r"[\s;]+|,(?!\d)|(?<!\d)," if other_separator else r"[\s,]+", line)
    return [word.strip("\"'") for word in words if word]


def parse_number(text: str) -> float:
    """Like `float`, but also accept a decimal comma, a typographic minus, and Fortran's or Mathematica's exponent."""
    try:
        return float(text)
    except ValueError:
        return float(re.sub(r"(?<=[\d.])([dD]|\*\^)", "e", text.replace(",", ".").replace("\N{MINUS SIGN}", "-")))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds the mark of R, pandas, SQL or a spreadsheet for a missing value."""
    return cell.strip() in ("", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")


def escape_formula(text: str) -> str:
    """Put an apostrophe before `text` if a spreadsheet would run it as a formula."""
    return "'" + text if text.startswith(tuple(_ESCAPED_STARTS)) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` has added."""
    return cell[1:] if cell.startswith("'") and cell[1:2] in _ESCAPED_STARTS else cell
