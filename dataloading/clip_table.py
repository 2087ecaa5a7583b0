"""The CSV that lists clips, or the windows of long recordings, with what is heard in each."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..configs.audio import AudioData
from ..errors import InputError, listing
from ..runtime.spreadsheets import TableError, from_text, plain, read_table
from .recordings import SUFFIXES, Recording, open_recordings, recordings_in

SILENCE = "nocall"
_FILE_COLUMNS = ("filename", "file", "filepath", "path", "fname", "itemid", "audioid")
_LABEL_COLUMNS = ("primarylabel", "label", "labels", "birds", "species", "class", "category", "hasbird")


class Clip(NamedTuple):
    recording: Recording
    labels: tuple[str, ...]
    rating: float | None
    end: float | None  # of its window, if the row is not of the whole recording
    group: str


def find_table(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Give the CSV that lists the clips.")
    tables = sorted(each for each in path.glob("[!.]*") if each.suffix.lower() == ".csv") if path.is_dir() else [path]
    if len(tables) != 1:
        raise InputError(
            f"{path} holds {listing([each.name for each in tables]) or 'no CSV'}. Name the one with the clips."
        )
    return tables[0]


def read_clips(data: AudioData, notes: list[str]) -> list[Clip]:
    table = find_table(data.data_path)
    try:
        columns, rows = read_table(table, _FILE_COLUMNS, "the columns filename and label")
    except TableError as error:
        raise InputError(f"{table}: {error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{table} is not UTF-8 text. Save it as CSV UTF-8.") from None
    file_column = next(name for name in _FILE_COLUMNS if name in columns)
    if not (label_column := next((name for name in _LABEL_COLUMNS if name in columns), None)):
        raise InputError(f"{table} has no column of labels among {listing(columns)}. Call it label or primary_label.")
    group_column = plain(data.group_by or "fold")
    if (data.group_by or data.val_groups) and group_column not in columns and not data.val_path:
        raise InputError(
            f"{table} has no column {data.group_by or 'fold'}. Set data.group_by to one of {listing(columns)}."
        )
    # A list of windows names several sounds in a cell. Elsewhere a space may be part of one name.
    spaced = label_column in ("birds", "labels")
    finder, faults, found = _Finder(data.audio_path or table.parent), list[str](), []
    for line, cells in rows:
        try:
            rating, end = (_number(cells, name) for name in ("rating", "seconds" if spaced else "end"))
            if rating is not None and rating < data.min_rating:
                continue
            labels = _labels(cells.get(label_column, ""), spaced) + _labels(
                cells.get("secondarylabels", ""), spaced=True
            )
            path = finder.find(from_text(cells.get(file_column, "")), labels[:1], cells.get("site"))
        except TableError as error:
            faults.append(f"{table}, line {line}: {error}.")
            continue
        if label_column == "hasbird" or data.binary:
            labels = ("call",) * bool(set(labels) - ({"0"} if label_column == "hasbird" else set()))
        group = cells.get(group_column, "") if group_column in columns else str(path)
        found.append((path, tuple(sorted(set(labels))), rating, end, group))
    recordings = open_recordings([path for path, *_ in found], faults)
    clips = [Clip(recording, *rest) for recording, (_, *rest) in zip(recordings, found, strict=True)]  # type: ignore[arg-type]
    if late := [clip for clip in clips if clip.end and clip.end > clip.recording.seconds + 1]:
        raise InputError(
            f"{table} has windows that end after their recording: "
            f"{listing([f'{clip.recording.path.name} at {clip.end:g} s' for clip in late])}. Give ends in seconds."
        )
    if not clips:
        raise InputError(f"{table} lists no clip" + (" with that rating. Lower data.min_rating." if rows else "."))
    if len(clips) < len(rows):
        notes.append(f"{table.name}: {len(rows) - len(clips)} clips are rated below {data.min_rating:g}, and left out.")
    return clips


def _number(cells: dict[str, str], name: str) -> float | None:
    if not (text := cells.get(name)):
        return None
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise TableError(f"its {name} is {text!r}. Give a number such as 3.5")
    return value


def _labels(cell: str, spaced: bool) -> tuple[str, ...]:
    """From one name, a list as Python prints it, or names with separators between them."""
    cell = from_text(cell)
    quoted = [one or other for one, other in re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)] if cell[:1] == "[" else []
    separators = r"[,;|]" if re.search("[,;|]", cell) or not spaced else r"\s+"
    names = quoted or re.split(separators, cell.strip("[]"))
    return tuple(name.strip() for name in names if name.strip() and name.strip().lower() != SILENCE)


class _Finder:
    """A row's file may be named from the table's folder, from any folder below it, or by its stem alone."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        inside = (
            recordings_in([self._root])
            if any(each.suffix.lower() in SUFFIXES for each in self._root.rglob("*"))
            else []
        )
        for path in inside:
            # BirdCLEF's soundscapes are called ID_SITE_DATE, and its table gives only the first two.
            for name in {path.name, path.stem, path.stem.rpartition("_")[0] + "_"}:
                index[name.lower()].append(path)
        return index

    def find(self, name: str, label: Sequence[str], site: str | None) -> Path:
        given = Path(name.replace("\\", "/"))
        if name and (self._root / given).is_file():
            return self._root / given
        found = self._by_name.get(given.name.lower()) or self._by_name.get(f"{name}_{site}_".lower(), [])
        folders = [part.lower() for part in given.parent.parts]
        if not given.is_absolute():
            found = [
                each
                for each in found
                if not folders or [part.lower() for part in each.parent.parts[-len(folders) :]] == folders
            ]
        if len(found) > 1:
            found = [each for each in found if each.parent.name in label] or found
        if len(found) > 1:
            raise TableError(f"{name} could be any of {listing(found, 3)}. Give its folder too, or set data.audio_path")
        if not found:
            raise TableError(f"there is no recording {name!r} under {self._root}. Mend the row, or set data.audio_path")
        return found[0]
