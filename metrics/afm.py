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

type Judge = Callable[[Graph, Graph], MatchCounts]


class GraphScores(Metric):
    """Updated with (candidates, truth) pairs. Scores every setting in `choices`, and reports the best.

    Of equally good settings the first wins. `chosen` is told which one that was.
    """

    def __init__(
        self, judge: Judge, radius: float, choices: Sequence[Thresholds], chosen: Callable[[Thresholds], None]
    ) -> None:
        self._judge, self._radius, self._choices, self._chosen = judge, radius, choices, chosen
        self._all_at_once = Thresholds(*np.array(choices).T[..., None])
        super().__init__()

    def reset(self) -> None:
        self._tallies: NDArray[np.float64] = np.zeros((len(self._choices), len(MatchCounts._fields)))

    def update(self, output: Any) -> None:
        for candidates, truth in output:
            nodes, edges = self._all_at_once.kept(candidates)
            # Most settings give one of a few graphs, and each graph is judged once.
            keys = [row.tobytes() for row in np.concatenate([nodes, edges], 1)]
            rows = {key: row for row, key in enumerate(keys)}
            judged = {key: self._judge(candidates.subgraph(nodes[row], edges[row]), truth) for key, row in rows.items()}
            self._tallies += np.array([judged[key] for key in keys])

    def compute(self) -> dict[str, float]:
        scores = [MatchCounts(*row).scores(self._radius) for row in np.sum(all_gather(self._tallies), 0).tolist()]
        best = int(np.argmax([each["node_f1"] + each["edge_f1"] + each["exact"] for each in scores]))
        self._chosen(self._choices[best])
        return scores[best]
