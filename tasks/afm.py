"""The main job: AFM stacks into molecules."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..configs.afm import AfmConfig
from ..dataloading.afm import StoredBatch, checksum, open_splits
from ..dataloading.augment import disturb, on_image, random_views
from ..dataloading.images import normalise_slices
from ..errors import InputError
from ..graphs.bonds import BOND_FACTOR, bonded
from ..graphs.graph import Graph, GraphBatch
from ..graphs.thresholds import Thresholds, top_at_zero
from ..losses.graph_criterion import TERMS, GraphCriterion
from ..metrics.graph_scores import Tally, compare
from ..models.interface import MODELS, GraphOutput, GraphSpec
from .base import TASKS, Progress, Splits, Task

if TYPE_CHECKING:
    from ignite.metrics import Metric

MATCH_RADIUS = 0.35  # angstrom
CHARGE_SCALE = 0.3  # e. Partial charges shape the image, and learning them helps to tell N from O and C.
DENSEST = 0.6  # atoms in a square angstrom; graphene has 0.38


@dataclass(frozen=True)
class Measured:
    """What a model must remember of its training data."""

    slices: int
    pixel_size: float
    stored_shape: tuple[int, int]
    queries: int
    checksum: int  # of the training and validation labels


class AfmBatch(NamedTuple):
    images: Tensor  # (B, heights, x, y), normalised
    targets: GraphBatch  # the atoms that are on the image, and not too deep to learn
    atoms: Tensor  # (B, N) bool: all atoms, as they are scored
    indices: Tensor  # (B,) samples of the file


@TASKS.register("afm")
class AfmTask(Task[AfmConfig, Any]):
    monitor, higher_is_better = "quality", True

    def __init__(self, config: AfmConfig, device: torch.device) -> None:
        super().__init__(config, device)
        self.class_names = np.array([group[0] for group in config.data.element_groups])
        self.thresholds = self._threshold_choices()[0]
        self.measured: Measured

    def datasets(self) -> Splits:
        data = self.config.data
        train, val, notes = open_splits(data)
        if data.num_workers == 0 and train.bytes + val.bytes <= data.cache_mb << 20:
            train.hold(self.device)
            val.hold(self.device)
        scans, labels = train.file.scans, train.file.labels
        crowd = min(labels.most_learned, round(DENSEST * self.config.augment.window**2))
        if (queries := max(crowd, self.config.model.queries)) > self.config.model.queries:
            notes.append(f"A view can hold {crowd} atoms, so training refines that many queries.")
        self.measured = Measured(scans.file.slices, scans.pixel_size, scans.file.shape, queries, checksum(train, val))
        return Splits(train, val, notes)

    def build_model(self) -> nn.Module:
        # Hydrogen has a heat map of its own: on a shared one, its peak is lost beside a heavier atom's.
        heat_maps = tuple(int(name != "H" and "H" in self.class_names) for name in self.class_names)
        measured = self.measured
        data = self.config.data
        longest_bond = 2 * BOND_FACTOR * max(data.radii[element] for group in data.element_groups for element in group)
        reach = longest_bond + 2 * MATCH_RADIUS
        spec = GraphSpec(
            channels=measured.slices,
            axes=2,
            coordinates=3,
            hints=1,
            pixel_size=measured.pixel_size,
            edge_reach=reach,
            heat_maps=heat_maps,
            queries=measured.queries,
        )
        model: Any = MODELS.get(self.config.model.name)(self.config.model, spec)
        self._criterion = GraphCriterion(self.config.loss, spec, model.grid, self.device)
        if self.config.train.compile:
            model.encoder.compile()
        return model

    def passes(self, batch: StoredBatch, progress: Progress | None) -> Sequence[AfmBatch]:
        data, pixel_size, (positions, labels, radii, charges) = self.config.data, self.measured.pixel_size, batch.atoms
        images = normalise_slices(batch.stacks)
        shallow = positions[..., 2] >= -(data.depth_cut + data.depth_margin)
        learned = (radii > 0) & shallow & on_image(positions, images.shape[2:], pixel_size)
        targets = GraphBatch(positions, labels, learned, bonded(positions, radii), charges[..., None] / CHARGE_SCALE)
        if progress is not None:
            images, targets = random_views(images, targets, pixel_size, batch.random, self.config.augment)
            images, targets = disturb(images, targets, batch.random, self.config.augment)
        return [AfmBatch(images, targets, radii > 0, batch.indices)]

    def counts(self, batch: AfmBatch) -> Mapping[str, Tensor]:
        return dict.fromkeys(TERMS, batch.targets.mask.sum())

    def forward(self, model: nn.Module, batch: AfmBatch) -> GraphOutput:
        return model(batch.images)

    def losses(self, outputs: GraphOutput, batch: AfmBatch) -> Mapping[str, Tensor]:
        return self._criterion(outputs, batch.targets)

    def predictions(self, outputs: GraphOutput, batch: AfmBatch) -> list[tuple[Graph, Graph]]:
        truths = batch.targets._replace(mask=batch.atoms).unbatch(self.class_names)
        return list(zip(outputs.candidates(self.class_names), truths, strict=True))

    def metrics(self, *, calibrate: bool) -> Mapping[str, "Metric"]:
        from ..metrics.graph_metric import GraphScores

        choices = self._threshold_choices() if calibrate else [self.thresholds]
        return {"graph": GraphScores(self.judge, MATCH_RADIUS, choices, lambda best: setattr(self, "thresholds", best))}

    def required(self, truth: Graph) -> np.ndarray:
        return truth.positions[:, 2] >= -self.config.data.depth_cut

    def judge(self, molecule: Graph, truth: Graph) -> Tally:
        return compare(top_at_zero(molecule), truth, self.required(truth), MATCH_RADIUS)

    def molecule(self, candidates: Graph) -> Graph:
        """The final answer."""
        return top_at_zero(candidates.subgraph(*self.thresholds.kept(candidates)))

    def for_prediction(self, net: Any) -> nn.Module:
        net.fold_batch_norm()
        return net

    def state_dict(self) -> dict[str, Any]:
        return {
            "classes": self.class_names.tolist(),
            "measured": asdict(self.measured),
            "thresholds": self.thresholds._asdict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        stored = Measured(**state["measured"])
        if getattr(self, "measured", stored) != stored:
            raise InputError(
                f"{self.config.data.data_path}, or the validation data, is not what this run began with. "
                "Resume with the same data.data_path and data.val_path, or start a new run."
            )
        if state["classes"] != self.class_names.tolist():
            raise InputError(f"The model's classes are {state['classes']}. Keep data.element_groups in that order.")
        self.measured, self.thresholds = stored, Thresholds(**state["thresholds"])

    def _threshold_choices(self) -> list[Thresholds]:
        """The likeliest values come first, and so win where validation data cannot tell them apart."""
        data = self.config.data
        return [
            Thresholds(node, edge, round(data.depth_cut + min(beyond, data.depth_margin), 6))
            for node in (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
            for edge in (0.5, 0.3, 0.7)
            for beyond in (0.15, 0.22, 0.08, 0.3)
        ]
