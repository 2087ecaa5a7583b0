"""Reading the CSV that gives the labels of clips, or of windows of long recordings."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unraster.configs.audio import AudioData
from unraster.dataloading.audio.recording_finder import RecordingFinder
from unraster.dataloading.audio.recordings import Recording, open_recordings
from unraster.errors import InputError, format_list
from unraster.runtime.spreadsheets import (
    Row,
    TableError,
    is_missing,
    normalise_column_name,
    parse_number,
    read_table,
    unescape_formula,
)

NO_CALL = "nocall"  # BirdCLEF's label for a row in which no class occurs

_FILE_COLUMNS = ("filename", "file", "filepath", "path", "fname", "itemid", "audioid")
_LABEL_COLUMNS = ("primarylabel", "label", "labels", "birds", "species", "class", "category", "hasbird")
_LABEL_LIST_COLUMNS = ("birds", "labels")  # here a space separates labels; elsewhere it may be part of one
_TIME_COLUMN_PATTERNS = {"start": "start|begin|onset", "end": "end|stop|offset"}
_FALSE_WORDS = {"0", "0.0", "false", "no"}
_TRUE_WORDS = {"1", "1.0", "true", "yes"}


class Clip(NamedTuple):
    """A labelled recording, or a labelled window of one."""

    recording: Recording
    labels: tuple[str, ...]
    rating: float | None
    group: str  # the clips of a group stay on one side of the split
    span: tuple[float, float] | None  # a window's start and end in seconds; None for the whole recording

    @property
    def seconds(self) -> float:
        """The duration."""
        return self.span[1] - self.span[0] if self.span else self.recording.seconds


class _Columns(NamedTuple):
    file: str
    label: str
    group: str


class _Entry(NamedTuple):
    """A row whose cells are parsed, but whose recording is not yet opened."""

    path: Path
    labels: tuple[str, ...]
    rating: float | None
    group: str
    start: float | None
    end: float | None


def find_table(path: Path) -> Path:
    """Return `path` if it is a file, or else the one CSV in that folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Give the CSV that lists the clips.")
    if not path.is_dir():
        return path
    names = sorted(file.name for file in path.glob("[!.]*") if file.suffix.lower() == ".csv")
    if len(names) != 1:
        raise InputError(f"{path} holds {format_list(names) or 'no CSV'}. Name the one with the clips.")
    return path / names[0]


def read_clips(data: AudioData, notes: list[str]) -> list[Clip]:
    """Read the table at `data.data_path` and open its recordings. What the user should know is added to `notes`."""
    table = find_table(data.data_path)
    try:
        header, rows = read_table(table, _FILE_COLUMNS, "the columns filename and label")
    except TableError as error:
        raise InputError(f"{table}: {error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{table} is not UTF-8 text. Save it as CSV UTF-8.") from None
    header, rows = _rename_time_columns(table, header, rows)
    columns = _choose_columns(table, header, data)

    faults: list[str] = []
    entries = list(_parse_rows(table, rows, columns, data, faults))
    recordings = open_recordings([entry.path for entry in entries], faults)
    if not {"start", "end"} & set(header) and _seconds_are_durations(entries, recordings, columns):
        entries = [entry._replace(end=None) for entry in entries]
    clips = [
        Clip(recording, entry.labels, entry.rating, entry.group, span)
        for entry, recording, span in zip(entries, recordings, _find_spans(entries), strict=True)
    ]
    _check_spans(table, clips)
    clips = unify_label_case(clips, data.classes, notes)

    if unlabelled := [line for line, cells in rows if is_missing(cells.get(columns.label, ""))]:
        notes.append(f"{table.name}: line {format_list(unlabelled, 3)} has no label, and counts as {NO_CALL}.")
    if not clips:
        raise InputError(f"{table} lists no clip" + (" with that rating. Lower data.min_rating." if rows else "."))
    if len(clips) < len(rows):
        notes.append(f"{table.name}: {len(rows) - len(clips)} clips are rated below {data.min_rating:g}, and left out.")
    return clips


