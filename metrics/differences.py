"""Where a predicted graph and the true one differ, as marks for a report to draw. They follow the scores' rules."""

from typing import Literal, NamedTuple

import numpy as np

from unraster.array_types import Floats, Mask
from unraster.graphs.graph import Graph, edge_labels_or_blank
from unraster.graphs.topology import subdivide_edges
from unraster.metrics.box_map import iou
from unraster.metrics.graph_f1 import match_nodes
from unraster.metrics.triplet_recall import MIN_IOU, rank_triplets

NO_LABEL = "(none)"  # in a pair of labels, this stands for the partner of a missed or an extra node
type Shape = Literal["node", "edge", "box"]
type Outcome = Literal["right", "missed", "extra", "mislabelled"]


class Mark(NamedTuple):
    """One node, edge or box to draw, and whether it is right."""

    outcome: Outcome
    shape: Shape
    points: Floats  # (x, y): (1, 2) of a node, (n, 2) along an edge, or the (2, 2) corners of a box
    text: str = ""


class Differences(NamedTuple):
    """The marks of one image, and its entries for a confusion matrix."""

    marks: list[Mark]
    labels: list[tuple[str, str]]  # the true and the predicted label of each node


def mark_node_differences(predicted: Graph, truth: Graph, required: Mask, radius: float) -> Differences:
    """Compare graphs, such as molecules, whose nodes match within `radius`. Only `required` (N,) ones can be missed."""
    predicted_nodes, true_nodes, _ = match_nodes(predicted.positions, truth.positions, radius)
    partners = dict(zip(predicted_nodes.tolist(), true_nodes.tolist(), strict=True))
    true_edges = {frozenset(ends) for ends in truth.edges.tolist()}
    predicted_edges = [frozenset(partners.get(end, -1) for end in ends) for ends in predicted.edges.tolist()]
    marks = [
        Mark("right" if ends in true_edges else "extra", "edge", points[:, :2])
        for ends, points in zip(predicted_edges, predicted.positions[predicted.edges], strict=True)
    ]
    for missed in map(list, true_edges - set(predicted_edges)):
        if required[missed].all():
            marks.append(Mark("missed", "edge", truth.positions[missed, :2]))
    node_marks, labels = _mark_nodes(predicted, truth, partners, required, "node")
    return Differences(marks + node_marks, labels)


def mark_curve_differences(predicted: Graph, truth: Graph, snap: float) -> Differences:
    """Compare networks: a piece of curve needs one of the other network within `snap`, and a node within twice that."""
    marks = [
        Mark("right" if is_near else "extra", shape, points)
        for shape, points, is_near in _find_near_pieces(predicted, truth, snap)
    ]
    marks += [
        Mark("missed", shape, points)
        for shape, points, is_near in _find_near_pieces(truth, predicted, snap)
        if not is_near
    ]
    return Differences(marks, [])


def _find_near_pieces(graph: Graph, other: Graph, snap: float) -> list[tuple[Shape, Floats, bool]]:
    """List the short pieces of a graph's curves, and then its nodes, each with whether `other` has one near it."""
    from unraster.graphs.kdtree import KDTree  # slow to import, and prediction does without

    pieces = subdivide_edges(graph, snap)
    ends = pieces.positions[pieces.edges]
    edge_is_near = KDTree(subdivide_edges(other, snap / 4).positions).query(ends.mean(1))[0] <= snap
    node_is_near = KDTree(other.positions).query(graph.positions)[0] <= 2 * snap
    return [
        *(("edge", points[:, :2], is_near) for points, is_near in zip(ends, edge_is_near, strict=True)),
        *(("node", point[None, :2], is_near) for point, is_near in zip(graph.positions, node_is_near, strict=True)),
    ]


def mark_scene_differences(predicted: Graph, truth: Graph) -> Differences:
    """Compare scene graphs: boxes that overlap by half are paired, and triplets are right as for recall at K."""
    partners = _pair_boxes(predicted, truth)
    marks, labels = _mark_nodes(predicted, truth, partners, np.ones(len(truth.labels), bool), "box")

    true_predicates = dict(zip(map(tuple, truth.edges.tolist()), edge_labels_or_blank(truth).tolist(), strict=True))
    predicates = edge_labels_or_blank(predicted).tolist()
    is_in_truth = np.isfinite(rank_triplets(truth, predicted).ranks)
    for ends, predicate, is_right in zip(predicted.edges.tolist(), predicates, is_in_truth, strict=True):
        points = predicted.positions[ends]
        true_predicate = true_predicates.get(tuple(partners.get(end, -1) for end in ends), predicate)
        if is_right:
            marks.append(Mark("right", "edge", points, predicate))
        elif true_predicate == predicate:
            marks.append(Mark("extra", "edge", points, predicate))
        else:
            marks.append(Mark("mislabelled", "edge", points, f"{predicate}, not {true_predicate}"))
    true_triplets = rank_triplets(predicted, truth)
    for edge in np.flatnonzero(np.isinf(true_triplets.ranks)):
        marks.append(Mark("missed", "edge", truth.positions[truth.edges[edge]], str(true_triplets.predicates[edge])))
    return Differences(marks, labels)


def _pair_boxes(predicted: Graph, truth: Graph) -> dict[int, int]:
    """Return the true node of each predicted one that has a partner. Boxes of the same class are paired first."""
    assert predicted.boxes is not None
    assert truth.boxes is not None
    ious = iou(predicted.boxes, truth.boxes)
    priorities = np.where(ious >= MIN_IOU, ious + (predicted.labels[:, None] == truth.labels), 0)
    partners: dict[int, int] = {}
    for node, true_node in sorted(np.argwhere(priorities).tolist(), key=lambda pair: -priorities[*pair]):
        if node not in partners and true_node not in partners.values():
            partners[node] = true_node
    return partners


def _mark_nodes(predicted: Graph, truth: Graph, partners: dict[int, int], required: Mask, shape: Shape) -> Differences:
    def mark(outcome: Outcome, graph: Graph, node: int, text: str) -> Mark:
        points = graph.positions[node, None, :2] if graph.boxes is None else graph.boxes[node].reshape(2, 2)
        return Mark(outcome, shape, points, text)

    marks = []
    labels = []
    true_labels = truth.labels.tolist()
    for node, label in enumerate(predicted.labels.tolist()):
        partner = partners.get(node)
        if partner is None:
            marks.append(mark("extra", predicted, node, label))
            labels.append((NO_LABEL, label))
            continue
        if required[partner]:
            labels.append((true_labels[partner], label))
        if required[partner] and true_labels[partner] != label:
            marks.append(mark("mislabelled", predicted, node, f"{label}, not {true_labels[partner]}"))
        else:
            marks.append(mark("right", predicted, node, label))
    for node in sorted(set(np.flatnonzero(required).tolist()) - set(partners.values())):
        marks.append(mark("missed", truth, node, true_labels[node]))
        labels.append((true_labels[node], NO_LABEL))
    return Differences(marks, labels)
