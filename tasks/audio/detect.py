"""Recognising audio data for `unraster init`."""

from pathlib import Path

from unraster.tasks.detect import DETECTORS, Detector

_SOUND_SUFFIXES = (".wav", ".ogg", ".flac", ".mp3")


@DETECTORS.register("audio")
class AudioDetector(Detector):
    """Recognises a CSV, or a folder with a CSV and recordings."""

    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        has_table = any(name.endswith(".csv") and not name.startswith(".") for name in names)
        if has_table and any(file.suffix.lower() in _SOUND_SUFFIXES for file in folder.rglob("*")):
            return "audio"
        return None

    def task_of_file(self, path: Path) -> str | None:
        return "audio" if path.suffix.lower() == ".csv" else None
