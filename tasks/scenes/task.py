"""Photographs into scene graphs: boxes with classes, and directed edges with predicates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import nn

from unraster.configs.scenes import SceneConfig
from unraster.dataloading.checksums import duplicate_keys
from unraster.dataloading.io.folders import find_part_to_score
from unraster.dataloading.io.photos import Letterbox
from unraster.dataloading.scenes.dataset import SceneBatch, SceneDataset, collate_scenes
from unraster.dataloading.scenes.files import Scene, find_split_folders, read_scenes
from unraster.dataloading.scenes.vocabulary import Vocabulary
from unraster.dataloading.split_policy import Groups, Split, split_data
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.graph import Graph
from unraster.graphs.writing import write_graph_pairs
from unraster.losses.scenes import SceneOutput
from unraster.metrics.triplet_recall import RECALL_KS
from unraster.models.scenes.base import SceneSpec
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric


class ScenePair(NamedTuple):
    """The candidates and the true graph of a validation image, both in the photograph's pixels."""

    candidates: Graph
    truth: Graph


@TASKS.register("scenes")
class SceneTask(ModelTask[SceneConfig, SceneBatch]):
    """Learns the commonest classes and predicates of its training data, and validates by triplet recall."""

    schema = SceneConfig
    monitor = "max:candidate_R@20"
    collate = staticmethod(collate_scenes)

    def __init__(self, config: SceneConfig, device: torch.device) -> None:
        super().__init__(config, device)
        self.vocabulary: Vocabulary

    def _read_split(self, notes: list[str]) -> Split[Scene]:
        data = self.config.data
        train_folder, val_folder = find_split_folders(data.data_path)
        scenes = read_scenes(train_folder, data.labels_in, notes)

        def read_validation(folder: Path) -> list[Scene]:
            self.scored_data = str(folder)
            return read_scenes(folder, data.labels_in, notes)[: data.max_val_samples]

        return split_data(
            data,
            scenes,
            read_validation=lambda path: read_validation(find_part_to_score(path)),
            own_split=lambda: (scenes, read_validation(val_folder)) if val_folder else None,
            find_groups=lambda: Groups(np.arange(len(scenes)), duplicate_keys([scene.image for scene in scenes])),
        )

    def datasets(self) -> Splits:
        data = self.config.data
        notes: list[str] = []
        split = self._read_split(notes)
        self.vocabulary = vocabulary = Vocabulary.from_scenes(split.train, data.classes, data.predicates)
        if not vocabulary.predicates:
            raise InputError(f"{data.data_path} has no relationship to learn from. Check its edges, and data.classes.")
        train = SceneDataset(split.train, vocabulary, data.image_size, self.config.augment)
        val = SceneDataset(split.val, vocabulary, data.image_size)
        covered, _ = val.count_triplets()
        if not covered:
            raise InputError(
                f"The validation images of {data.val_path or data.data_path} have no triplet whose three words are in "
                "the training images. Add images, or give data.val_path."
            )
        covered, total = train.count_triplets()
        notes.append(
            f"{len(vocabulary.classes)} classes and {len(vocabulary.predicates)} predicates cover {covered} of the "
            f"{total} training triplets."
        )
        return Splits(train, val, notes)

    def test_set(self, path: Path | None) -> SceneDataset:
        data = self.config.data
        notes: list[str] = []
        if path:
            path = find_part_to_score(path)
            self.scored_data = str(path)
        scenes = read_scenes(path, data.labels_in, notes) if path else self._read_split([]).val
        dataset = SceneDataset(scenes, self.vocabulary, data.image_size)
        covered, total = dataset.count_triplets()
        if not covered:
            raise InputError(
                f"{path or data.val_path or data.data_path} has no triplet in the words that this model knows. "
                "Check that it is the right data."
            )
        if covered < total:
            notes.append(
                f"{total - covered} of {total} true triplets have a word that the model lacks, and count as missed."
            )
        self.print_notes(notes)
        return dataset

    def model_spec(self) -> SceneSpec:
        classes, predicates = self.vocabulary
        return SceneSpec(len(classes), len(predicates), fetch_pretrained=not self.restored)

    def forward(self, model: nn.Module, batch: SceneBatch) -> SceneOutput:
        return model(batch.images)

    def predictions(self, outputs: SceneOutput, batch: SceneBatch) -> list[ScenePair]:
        graphs = self.decode(outputs, [(scene.image, fit) for scene, fit in batch.sources])
        return [ScenePair(graph, scene.graph) for graph, (scene, _) in zip(graphs, batch.sources, strict=True)]

    def decode(self, outputs: SceneOutput, photos: Sequence[tuple[Path, Letterbox]]) -> list[Graph]:
        """Return each photograph's candidates in its pixels: all queries, and the likeliest triplets in falling order.

        Each ordered pair of queries has only its best predicate.
        """
        scores = outputs.score_logits.sigmoid()
        queries = scores.shape[1]
        predicate_probs, predicates = outputs.edge_logits.sigmoid().max(-1)
        triplet_scores = scores[:, :, None] * scores[:, None] * predicate_probs
        triplet_scores.diagonal(dim1=1, dim2=2).fill_(-1)
        best_pairs = triplet_scores.flatten(1).topk(min(max(RECALL_KS), queries * (queries - 1))).indices

        boxes = outputs.boxes.double().cpu().numpy()
        labels = np.array(self.vocabulary.classes)[outputs.labels.cpu().numpy()]
        node_scores = scores.cpu().numpy()
        edges = np.stack(np.divmod(best_pairs.cpu().numpy(), queries), -1)
        edge_scores = predicate_probs.flatten(1).gather(1, best_pairs).cpu().numpy()
        edge_labels = np.array(self.vocabulary.predicates)[predicates.flatten(1).gather(1, best_pairs).cpu().numpy()]
        graphs = []
        for image, (path, fit) in enumerate(photos):
            in_square = Graph(
                positions=boxes[image, :, :2],  # the centres follow below, once the boxes have been clipped
                labels=labels[image],
                edges=edges[image],
                node_scores=node_scores[image],
                edge_scores=edge_scores[image],
                boxes=boxes[image],
                edge_labels=edge_labels[image],
                directed=True,
            )
            graph = fit.to_photo(in_square)
            assert graph.boxes is not None
            graph = replace(graph, positions=(graph.boxes[:, :2] + graph.boxes[:, 2:]) / 2)
            graphs.append(graph.round_points(2).with_attributes(source=str(path), unit=PIXEL))
        return graphs

    def apply_thresholds(self, candidates: Graph) -> Graph:
        """Return the objects and triplets that pass `output.node_score` and `output.edge_score`."""
        assert candidates.node_scores is not None
        assert candidates.edge_scores is not None
        output = self.config.output
        kept_nodes = candidates.node_scores >= output.node_score
        return candidates.subgraph(kept_nodes, candidates.edge_scores >= output.edge_score)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.scenes import SceneScores

        return {"scene": SceneScores()}

    def save_validation(self, predictions: list[list[ScenePair]], stem: Path) -> None:
        write_graph_pairs([pair for batch in predictions for pair in batch], stem)

    def score_settings(self) -> dict[str, Any]:
        return {
            "box overlap": 0.5,
            "thresholds": "none, as all candidates are ranked",
            "true triplets": "of known words",
        }

    def state_dict(self) -> dict[str, Any]:
        return self.vocabulary._asdict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.vocabulary = Vocabulary(state["classes"], state["predicates"])
