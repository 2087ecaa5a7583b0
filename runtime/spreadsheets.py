"""CSV files as people save them, and cells that stay text when a spreadsheet opens them."""

import csv
import re
from collections.abc import Collection
from itertools import chain
from pathlib import Path

_FORMULA = "=+-@\t\r'"  # what a spreadsheet runs, and the mark that stops it
type Row = tuple[int, dict[str, str]]  # its line, and its cells by column


class TableError(ValueError):
    """What is wrong with a table. The caller knows the file."""


def plain(name: str) -> str:
    """A column's name, cut down to its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


def read_table(path: Path, key_columns: Collection[str], wanted: str) -> tuple[list[str], list[Row]]:
    """The header is the first line with one of `key_columns`, which `wanted` describes to the user."""
    csv.field_size_limit(1 << 30)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for skipped, line in enumerate(file, 1):  # noqa: B007 (the count is used below)
            separator = max(",;\t|", key=line.count)
            columns = [
                plain(name)
                for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
                for name in cells
            ]
            if set(columns) & set(key_columns):
                break
        else:
            raise TableError(f"it has no header with {wanted}")
        if twice := [name for name in columns if name and columns.count(name) > 1]:
            raise TableError(f"two of its columns are called {twice[0]}. Remove or rename one")
        # The last line is read only if every quote before it was closed.
        reader, rows, cells = (
            csv.reader(chain(file, ["\n", "\n"]), delimiter=separator, skipinitialspace=True),
            [],
            [""],
        )
        for cells in reader:
            if any(cell.strip() for cell in cells) and [plain(cell) for cell in cells] != columns:
                if any(cell.strip() for cell in cells[len(columns) :]):
                    raise TableError(
                        f"line {skipped + reader.line_num} has more cells than the header. "
                        f"Put quotes round a cell with {separator!r} in it"
                    )
                rows.append((skipped + reader.line_num, dict(zip(columns, map(str.strip, cells), strict=False))))
    if cells:
        start = rows[-2][0] + 1 if len(rows) > 1 else skipped + 1
        raise TableError(f"a quote in line {start} is never closed. Close or remove it")
    return columns, rows


def words_of(line: str) -> list[str]:
    """The values of a line without a header. A comma between digits is a decimal one if anything else parts them."""
    line = line.strip()
    other_separator = re.search(r"[^\s,]\s+[^\s,]|;", line)
    words = re.split(r"[\s;]+|,(?!\d)|(?<!\d)," if other_separator else r"[\s,]+", line)
    return [word.strip("\"'") for word in words if word]


def parse_number(text: str) -> float:
    """Also with a decimal comma, a typographic minus, or the exponent of Fortran or Mathematica. Raises ValueError."""
    try:
        return float(text)
    except ValueError:
        return float(re.sub(r"(?<=[\d.])([dD]|\*\^)", "e", text.replace(",", ".").replace("\N{MINUS SIGN}", "-")))


def is_missing(cell: str) -> bool:
    """Whether it is empty, or says so as R, pandas, SQL or a spreadsheet does."""
    return cell.strip() in ("", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")


def as_text(text: str) -> str:
    return "'" + text if text.startswith(tuple(_FORMULA)) else text


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:2] in _FORMULA else cell
