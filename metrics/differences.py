"""Where a predicted graph and the true one differ, as marks to draw. They follow the rules of the scores."""

from typing import Literal, NamedTuple

import numpy as np

from unraster.array_types import Floats, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.topology import subdivided
from unraster.metrics.box_map import iou
from unraster.metrics.graph_f1 import match_nodes
from unraster.metrics.triplet_recall import recalled

NOTHING = "(none)"  # in a pair of labels: the partner of a missed or an extra node
type Shape = Literal["node", "edge", "box"]
type Verdict = Literal["right", "missed", "extra", "mislabelled"]


class Mark(NamedTuple):
    verdict: Verdict
    shape: Shape
    points: Floats  # (1, 2) of a node; (n, 2) along an edge; (2, 2) corners of a box
    text: str = ""


class Differences(NamedTuple):
    marks: list[Mark]
    labels: list[tuple[str, str]]  # true and predicted, for each node


def of_nodes(predicted: Graph, truth: Graph, required: Mask, radius: float) -> Differences:
    """For graphs whose nodes are matched by their places, as molecules' are."""
    found, true, _ = match_nodes(predicted.positions, truth.positions, radius)
    partners = dict(zip(found.tolist(), true.tolist(), strict=True))
    marks, labels = _node_marks(predicted, truth, partners, required, "node")
    real = {frozenset(pair) for pair in truth.edges.tolist()}
    given = [frozenset(partners.get(end, -1) for end in pair) for pair in predicted.edges.tolist()]
    edges = [
        Mark("right" if pair in real else "extra", "edge", ends[:, :2])
        for pair, ends in zip(given, predicted.positions[predicted.edges], strict=True)
    ]
    lost = [list(pair) for pair in real - set(given) if required[list(pair)].all()]
    return Differences([*edges, *(Mark("missed", "edge", truth.positions[pair, :2]) for pair in lost), *marks], labels)


def of_curves(predicted: Graph, truth: Graph, snap: float) -> Differences:
    """Stretches, junctions and ends that have nothing of the other network near them."""
    from unraster.graphs.kdtree import KDTree

    marks = []
    sides: tuple[tuple[Graph, Graph, Verdict], ...] = ((predicted, truth, "extra"), (truth, predicted, "missed"))
    for graph, other, fault in sides:
        pieces, beside = subdivided(graph, snap), KDTree(subdivided(other, snap / 4).positions)
        ends = pieces.positions[pieces.edges]
        shapes: tuple[tuple[Shape, Floats, Mask], ...] = (
            ("edge", ends, beside.query(ends.mean(1))[0] <= snap),
            ("node", graph.positions[:, None], KDTree(other.positions).query(graph.positions)[0] <= 2 * snap),
        )
        for shape, places, near in shapes:
            marks += [
                Mark("right" if fine else fault, shape, each[:, :2])
                for each, fine in zip(places, near, strict=True)
                if not fine or fault == "extra"
            ]
    return Differences(marks, [])


def of_scenes(predicted: Graph, truth: Graph) -> Differences:
    """Boxes that overlap by half are partners, those of the same class first."""
    assert predicted.boxes is not None
    assert truth.boxes is not None
    overlaps, partners = iou(predicted.boxes, truth.boxes), dict[int, int]()
    merits = np.where(overlaps >= 0.5, overlaps + (predicted.labels[:, None] == truth.labels), 0)
    for one, other in sorted(np.argwhere(merits).tolist(), key=lambda pair: -merits[*pair]):
        if one not in partners and other not in partners.values():
            partners[one] = other
    marks, labels = _node_marks(predicted, truth, partners, np.ones(len(truth.labels), bool), "box")
    true_names = dict(zip(map(tuple, truth.edges.tolist()), np.asarray(truth.edge_labels).tolist(), strict=True))
    right = np.isfinite(recalled(truth, predicted).ranks)
    for pair, name, fine in zip(
        predicted.edges.tolist(), np.asarray(predicted.edge_labels).tolist(), right, strict=True
    ):
        wanted = true_names.get(tuple(partners.get(end, -1) for end in pair), name)
        verdict: Verdict = "right" if fine else "extra" if wanted == name else "mislabelled"
        marks.append(
            Mark(
                verdict,
                "edge",
                predicted.positions[pair],
                f"{name}, not {wanted}" if verdict == "mislabelled" else name,
            )
        )
    names, ranks = recalled(predicted, truth)
    marks += [
        Mark("missed", "edge", truth.positions[truth.edges[row]], str(names[row]))
        for row in np.flatnonzero(np.isinf(ranks))
    ]
    return Differences(marks, labels)


def _node_marks(predicted: Graph, truth: Graph, partners: dict[int, int], required: Mask, shape: Shape) -> Differences:
    def points(graph: Graph, node: int) -> Floats:
        return graph.positions[node, None, :2] if graph.boxes is None else graph.boxes[node].reshape(2, 2)

    marks, labels, true_labels = [], [], truth.labels.tolist()
    for node, label in enumerate(predicted.labels.tolist()):
        partner = partners.get(node)
        wanted = NOTHING if partner is None else true_labels[partner] if required[partner] else label
        verdict: Verdict = "extra" if partner is None else "right" if wanted == label else "mislabelled"
        marks.append(
            Mark(
                verdict, shape, points(predicted, node), f"{label}, not {wanted}" if verdict == "mislabelled" else label
            )
        )
        labels += [(wanted, label)] * (partner is None or bool(required[partner]))
    for node in sorted(set(np.flatnonzero(required).tolist()) - set(partners.values())):
        marks.append(Mark("missed", shape, points(truth, node), true_labels[node]))
        labels.append((true_labels[node], NOTHING))
    return Differences(marks, labels)
