"""The classes and predicates that a model learns, and what a mirror makes of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unraster.array_types import Ints
from unraster.dataloading.scenes.files import Scene
from unraster.graphs.graph import Graph, edge_labels_or_blank

NO_MIRROR_IMAGE = -1
_OPPOSITES = {"left": "right", "east": "west", "clockwise": "anticlockwise", "port": "starboard"}
_OPPOSITES |= {opposite: word for word, opposite in _OPPOSITES.items()}
_SIDE_WORD = re.compile(rf"(?<![a-z])({'|'.join(_OPPOSITES)})(?![a-z])", re.IGNORECASE)
# A predicate is one-sided if its uses to one side exceed the others by this share of all, and by more than chance.
_ONE_SIDED_SHARE = 0.6
_ONE_SIDED_SIGMAS = 2


class Vocabulary(NamedTuple):
    """The names of the classes and of the predicates, each in alphabetical order."""

    classes: list[str]
    predicates: list[str]

    @classmethod
    def from_scenes(cls, scenes: Sequence[Scene], max_classes: int, max_predicates: int) -> Vocabulary:
        """Take the commonest classes, and then the commonest predicates between objects of those classes."""
        classes = _most_common((name for scene in scenes for name in scene.graph.labels.tolist()), max_classes)
        graphs = (scene.graph.subgraph(np.isin(scene.graph.labels, classes)) for scene in scenes)
        predicates = _most_common(
            (name for graph in graphs for name in edge_labels_or_blank(graph).tolist()), max_predicates
        )
        return cls(classes, predicates)

    def restrict(self, graph: Graph) -> Graph:
        """Return the graph without the objects and triplets of other names, and without boxes that have no area."""
        boxes = np.zeros((0, 4)) if graph.boxes is None else graph.boxes
        predicates = edge_labels_or_blank(graph)
        kept_nodes = np.isin(graph.labels, self.classes) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        graph = replace(graph, boxes=boxes, edge_labels=predicates, directed=True)
        return graph.subgraph(kept_nodes, np.isin(predicates, self.predicates))

    def encode(self, graph: Graph) -> tuple[Ints, Ints]:
        """Return the class index of each node (N,) and the predicate index of each edge (E,) of a restricted graph."""
        return np.searchsorted(self.classes, graph.labels), np.searchsorted(
            self.predicates, edge_labels_or_blank(graph)
        )


def find_mirror_indices(scenes: Sequence[Scene], vocabulary: Vocabulary) -> tuple[Ints, Ints]:
    """Return the index that each class, and each predicate, has in a mirrored image, or else NO_MIRROR_IMAGE.

    A predicate whose subject is nearly always on one side of its object names a side too, in whatever language.
    """
    sides = defaultdict(list)  # for each use of a predicate, 1 if the object is to the right, and -1 if to the left
    for _, graph in scenes:
        subject_x, object_x = graph.positions[graph.edges, 0].T
        for predicate, side in zip(edge_labels_or_blank(graph).tolist(), np.sign(object_x - subject_x), strict=True):
            sides[predicate].append(side)
    one_sided = {
        predicate
        for predicate, uses in sides.items()
        if abs(sum(uses)) > max(_ONE_SIDED_SHARE * len(uses), _ONE_SIDED_SIGMAS * len(uses) ** 0.5)
    }
    return _mirror_names(vocabulary.classes, set()), _mirror_names(vocabulary.predicates, one_sided)


def _mirror_names(names: list[str], one_sided: set[str]) -> Ints:
    index_of = {name.lower(): index for index, name in enumerate(names)}
    indices = np.arange(len(names))
    for index, name in enumerate(names):
        mirrored = _SIDE_WORD.sub(lambda word: _OPPOSITES[word[0].lower()], name)
        if mirrored != name:
            indices[index] = index_of.get(mirrored.lower(), NO_MIRROR_IMAGE)
        elif name in one_sided:
            indices[index] = NO_MIRROR_IMAGE
    return indices


def _most_common(names: Iterable[str], count: int) -> list[str]:
    uses = Counter(names)
    return sorted(sorted(uses, key=lambda name: (-uses[name], name))[:count])