def unify_label_case(clips: Sequence[Clip], classes: Sequence[str], notes: list[str]) -> list[Clip]:
    """Give labels that differ only in letter case one spelling: that in `classes`, or else the commonest."""
    counts = Counter(label for clip in clips for label in clip.labels)
    rarest_first = sorted(counts, key=lambda label: (counts[label], label))
    spellings = {label.casefold(): label for label in (*rarest_first, *classes)}  # the last one wins
    renames = {label: label if label in classes else spellings[label.casefold()] for label in counts}
    if changes := [f"{old!r} as {new!r}" for old, new in sorted(renames.items()) if old != new]:
        notes.append(
            f"Letter case does not tell labels apart, unless data.classes lists both: read {format_list(changes, 4)}."
        )
    return [clip._replace(labels=tuple(sorted({renames[label] for label in clip.labels}))) for clip in clips]


def _rename_time_columns(table: Path, header: list[str], rows: list[Row]) -> tuple[list[str], list[Row]]:
    """Give columns such as `Begin Time (s)` or `offset` the names `start` and `end`."""
    renames: dict[str, str] = {}
    for new_name, words in _TIME_COLUMN_PATTERNS.items():
        in_seconds = [
            name for name in header if re.fullmatch(f"t?({words})(time)?(s|secs?|seconds)?|time({words})", name)
        ]
        in_other_units = [
            name for name in header if re.fullmatch(f"({words})(time)?(ms|msec|samples?|frames?|min)", name)
        ]
        if len(in_seconds) > 1 or (in_other_units and not in_seconds):
            names = format_list(in_seconds + in_other_units)
            raise InputError(f"{table} has the column(s) {names}. Give one {new_name}, in seconds.")
        renames |= dict.fromkeys(in_seconds, new_name)
    if "offset" in renames and "start" not in renames.values():
        renames["offset"] = "start"  # without an onset, it is where the window begins
    header = [renames.get(name, name) for name in header]
    if "start" in header and not {"end", "seconds", "duration"} & set(header):
        raise InputError(
            f"{table} says where its rows start, but not where they end. Add a column `end` or `duration`."
        )
    return header, [(line, {renames.get(name, name): cell for name, cell in cells.items()}) for line, cells in rows]


def _choose_columns(table: Path, header: list[str], data: AudioData) -> _Columns:
    label_columns = [name for name in map(normalise_column_name, data.labels_in or _LABEL_COLUMNS) if name in header]
    if not label_columns and data.labels_in:
        raise InputError(
            f"data.labels_in is {format_list(data.labels_in)}, but {table} has {format_list(header)}. Add one of those."
        )
    if not label_columns:
        raise InputError(
            f"{table} has no column of labels among {format_list(header)}. Call it label, or set data.labels_in."
        )
    if len(label_columns) > 1:
        raise InputError(
            f"{table} has {len(label_columns)} kinds of label: {format_list(label_columns)}. Say which to use, as in "
            f"--override data.labels_in {label_columns[0]}."
        )
    group_by = data.group_by or "fold"
    if (data.group_by or data.val_groups) and normalise_column_name(group_by) not in header and not data.val_path:
        raise InputError(f"{table} has no column {group_by}. Set data.group_by to one of {format_list(header)}.")
    file_column = next(name for name in _FILE_COLUMNS if name in header)
    return _Columns(file_column, label_columns[0], normalise_column_name(group_by))


