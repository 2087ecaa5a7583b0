"""Finding the sound file that a row of a table names."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from unraster.dataloading.audio.recordings import has_recordings, list_recordings
from unraster.errors import format_list
from unraster.runtime.spreadsheets import TableError


class RecordingFinder:
    """Finds a file by its path from `root`, by its path from any folder below that, or by its stem alone.

    `labels` are all labels of the table, since recordings often lie in a folder for each label.
    """

    def __init__(self, root: Path, labels: Collection[str]) -> None:
        self._root, self._labels = root, labels

    def find(self, name: str, label: str | None, site: str | None) -> Path:
        """Return the one file that fits a row's file name, first label and BirdCLEF site, or raise TableError."""
        given = Path(name.replace("\\", "/"))
        if name and (self._root / given).is_file():
            return self._root / given
        paths = self._paths_by_name.get(given.name.lower()) or self._paths_by_name.get(f"{name}_{site}_".lower(), [])
        folders = _folder_names(given)
        if folders and not given.is_absolute():
            paths = [path for path in paths if _folder_names(path)[-len(folders) :] == folders]
        elif label and not folders:  # a file of this name in another label's folder is another recording
            in_label_folder = [path for path in paths if path.parent.name == label]
            paths = in_label_folder or [path for path in paths if path.parent.name not in self._labels]
        if len(paths) > 1:
            raise TableError(
                f"{name} could be any of {format_list(paths, 3)}. Give its folder too, or set data.audio_path"
            )
        if not paths:
            raise TableError(
                f"there is no recording {name!r} under {self._root}. Mend it, or set data.(val_)audio_path"
            )
        return paths[0]

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        if not has_recordings(self._root):
            return {}
        index = defaultdict(list)
        for path in list_recordings(self._root):
            # BirdCLEF's soundscapes are called ID_SITE_DATE, and its table gives only the first two.
            id_and_site = path.stem.rpartition("_")[0] + "_"
            for name in {path.name, path.stem, id_and_site}:
                index[name.lower()].append(path)
        return index


def _folder_names(path: Path) -> list[str]:
    return [part.lower() for part in path.parent.parts]
