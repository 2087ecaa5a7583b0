"""Recognising photographs with scene graphs."""

from pathlib import Path

from unraster.tasks.detect import DETECTORS, Detector


@DETECTORS.register("scenes")
class SceneDetector(Detector):
    """Recognises Visual Genome's files, and graph files whose nodes have boxes."""

    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        graph_file = next(folder.glob("graphs/*.json"), None)
        has_boxes = graph_file is not None and b'"box"' in graph_file.read_bytes()
        return "scenes" if names & {"objects.json", "scene_graphs.json"} or has_boxes else None
