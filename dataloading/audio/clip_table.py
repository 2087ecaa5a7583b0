"""The CSV that lists clips, or the windows of long recordings, with what is heard in each."""

import functools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unraster.configs.audio import AudioData
from unraster.dataloading.audio.recordings import SUFFIXES, Recording, open_recordings, recordings_in
from unraster.errors import InputError, format_list
from unraster.runtime.spreadsheets import Row, TableError, from_text, is_missing, parse_number, plain, read_table

SILENCE = "nocall"
_FILE_COLUMNS = ("filename", "file", "filepath", "path", "fname", "itemid", "audioid")
_TIME_COLUMNS = {"start": "start|begin|onset", "end": "end|stop|offset"}
_NO = ("0", "0.0", "false", "no")
_LABEL_COLUMNS = ("primarylabel", "label", "labels", "birds", "species", "class", "category", "hasbird")


class Clip(NamedTuple):
    recording: Recording
    labels: tuple[str, ...]
    rating: float | None
    group: str
    span: tuple[float, float] | None  # in seconds, if the row is not of the whole recording


def find_table(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Give the CSV that lists the clips.")
    tables = sorted(each for each in path.glob("[!.]*") if each.suffix.lower() == ".csv") if path.is_dir() else [path]
    if len(tables) != 1:
        raise InputError(
            f"{path} holds {format_list([each.name for each in tables]) or 'no CSV'}. Name the one with the clips."
        )
    return tables[0]


def holds_recordings(folder: Path) -> bool:
    return any(each.suffix.lower() in SUFFIXES for each in folder.rglob("*"))


def read_clips(data: AudioData, notes: list[str]) -> list[Clip]:
    table = find_table(data.data_path)
    try:
        columns, rows = read_table(table, _FILE_COLUMNS, "the columns filename and label")
    except TableError as error:
        raise InputError(f"{table}: {error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{table} is not UTF-8 text. Save it as CSV UTF-8.") from None
    file_column = next(name for name in _FILE_COLUMNS if name in columns)
    label_column = _label_column(table, columns, data.labels_in)
    columns, rows = _with_usual_times(table, columns, rows)
    group_column = plain(data.group_by or "fold")
    if (data.group_by or data.val_groups) and group_column not in columns and not data.val_path:
        raise InputError(
            f"{table} has no column {data.group_by or 'fold'}. Set data.group_by to one of {format_list(columns)}."
        )
    faults: list[str] = []
    entries = list(_entries(table, rows, (file_column, label_column, group_column), data, faults))
    recordings = open_recordings([entry.path for entry in entries], faults)
    of_clips = label_column not in ("birds", "labels") and len(set(recordings)) == len(recordings)
    durations = all(
        entry.end is None or abs(entry.end - recording.seconds) < 1
        for entry, recording in zip(entries, recordings, strict=True)
    ) and len({(entry.path, entry.end) for entry in entries}) == len(set(recordings))
    if not {"start", "end"} & set(columns) and (of_clips or durations):  # then `seconds` is a clip's length
        entries = [entry._replace(end=None) for entry in entries]
    ends: dict[Path, set[float]] = defaultdict(set)
    for entry in entries:
        ends[entry.path] |= set() if entry.end is None else {entry.end}
    step = min((gap for each in ends.values() for gap in np.diff([0, *sorted(each)])), default=0)
    clips = [
        Clip(
            recording,
            labels,
            rating,
            group,
            None if end is None else (max(0, end - step) if start is None else start, end),
        )
        for recording, (_, labels, rating, group, start, end) in zip(recordings, entries, strict=True)
    ]
    if wrong := [
        (clip.recording, *clip.span)
        for clip in clips
        if clip.span and not clip.span[0] < min(clip.span[1], clip.recording.seconds)
    ]:
        places = format_list([f"{recording.path.name} from {start:g} to {end:g} s" for recording, start, end in wrong])
        raise InputError(
            f"{table} has windows that are empty or after their recording: {places}. Give them in seconds."
        )
    clips = in_one_spelling(clips, data.classes, notes)
    if blank := [line for line, cells in rows if is_missing(cells.get(label_column, ""))]:
        notes.append(f"{table.name}: line {format_list(blank, 3)} has no label, and counts as {SILENCE}.")
    if not clips:
        raise InputError(f"{table} lists no clip" + (" with that rating. Lower data.min_rating." if rows else "."))
    if len(clips) < len(rows):
        notes.append(f"{table.name}: {len(rows) - len(clips)} clips are rated below {data.min_rating:g}, and left out.")
    return clips


def _label_column(table: Path, columns: list[str], chosen: Sequence[str]) -> str:
    found = [name for name in (map(plain, chosen) if chosen else _LABEL_COLUMNS) if name in columns]
    if chosen and not found:
        raise InputError(
            f"data.labels_in is {format_list(chosen)}, but {table} has {format_list(columns)}. Add one of those."
        )
    if not found:
        raise InputError(
            f"{table} has no column of labels among {format_list(columns)}. Call it label, or set data.labels_in."
        )
    if len(found) > 1:
        raise InputError(
            f"{table} has {len(found)} kinds of label: {format_list(found)}. Say which to use, as in --override "
            f"data.labels_in {found[0]}."
        )
    return found[0]


def _with_usual_times(table: Path, columns: list[str], rows: list[Row]) -> tuple[list[str], list[Row]]:
    """With columns such as `Begin Time (s)` or `offset` under the names `start` and `end`."""
    renamed: dict[str, str] = {}
    for usual, pattern in _TIME_COLUMNS.items():
        found = [
            name for name in columns if re.fullmatch(f"t?({pattern})(time)?(s|secs?|seconds)?|time({pattern})", name)
        ]
        others = [name for name in columns if re.fullmatch(f"({pattern})(time)?(ms|msec|samples?|frames?|min)", name)]
        if len(found) > 1 or (others and not found):
            raise InputError(f"{table} has the column(s) {format_list(found + others)}. Give one {usual}, in seconds.")
        renamed |= dict.fromkeys(found, usual)
    if "end" in renamed.values() and "offset" in renamed and "start" not in renamed.values():
        renamed["offset"] = "start"  # without an onset, it is where the stretch begins
    columns = [renamed.get(name, name) for name in columns]
    if "start" in columns and not {"end", "seconds", "duration"} & set(columns):
        raise InputError(
            f"{table} says where its rows start, but not where they end. Add a column `end` or `duration`."
        )
    return columns, [(line, {renamed.get(name, name): cell for name, cell in cells.items()}) for line, cells in rows]


def in_one_spelling(clips: list[Clip], known: Sequence[str], notes: list[str]) -> list[Clip]:
    """Labels that differ only in letter case become one: that among `known`, or else the commonest."""
    uses = Counter(label for clip in clips for label in clip.labels)
    spelling = {name.casefold(): name for name in (*sorted(uses, key=lambda name: (uses[name], name)), *known)}
    changed = {
        name: spelling[name.casefold()] for name in uses if name not in known and spelling[name.casefold()] != name
    }
    if changed:
        pairs = format_list([f"{old!r} as {new!r}" for old, new in sorted(changed.items())], 4)
        notes.append(f"Letter case does not tell labels apart, unless data.classes lists both: read {pairs}.")
    return [clip._replace(labels=tuple(sorted({changed.get(name, name) for name in clip.labels}))) for clip in clips]


class _Entry(NamedTuple):
    path: Path
    labels: tuple[str, ...]
    rating: float | None
    group: str
    start: float | None
    end: float | None


def _entries(
    table: Path, rows: list[Row], columns: tuple[str, str, str], data: AudioData, faults: list[str]
) -> Iterator[_Entry]:
    file_column, label_column, group_column = columns
    # A list of windows names several sounds in a cell. Elsewhere a space may be part of one name.
    spaced = label_column in ("birds", "labels")
    known = {name for _, cells in rows for name in _labels(cells.get(label_column, ""), spaced)}
    finder, one_word = _Finder(data.audio_path or table.parent, known), not any(" " in name for name in known)
    yes_or_no = {name.lower() for name in known} <= {*_NO, "1", "1.0", "true", "yes"}
    for line, cells in rows:
        try:
            rating, start, end = (
                _number(cells, name) for name in ("rating", "start", "end" if "end" in cells else "seconds")
            )
            if start is not None and end is None and (duration := _number(cells, "duration")) is not None:
                end = start + duration
            if rating is not None and rating < data.min_rating:
                continue
            labels = _labels(cells.get(label_column, ""), spaced) + _labels(cells.get("secondarylabels", ""), one_word)
            path = finder.find(from_text(cells.get(file_column, "")), labels[:1], cells.get("site"))
        except TableError as error:
            faults.append(f"{table}, line {line}: {error}.")
            continue
        if label_column == "hasbird" or data.binary:
            labels = ("call",) * any(not (yes_or_no and name.lower() in _NO) for name in labels)
        yield _Entry(path, tuple(sorted(set(labels))), rating, cells.get(group_column, str(path)), start, end)


def _number(cells: dict[str, str], name: str) -> float | None:
    if is_missing(text := cells.get(name, "")):
        return None
    try:
        # A time may be given as on a clock: 00:01:05.
        value = sum(parse_number(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise TableError(f"its {name} is {text!r}. Give a number such as 3.5")
    return value


def _labels(cell: str, spaced: bool) -> tuple[str, ...]:
    """From one name, a list as Python prints it, or names with separators between them."""
    cell = re.sub(r"\s+", " ", unicodedata.normalize("NFC", from_text(cell)))  # also a space that does not break
    quoted = [one or other for one, other in re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)] if cell[:1] == "[" else []
    separators = r"[,;|]" if re.search("[,;|]", cell) or not spaced else r"\s+"
    names = quoted or re.split(separators, cell.strip("[]"))
    return tuple(name.strip() for name in names if not is_missing(name) and name.strip().lower() != SILENCE)


class _Finder:
    """A row's file may be named from the table's folder, from any folder below it, or by its stem alone."""

    def __init__(self, root: Path, labels: Collection[str]) -> None:
        self._root, self._labels = root, labels

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in recordings_in([self._root]) if holds_recordings(self._root) else []:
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
        if not folders:  # one in another label's folder is another recording
            found = [each for each in found if each.parent.name in label] or [
                each for each in found if not label or each.parent.name not in self._labels
            ]
        if len(found) > 1:
            raise TableError(
                f"{name} could be any of {format_list(found, 3)}. Give its folder too, or set data.audio_path"
            )
        if not found:
            raise TableError(
                f"there is no recording {name!r} under {self._root}. Mend it, or set data.(val_)audio_path"
            )
        return found[0]
