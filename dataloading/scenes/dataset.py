"""Scenes as a model learns them: square images with their boxes and triplets."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unraster.configs.scenes import SceneAugment
from unraster.dataloading.checksums import content_key, media_checksum
from unraster.dataloading.io.photos import Letterbox, read_letterboxed
from unraster.dataloading.scenes.files import Scene
from unraster.dataloading.scenes.vocabulary import NO_MIRROR_IMAGE, Vocabulary, find_mirror_indices


class SceneBatch(NamedTuple):
    """B square images, padded to N objects and T triplets. A single sample has neither the B axis nor padding."""

    images: Tensor  # (B, 3, side, side) float32, normalised
    boxes: Tensor  # (B, N, 4) float32 corners (x0, y0, x1, y1), from 0 to 1 across the square
    labels: Tensor  # (B, N) int64; -1 in padding
    triplets: Tensor  # (B, T, 3) int64 subject, object and predicate; -1 in padding
    sources: list[tuple[Scene, Letterbox]]  # each scene, and where its photograph lies in the square


class SceneDataset:
    """Photographs that are fitted into squares of `side` pixels, with the labels that the vocabulary has words for.

    With `augment`, a sample draws from NumPy's global generator, which the loader seeds for it.
    """

    def __init__(
        self, scenes: Sequence[Scene], vocabulary: Vocabulary, side: int, augment: SceneAugment | None = None
    ) -> None:
        self.full_scenes = scenes  # also with the words that the vocabulary lacks
        self._scenes = [Scene(image, vocabulary.restrict(graph)) for image, graph in scenes]
        self._vocabulary, self._side, self._augment = vocabulary, side, augment
        self._mirror_indices = find_mirror_indices(self._scenes, vocabulary) if augment and augment.mirror else None

    def __len__(self) -> int:
        return len(self._scenes)

    def count_triplets(self) -> tuple[int, int]:
        """Return the number of triplets that the vocabulary covers, and the number of all triplets."""
        covered = sum(len(scene.graph.edges) for scene in self._scenes)
        return covered, sum(len(scene.graph.edges) for scene in self.full_scenes)

    def describe_sample(self, index: int) -> str:
        """Name a sample in a message."""
        return str(self._scenes[index].image)

    def checksums(self) -> dict[str, int]:
        """Return checksums of the labels, of the image files' sizes and of their contents."""
        labels = sizes = 0
        for image, graph in self._scenes:
            fields = (graph.boxes, graph.labels, graph.edges, graph.edge_labels)
            labels = zlib.crc32(repr([np.asarray(field).tolist() for field in fields]).encode(), labels)
            sizes = zlib.crc32(str(image.stat().st_size).encode(), sizes)
        return {"labels": labels, "images": sizes, "pixels": media_checksum(scene.image for scene in self._scenes)}

    def identities(self) -> list[tuple[str, object]]:
        """Return the path of each image, and a key that its copies share."""
        return [(str(image), content_key(image)) for image, _ in self._scenes]

    def __getitem__(self, index: int) -> SceneBatch:
        scene, augment = self._scenes[index], self._augment
        graph = scene.graph
        assert graph.boxes is not None
        if augment:
            scale = 1 - np.random.random() * augment.scale
            shift = np.random.random(2)
            image, fit = read_letterboxed(scene.image, self._side, scale, shift)
            log_gain, brightness = np.random.uniform(-augment.contrast, augment.contrast, 2)
            image.mul_(np.exp(log_gain)).add_(brightness)
        else:
            image, fit = read_letterboxed(scene.image, self._side)
        boxes = fit.to_square(graph.boxes.reshape(-1, 2)).clip(0, 1).reshape(-1, 4)
        labels, predicates = self._vocabulary.encode(graph)
        if self._mirror_indices and np.random.random() < 0.5:
            mirrored_class, mirrored_predicate = self._mirror_indices
            if NO_MIRROR_IMAGE not in mirrored_class[labels] and NO_MIRROR_IMAGE not in mirrored_predicate[predicates]:
                image = image.flip(-1)
                boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
                labels, predicates = mirrored_class[labels], mirrored_predicate[predicates]
        return SceneBatch(
            images=image,
            boxes=torch.from_numpy(boxes.astype(np.float32)),
            labels=torch.from_numpy(labels),
            triplets=torch.from_numpy(np.column_stack([graph.edges, predicates])),
            sources=[(scene, fit)],
        )


def collate_scenes(samples: list[SceneBatch]) -> SceneBatch:
    """Join single samples into a padded batch."""
    images, boxes, labels, triplets, sources = zip(*samples, strict=True)
    return SceneBatch(
        torch.stack(images), _pad(boxes, 0), _pad(labels, -1), _pad(triplets, -1), [source for (source,) in sources]
    )


def _pad(tensors: Sequence[Tensor], value: int) -> Tensor:
    """Pad to a length of at least 1, so that nothing downstream is empty."""
    filler = tensors[0].new_full((1, *tensors[0].shape[1:]), value)
    return pad_sequence([*tensors, filler], batch_first=True, padding_value=value)[:-1]
