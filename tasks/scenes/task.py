"""Photographs into scene graphs: boxes with classes, and directed edges with predicates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unraster.configs.scenes import SceneConfig
from unraster.dataloading.checksums import copy_keys
from unraster.dataloading.io.folders import part_to_score
from unraster.dataloading.io.photos import Fit
from unraster.dataloading.old_splits import joined_by_copies, split_items
from unraster.dataloading.scenes import dataset
from unraster.dataloading.scenes.dataset import SceneBatch, SceneDataset, Vocabulary
from unraster.dataloading.scenes.files import Scene, own_split, read_scenes
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.graph import Graph
from unraster.graphs.writing import write_pairs
from unraster.losses.scenes import TERMS, SceneTargets, scene_losses
from unraster.metrics.triplet_recall import KS
from unraster.models.scenes.scene_graph import SceneGraphModel, SceneOutput
from unraster.tasks.base import Task
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric


class Described(NamedTuple):
    """Both graphs are in the photograph's pixels."""

    ranked: Graph
    truth: Graph


@TASKS.register("scenes")
class SceneTask(Task[SceneConfig, SceneBatch]):
    schema, monitor = SceneConfig, "max:candidate_R@20"
    collate = staticmethod(dataset.collate)

    def __init__(self, config: SceneConfig, device: torch.device) -> None:
        super().__init__(config, device)
        self.vocabulary: Vocabulary

    def split(self, notes: list[str]) -> tuple[list[Scene], list[Scene]]:
        data = self.config.data
        training, validation = own_split(data.data_path)
        found = read_scenes(training, data.labels_in, notes)
        if validation := part_to_score(data.val_path) if data.val_path else validation:
            self.scored_data = str(validation)
            return found, read_scenes(validation, data.labels_in, notes)[: data.max_val_samples]
        numbers = [f"{number:012}" for number in range(len(found))]  # as text, they sort as numbers do
        groups = joined_by_copies(numbers, copy_keys([scene.image for scene in found]))
        if len(set(groups)) < 2:
            raise InputError(f"{data.data_path} has one image, and validation needs another. Give data.val_path.")
        return split_items(found, groups, data)

    def datasets(self) -> Splits:
        data, notes = self.config.data, list[str]()
        train, val = self.split(notes)
        self.vocabulary = Vocabulary.commonest(train, data.classes, data.predicates)
        if not self.vocabulary.predicates:
            raise InputError(f"{data.data_path} has no relationship to learn from. Check its edges, and data.classes.")
        training, validation = (
            SceneDataset(train, self.vocabulary, data.image_size, self.config.augment),
            self.dataset(val),
        )
        if not any(len(scene.graph.edges) for scene in validation.scenes):
            raise InputError(
                f"The validation images of {data.val_path or data.data_path} have no triplet whose three words are in "
                "the training images. Add images, or give data.val_path."
            )
        kept, all_ = (sum(len(scene.graph.edges) for scene in each) for each in (training.scenes, train))
        classes, predicates = map(len, self.vocabulary)
        notes.append(f"{classes} classes and {predicates} predicates cover {kept} of the {all_} training triplets.")
        return Splits(training, validation, notes)

    def test_set(self, path: Path | None) -> SceneDataset:
        notes: list[str] = []
        if path:
            self.scored_data = str(path := part_to_score(path))
        found = read_scenes(path, self.config.data.labels_in, notes) if path else self.split([])[1]
        dataset = self.dataset(found)
        kept, all_ = (sum(len(scene.graph.edges) for scene in each) for each in (dataset.scenes, found))
        if not kept:
            raise InputError(
                f"{path} has no triplet in the words that this model knows. Check that it is the right data."
            )
        if kept < all_:
            notes.append(
                f"{all_ - kept} of {all_} true triplets have a word that the model lacks, and count as missed."
            )
        self.print_notes(notes)
        return dataset

    def dataset(self, found: Sequence[Scene]) -> SceneDataset:
        return SceneDataset(found, self.vocabulary, self.config.data.image_size)

    def build_model(self) -> nn.Module:
        return SceneGraphModel(self.config.model, *map(len, self.vocabulary), fetch=not self.restored)

    def compile(self, model: Any, mode: str | None) -> None:
        model.encoder.compile_for_training(mode)

    def counts(self, batch: SceneBatch) -> Mapping[str, Tensor | int]:
        return dict.fromkeys(TERMS, (batch.labels >= 0).sum())

    def forward(self, model: nn.Module, batch: SceneBatch) -> SceneOutput:
        return model(batch.images)

    def losses(self, outputs: SceneOutput, batch: SceneBatch) -> Mapping[str, Tensor]:
        return scene_losses(outputs, SceneTargets(batch.boxes, batch.labels, batch.triplets), self.config.loss)

    def predictions(self, outputs: SceneOutput, batch: SceneBatch) -> list[Described]:
        graphs = self.ranked(outputs, [(scene.image, fit) for scene, fit in batch.sources])
        return [Described(graph, scene.graph) for graph, (scene, _) in zip(graphs, batch.sources, strict=True)]

    def ranked(self, outputs: SceneOutput, photos: Sequence[tuple[Path, Fit]]) -> list[Graph]:
        """Every query, and the likeliest triplets in falling order, each pair with its best predicate."""
        scores, (chances, predicates) = outputs.score_logits.sigmoid(), outputs.edge_logits.sigmoid().max(-1)
        triplets, queries = scores[:, :, None] * scores[:, None] * chances, scores.shape[1]
        triplets.diagonal(dim1=1, dim2=2).fill_(-1)
        best = triplets.flatten(1).topk(min(max(KS), queries * (queries - 1))).indices
        parts = (
            outputs.boxes.double(),
            outputs.labels,
            scores,
            best,
            *(each.flatten(1).gather(1, best) for each in (chances, predicates)),
        )
        classes, names, graphs = *map(np.array, self.vocabulary), []
        for (path, fit), *arrays in zip(photos, *(part.cpu().numpy() for part in parts), strict=True):
            boxes, labels, node_scores, pairs, edge_scores, kinds = arrays
            ends = np.stack(np.divmod(pairs, queries), 1)
            graph = Graph(
                boxes[:, :2],
                classes[labels],
                ends,
                node_scores,
                edge_scores,
                boxes=boxes,
                edge_labels=names[kinds],
                directed=True,
            )
            graph = fit.out_of_square(graph)
            assert graph.boxes is not None
            graph = replace(graph, positions=(graph.boxes[:, :2] + graph.boxes[:, 2:]) / 2)
            graphs.append(graph.rounded(2).described(source=str(path), unit=PIXEL))
        return graphs

    def answer(self, ranked: Graph) -> Graph:
        assert ranked.node_scores is not None
        assert ranked.edge_scores is not None
        output = self.config.output
        return ranked.subgraph(ranked.node_scores >= output.node_score, ranked.edge_scores >= output.edge_score)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.scenes import SceneScores

        return {"scene": SceneScores()}

    def save_validation(self, predictions: list[list[Described]], stem: Path) -> None:
        write_pairs([each for batch in predictions for each in batch], stem)

    def score_settings(self) -> dict[str, Any]:
        return {
            "box overlap": 0.5,
            "thresholds": "none, as all candidates are ranked",
            "true triplets": "of known words",
        }

    def for_prediction(self, net: Any) -> nn.Module:
        net.encoder.fold_batch_norm()
        return net

    def state_dict(self) -> dict[str, Any]:
        return self.vocabulary._asdict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.vocabulary = Vocabulary(state["classes"], state["predicates"])
