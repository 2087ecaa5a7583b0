"""The scores of scene graphs as an Ignite metric."""

from typing import Any

from ignite.metrics import Metric

from unraster.metrics.box_map import Detections, average_precision, detect, node_boxes
from unraster.metrics.triplet_recall import Recalled, recalled, recalls
from unraster.runtime.distributed.collectives import all_gather


class SceneScores(Metric):
    """Updated with lists of things that have a `ranked` graph and a `truth`.

    These are scores of all candidates, before any threshold, and so are named apart from those of a prediction.
    """

    def reset(self) -> None:
        self._images: list[tuple[Recalled, Detections]] = []

    def update(self, output: Any) -> None:
        for ranked, truth, *_ in output:
            self._images.append((recalled(ranked, truth), detect(node_boxes(ranked, 1), node_boxes(truth, 1))))

    def compute(self) -> dict[str, float]:
        triplets, boxes = zip(*(image for share in all_gather(self._images) for image in share), strict=True)
        scores = recalls(triplets) | dict(zip(("node_map", "node_mar"), average_precision(boxes), strict=True))
        return {f"candidate_{name}": value for name, value in scores.items()}
