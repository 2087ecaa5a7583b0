"""Recognising audio data for `unraster init`."""

from pathlib import Path

from unraster.dataloading.audio.recordings import SOUND_SUFFIXES
from unraster.tasks.detect import DETECTORS, Detector


@DETECTORS.register("audio")
class AudioDetector(Detector):
    """Recognises a CSV, or a folder with a CSV and recordings."""

    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        has_table = any(name.endswith(".csv") and not name.startswith(".") for name in names)
        if has_table and any(file.suffix.lower() in SOUND_SUFFIXES for file in folder.rglob("*")):
            return "audio"
        return None

    def task_of_file(self, path: Path) -> str | None:
        return "audio" if path.suffix.lower() == ".csv" else None
