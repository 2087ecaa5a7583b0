"""The graph scores as an Ignite metric, which can also choose the thresholds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ignite.metrics import Metric
from numpy.typing import NDArray

from unraster.graphs.graph import Graph
from unraster.metrics.graph_f1 import MatchCounts
from unraster.models.afm.thresholds import Thresholds
from unraster.runtime.distributed.collectives import all_gather


class GraphScores(Metric):
    """Scores each of several threshold settings, and reports the best. It is updated with (candidates, truth) pairs.

    `compare` counts the matches between a molecule and its truth. Of equally good `choices` the first wins, and
    `on_best` is called with it.
    """

    def __init__(
        self,
        compare: Callable[[Graph, Graph], MatchCounts],
        radius: float,
        choices: Sequence[Thresholds],
        on_best: Callable[[Thresholds], None],
    ) -> None:
        self._compare, self._radius, self._choices, self._on_best = compare, radius, choices, on_best
        self._all_choices = Thresholds(*np.array(choices).T[..., None])
        super().__init__()

    def reset(self) -> None:
        self._counts: NDArray[np.float64] = np.zeros((len(self._choices), len(MatchCounts._fields)))

    def update(self, output: Any) -> None:
        for candidates, truth in output:
            nodes, edges = self._all_choices.select(candidates)
            # Most settings give one of a few graphs, and each graph is compared once.
            keys = [row.tobytes() for row in np.concatenate([nodes, edges], 1)]
            rows = {key: row for row, key in enumerate(keys)}
            counts = {
                key: self._compare(candidates.subgraph(nodes[row], edges[row]), truth) for key, row in rows.items()
            }
            self._counts += np.array([counts[key] for key in keys])

    def compute(self) -> dict[str, float]:
        by_choice = [MatchCounts(*row).scores(self._radius) for row in np.sum(all_gather(self._counts), 0).tolist()]
        best = int(np.argmax([scores["node_f1"] + scores["edge_f1"] + scores["exact"] for scores in by_choice]))
        self._on_best(self._choices[best])
        return by_choice[best]