def _parse_rows(
    table: Path, rows: list[Row], columns: _Columns, data: AudioData, faults: list[str]
) -> Iterator[_Entry]:
    """Yield the rows that are rated highly enough. What is wrong with a row is added to `faults`."""
    split_on_spaces = columns.label in _LABEL_LIST_COLUMNS
    primary_labels = [_parse_labels(cells.get(columns.label, ""), split_on_spaces) for _, cells in rows]
    all_labels = {label for labels in primary_labels for label in labels}
    labels_are_words = not any(" " in label for label in all_labels)
    labels_are_booleans = {label.lower() for label in all_labels} <= _FALSE_WORDS | _TRUE_WORDS
    finder = RecordingFinder(data.audio_path or table.parent, all_labels)
    for (line, cells), primary in zip(rows, primary_labels, strict=True):
        labels = primary + _parse_labels(cells.get("secondarylabels", ""), split_on_spaces=labels_are_words)
        try:
            rating = _parse_number(cells, "rating")
            start = _parse_number(cells, "start")
            end = _parse_number(cells, "end" if "end" in cells else "seconds")
            if start is not None and end is None and (duration := _parse_number(cells, "duration")) is not None:
                end = start + duration
            if rating is not None and rating < data.min_rating:
                continue
            path = finder.find(
                unescape_formula(cells.get(columns.file, "")), labels[0] if labels else None, cells.get("site")
            )
        except TableError as error:
            faults.append(f"{table}, line {line}: {error}.")
            continue
        if columns.label == "hasbird" or data.binary:
            if labels_are_booleans:
                labels = [label for label in labels if label.lower() not in _FALSE_WORDS]
            labels = ["call"] if labels else []
        yield _Entry(path, tuple(sorted(set(labels))), rating, cells.get(columns.group, str(path)), start, end)


def _parse_number(cells: dict[str, str], column: str) -> float | None:
    """Parse a number, or a time such as 00:01:05 into seconds. An empty cell gives None."""
    text = cells.get(column, "")
    if is_missing(text):
        return None
    try:
        value = sum(parse_number(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise TableError(f"its {column} is {text!r}. Give a number such as 3.5")
    return value


def _parse_labels(cell: str, split_on_spaces: bool) -> list[str]:
    """Parse one label, a list as Python prints it, or labels with separators between them."""
    cell = re.sub(r"\s+", " ", unicodedata.normalize("NFC", unescape_formula(cell)))  # this includes no-break spaces
    if cell.startswith("[") and (quoted := re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)):
        names = [single or double for single, double in quoted]
    elif split_on_spaces and not re.search("[,;|]", cell):
        names = cell.strip("[]").split()
    else:
        names = re.split("[,;|]", cell.strip("[]"))
    return [name.strip() for name in names if not is_missing(name) and name.strip().lower() != NO_CALL]


def _seconds_are_durations(entries: list[_Entry], recordings: list[Recording], columns: _Columns) -> bool:
    """Whether the column `seconds` gives each clip's length, and not where a window ends."""
    num_recordings = len(set(recordings))
    if columns.label not in _LABEL_LIST_COLUMNS and num_recordings == len(entries):
        return True
    return num_recordings == len({(entry.path, entry.end) for entry in entries}) and all(
        entry.end is None or abs(entry.end - recording.seconds) < 1
        for entry, recording in zip(entries, recordings, strict=True)
    )


def _find_spans(entries: list[_Entry]) -> Iterator[tuple[float, float] | None]:
    """Yield each entry's window. One without a start is as long as the least gap between two ends."""
    ends_by_path: dict[Path, set[float]] = defaultdict(set)
    for entry in entries:
        if entry.end is not None:
            ends_by_path[entry.path].add(entry.end)
    length = min((gap for ends in ends_by_path.values() for gap in np.diff([0, *sorted(ends)])), default=0)
    for entry in entries:
        if entry.end is None:
            yield None
        elif entry.start is None:
            yield max(0, entry.end - length), entry.end
        else:
            yield entry.start, entry.end


def _check_spans(table: Path, clips: list[Clip]) -> None:
    bad_windows = [
        f"{clip.recording.path.name} from {clip.span[0]:g} to {clip.span[1]:g} s"
        for clip in clips
        if clip.span and clip.span[0] >= min(clip.span[1], clip.recording.seconds)
    ]
    if bad_windows:
        raise InputError(
            f"{table} has windows that are empty or after their recording: {format_list(bad_windows)}. "
            "Give them in seconds."
        )
