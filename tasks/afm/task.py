"""The main job: AFM stacks into molecules."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unraster.configs.afm.schema import AfmConfig
from unraster.dataloading.afm.augment import disturb, on_image, random_views
from unraster.dataloading.afm.batch import GraphBatch, GraphSpec
from unraster.dataloading.afm.bonds import BOND_FACTOR, bonded
from unraster.dataloading.afm.dataset import AfmDataset, LabelledFile, StoredBatch, checksum, open_splits
from unraster.dataloading.afm.image_ops import normalise_slices
from unraster.dataloading.afm.scan_artifacts import worn
from unraster.dataloading.afm.scans import Scans
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.writing import write_pairs
from unraster.losses.afm.base import AfmLoss
from unraster.metrics.graph_f1 import MOLECULE_RADIUS, MatchCounts, compare
from unraster.models.afm.test_time_augmentation import VIEWS, voted, with_doubts
from unraster.models.afm.thresholds import Thresholds, top_at_zero
from unraster.tasks.base import Progress
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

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


class Viewed(NamedTuple):
    output: Any  # the model's
    candidates: list[Graph] | None  # outside training


@TASKS.register("afm")
class AfmTask(ModelTask[AfmConfig, Any]):
    schema, monitor = AfmConfig, "max:quality"
    fixed_keys = ("model_pixel_size", "model_slices")
    model_loss: AfmLoss

    def __init__(self, config: AfmConfig, device: torch.device) -> None:
        super().__init__(config, device)
        self.class_names = np.array([group[0] for group in config.data.element_groups])
        self.thresholds = self._threshold_choices()[0]
        self.measured: Measured
        self.shape: tuple[int, ...] = ()  # of the training images
        self.z_steps: tuple[float, float] | None = None  # the least and the greatest between their slices
        self.scored: AfmDataset | None = None  # the data that validation or `evaluate` goes through

    def datasets(self) -> Splits:
        data = self.config.data
        train, val, notes = open_splits(data)
        if data.num_workers == 0 and train.bytes + val.bytes <= self._cache_bytes():
            train.hold(self.device)
            val.hold(self.device)
        scans, labels = train.file.scans, train.file.labels
        window = self.config.augment.window
        crowd = labels.most_learned if window is None else min(labels.most_learned, round(DENSEST * window**2))
        queries = self.model_class.training_queries(self.config.model, crowd, notes)
        self.shape, self.z_steps, self.scored = scans.shape, scans.heights.steps, val
        self.scored_data = "" if val.file is train.file else val.file.description
        self.measured = Measured(
            scans.heights.slices, scans.pixel_size, scans.file.shape, queries, checksum(train, val)
        )
        self.require_size(val.file.scans)
        return Splits(train, val, notes)

    def test_set(self, path: Path | None) -> AfmDataset:
        config, data, measured = self.config, self.config.data, self.measured
        if path is None:
            train, val, _ = open_splits(data)
            if checksum(train, val) != measured.checksum:
                raise InputError("The run's training or validation data has changed. Name the data to score on.")
        else:
            of_run = path.absolute() in (data.data_path, data.val_path)
            inherited = [
                key
                for key in ("z_step", "order", "pixel_size", "origin")
                if not (of_run or config.overrides(f"data.{key}"))
            ]
            file = LabelledFile(
                path, data, measured.pixel_size, measured.slices, self.z_steps, ("test", "val"), inherited
            )
            self.require_size(file.scans)
            self.print_notes(file.notes)
            val = AfmDataset(file)
        self.scored = val
        self.scored_data = val.file.description if path or val.file is not train.file else ""
        return val

    def model_spec(self) -> GraphSpec:
        # Hydrogen has a heat map of its own: on a shared one, its peak is lost beside a heavier atom's.
        heat_maps = tuple(int(name != "H" and "H" in self.class_names) for name in self.class_names)
        measured = self.measured
        data = self.config.data
        longest_bond = 2 * BOND_FACTOR * max(data.radii[element] for group in data.element_groups for element in group)
        reach = longest_bond + 2 * MOLECULE_RADIUS
        return GraphSpec(
            channels=measured.slices,
            axes=2,
            coordinates=3,
            hints=1,
            pixel_size=measured.pixel_size,
            edge_reach=reach,
            heat_maps=heat_maps,
            queries=measured.queries,
        )

    def require_size(self, scans: Scans) -> None:
        if self.model_class.fixed_size and (scans.shapes != self.shape).any():
            raise InputError(
                f"{scans.file.path}: at {scans.pixel_size:g} angstrom a pixel its scans are up to {scans.shape}, but "
                f"{self.config.model.name} reads only the size it was trained on, {self.shape}. Cut or pad them."
            )

    def passes(self, batch: StoredBatch, progress: Progress | None) -> Sequence[AfmBatch]:
        parts = [batch] if progress or self.scored is None else self.scored.without_padding(batch)
        return [self._prepared(part, progress) for part in parts]

    def _prepared(self, batch: StoredBatch, progress: Progress | None) -> AfmBatch:
        data, pixel_size, (positions, labels, radii, charges) = self.config.data, self.measured.pixel_size, batch.atoms
        images = normalise_slices(batch.stacks)
        shallow = positions[..., 2] >= -(data.depth_cut + data.depth_margin)
        learned = (radii > 0) & shallow & on_image(positions, images.shape[2:], pixel_size)
        targets = GraphBatch(positions, labels, learned, bonded(positions, radii), charges[..., None] / CHARGE_SCALE)
        if progress is not None:
            images, targets = random_views(images, targets, pixel_size, batch.random, self.config.augment)
            images, targets = disturb(images, targets, batch.random, self.config.augment)
            images = worn(images, pixel_size, batch.random[:, 11], self.config.augment)
        return AfmBatch(images, targets, radii > 0, batch.indices)

    def counts(self, batch: AfmBatch) -> Mapping[str, Tensor | int]:
        return self.model_loss.counts(batch.targets)

    def forward(self, model: nn.Module, batch: AfmBatch) -> Viewed:
        output = self.model_loss.run_model(model, batch.images, batch.targets)
        return Viewed(output, None if model.training else self.candidates(model, batch.images, output))

    def candidates(self, model: Any, images: Tensor, output: Any = None) -> list[Graph]:
        """All that the model considers in each image, after the vote of its views. `output` is of the plain view."""
        first = model.decode(model(images) if output is None else output, self.class_names)
        if (rotations := 1 if self.model_class.fixed_size else self.config.output.rotations) == 1:
            return first
        views, extent = [first], (np.array(images.shape[2:]) - 1) * self.measured.pixel_size
        for view in VIEWS[1:rotations]:
            found = model.decode(model(view.of(images)), self.class_names)
            views.append([view.undone(graph, extent) for graph in found])
        return [voted(graphs) for graphs in zip(*views, strict=True)]

    def losses(self, outputs: Any, batch: AfmBatch) -> Mapping[str, Tensor]:
        return self.model_loss(outputs.output, batch.targets)

    def predictions(self, outputs: Any, batch: AfmBatch) -> list[tuple[Graph, Graph]]:
        return list(zip(outputs.candidates, self.truths(batch), strict=True))

    def truths(self, batch: AfmBatch) -> list[Graph]:
        return batch.targets._replace(mask=batch.atoms).unbatch(self.class_names)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.afm import GraphScores

        choices = self._threshold_choices() if calibrate else [self.thresholds]
        return {
            "graph": GraphScores(self.judge, MOLECULE_RADIUS, choices, lambda best: setattr(self, "thresholds", best))
        }

    def save_validation(self, predictions: list[list[tuple[Graph, Graph]]], stem: Path) -> None:
        assert self.scored is not None
        scans, pairs = self.scored.file.scans, [pair for batch in predictions for pair in batch]
        placed = [
            (self.placed(self.molecule(candidates), scans, index), self.placed(truth, scans, index))
            for (candidates, truth), index in zip(pairs, self.scored.samples.tolist(), strict=True)
        ]
        write_pairs(placed, stem)

    def score_settings(self) -> dict[str, Any]:
        return {
            "match radius": f"{MOLECULE_RADIUS:g} angstrom",
            "required depth": f"{self.config.data.depth_cut:g} angstrom",
            **{f"{name} threshold": value for name, value in self.thresholds._asdict().items()},
            "views": self.config.output.rotations,
        }

    @staticmethod
    def placed(graph: Graph, scans: Scans, index: int) -> Graph:
        """In its scan window's frame, and marked with where it is from."""
        attributes = {"source": str(scans.file.path), "index": index, "unit": "angstrom"}
        return replace(graph.moved(scans.frame[index].origin).rounded(4), attributes=attributes)

    def required(self, truth: Graph) -> np.ndarray:
        return truth.positions[:, 2] >= -self.config.data.depth_cut

    def judge(self, molecule: Graph, truth: Graph) -> MatchCounts:
        return compare(top_at_zero(molecule), truth, self.required(truth), MOLECULE_RADIUS)

    def molecule(self, candidates: Graph) -> Graph:
        """The final answer."""
        return top_at_zero(with_doubts(candidates).subgraph(*self.thresholds.kept(candidates)))

    def state_dict(self) -> dict[str, Any]:
        return {
            "classes": self.class_names.tolist(),
            "measured": asdict(self.measured),
            "shape": list(self.shape),
            "z_steps": self.z_steps,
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
        self.shape = tuple(state["shape"] or self.shape)
        self.z_steps = state["z_steps"] or self.z_steps

    def _cache_bytes(self) -> int:
        """A GPU would wait for the disk. Beside a CPU's step, reading is quick, and memory is better left free."""
        if self.config.data.cache_mb is not None:
            return self.config.data.cache_mb << 20
        return (
            torch.cuda.get_device_properties(self.device).total_memory // 4 if self.device.type == "cuda" else 256 << 20
        )

    def _threshold_choices(self) -> list[Thresholds]:
        """The likeliest values come first, and so win where validation data cannot tell them apart."""
        data = self.config.data
        return [
            Thresholds(node, edge, round(data.depth_cut + min(beyond, data.depth_margin), 6))
            for node in (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
            for edge in (0.5, 0.3, 0.7)
            for beyond in (0.15, 0.22, 0.08, 0.3)
        ]
