"""Recognising pairs of radar and optical images."""

from pathlib import Path

from unraster.tasks.detect import DETECTORS, Detector


@DETECTORS.register("matching")
class MatchingDetector(Detector):
    """Recognises the folder layouts that `find_pairs` reads."""

    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        is_sen12ms = any(folder.glob("*/s1_*")) or any(folder.glob("s1_*"))
        return "matching" if names & {"sar", "sar.tif", "prism", "s1"} or is_sen12ms else None
