"""The scores of scene graphs as an Ignite metric."""

from typing import Any

from ignite.metrics import Metric

from unraster.metrics.box_map import BoxMatches, average_precision, match_boxes, node_boxes
from unraster.metrics.triplet_recall import TripletRanks, compute_recalls, rank_triplets
from unraster.runtime.distributed.collectives import all_gather


class SceneScores(Metric):
    """Triplet recall and box mAP. An update is a list with each image's candidate graph and true graph.

    The scores are named `candidate_*`, as they rank all candidates, while a prediction has passed thresholds.
    """

    def reset(self) -> None:
        self._images: list[tuple[TripletRanks, BoxMatches]] = []

    def update(self, output: Any) -> None:
        for candidates, truth in output:
            self._images.append(
                (rank_triplets(candidates, truth), match_boxes(node_boxes(candidates, 1), node_boxes(truth, 1)))
            )

    def compute(self) -> dict[str, float]:
        triplets, boxes = zip(*(image for of_rank in all_gather(self._images) for image in of_rank), strict=True)
        node_map, node_mar = average_precision(boxes)
        scores = compute_recalls(triplets) | {"node_map": node_map, "node_mar": node_mar}
        return {f"candidate_{name}": value for name, value in scores.items()}
