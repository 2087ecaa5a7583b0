"""Scenes as a model learns them: a vocabulary, and squares with their boxes and triplets."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unraster.configs.scenes import SceneAugment
from unraster.dataloading.checksums import content_key, media_checksum
from unraster.dataloading.io.photos import Fit, read_square
from unraster.dataloading.scenes.files import Scene
from unraster.graphs.graph import Graph

_SIDES = {"left": "right", "east": "west", "clockwise": "anticlockwise", "port": "starboard"}
_SIDES |= {other: word for word, other in _SIDES.items()}
_SIDE_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SIDES)})(?![a-z])", re.IGNORECASE)


class Vocabulary(NamedTuple):
    classes: list[str]
    predicates: list[str]

    @classmethod
    def commonest(cls, scenes: Sequence[Scene], classes: int, predicates: int) -> Vocabulary:
        def top(names: Counter[str], count: int) -> list[str]:
            return sorted(sorted(names, key=lambda name: (-names[name], name))[:count])

        kept = top(Counter(name for scene in scenes for name in scene.graph.labels.tolist()), classes)
        graphs = (scene.graph.subgraph(np.isin(scene.graph.labels, kept)) for scene in scenes)
        return cls(kept, top(Counter(name for graph in graphs for name in _predicates(graph).tolist()), predicates))

    def known(self, graph: Graph) -> Graph:
        """Without what cannot be named, and without boxes that have no area."""
        boxes = np.zeros((0, 4)) if graph.boxes is None else graph.boxes
        nodes = np.isin(graph.labels, self.classes) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        graph = replace(graph, boxes=boxes, edge_labels=_predicates(graph), directed=True)
        return graph.subgraph(nodes, np.isin(_predicates(graph), self.predicates))


def _predicates(graph: Graph) -> np.ndarray:
    return np.full(len(graph.edges), "") if graph.edge_labels is None else graph.edge_labels


def mirror_images(scenes: Sequence[Scene], vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """What each class and each predicate becomes in a mirror: its index, or -1 where there is no word for that.

    A predicate whose subject is nearly always on one side of its object names a side too, in whatever language.
    """
    sides = defaultdict(list)
    for _, graph in scenes:
        for name, side in zip(
            _predicates(graph).tolist(), np.sign(np.diff(graph.positions[graph.edges, 0])[:, 0]), strict=True
        ):
            sides[name].append(side)
    one_sided = {name for name, seen in sides.items() if abs(sum(seen)) > max(0.6 * len(seen), 2 * len(seen) ** 0.5)}

    def opposites(names: list[str], suspects: set[str]) -> np.ndarray:
        rows = {name.lower(): row for row, name in enumerate(names)}
        turned = [_SIDE_WORD.sub(lambda word: _SIDES[word[0].lower()], name) for name in names]
        return np.array(
            [
                rows.get(new.lower(), -1) if new != old else -1 if old in suspects else row
                for row, (old, new) in enumerate(zip(names, turned, strict=True))
            ],
            np.int64,
        )

    return opposites(vocabulary.classes, set()), opposites(vocabulary.predicates, one_sided)


class SceneBatch(NamedTuple):
    """B squares, padded to N objects and T triplets."""

    images: Tensor  # (B, 3, side, side)
    boxes: Tensor  # (B, N, 4) corners, from 0 to 1
    labels: Tensor  # (B, N) int64; -1 in padding
    triplets: Tensor  # (B, T, 3) int64 subject, object and predicate; -1 in padding
    sources: list[tuple[Scene, Fit]]


class SceneDataset:
    """With `augment`, a sample draws from NumPy's global generator, which the loader seeds for it."""

    def __init__(
        self, scenes: Sequence[Scene], vocabulary: Vocabulary, side: int, augment: SceneAugment | None = None
    ) -> None:
        self.labelled = scenes  # also with the words that the vocabulary lacks
        self.scenes = [Scene(image, vocabulary.known(graph)) for image, graph in scenes]
        self._vocabulary, self._side, self._augment = vocabulary, side, augment
        self._mirrored = mirror_images(self.scenes, vocabulary) if augment and augment.mirror else None

    def __len__(self) -> int:
        return len(self.scenes)

    def describe_sample(self, index: int) -> str:
        return str(self.scenes[index].image)

    def checksums(self) -> dict[str, int]:
        labels = images = 0
        for image, graph in self.scenes:
            parts = (graph.boxes, graph.labels, graph.edges, graph.edge_labels)
            labels = zlib.crc32(repr([np.asarray(part).tolist() for part in parts]).encode(), labels)
            images = zlib.crc32(str(image.stat().st_size).encode(), images)
        return {"labels": labels, "images": images, "pixels": media_checksum(scene.image for scene in self.scenes)}

    def identities(self) -> list[tuple[str, object]]:
        return [(str(image), content_key(image)) for image, _ in self.scenes]

    def __getitem__(self, index: int) -> SceneBatch:
        (path, graph), augment = self.scenes[index], self._augment
        assert graph.boxes is not None
        placing = (1 - np.random.random() * augment.scale, np.random.random(2)) if augment else ()
        image, fit = read_square(path, self._side, *placing)
        boxes = fit.into_square(graph.boxes.reshape(-1, 2)).clip(0, 1).reshape(-1, 4)
        labels = np.searchsorted(self._vocabulary.classes, graph.labels)
        predicates = np.searchsorted(self._vocabulary.predicates, _predicates(graph))
        if augment:
            gain, offset = np.random.uniform(-augment.contrast, augment.contrast, 2)
            image = image.mul_(np.exp(gain)).add_(offset)
        if self._mirrored and np.random.random() < 0.5:
            turned = self._mirrored[0][labels], self._mirrored[1][predicates]
            if all((each >= 0).all() for each in turned):
                image, (labels, predicates) = image.flip(-1), turned
                boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        parts = (boxes.astype(np.float32), labels, np.column_stack([graph.edges, predicates]))
        return SceneBatch(image, *map(torch.from_numpy, parts), [(self.scenes[index], fit)])  # type: ignore[call-arg, arg-type]


def collate(samples: list[SceneBatch]) -> SceneBatch:
    images, boxes, labels, triplets, sources = zip(*samples, strict=True)

    def padded(parts: Sequence[Tensor], value: int) -> Tensor:
        """At least one long, so that nothing downstream is empty."""
        spare = parts[0].new_full((1, *parts[0].shape[1:]), value)
        return pad_sequence([*parts, spare], batch_first=True, padding_value=value)[:-1]

    return SceneBatch(
        torch.stack(images), padded(boxes, 0), padded(labels, -1), padded(triplets, -1), [own[0] for own in sources]
    )
