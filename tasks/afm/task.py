"""The AFM task: its data, its batches, and how a model's candidates become a scored molecule."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.configs.afm.elements import BOND_FACTOR, SYMBOLS, most_similar_element
from unraster.configs.afm.schema import AfmConfig
from unraster.dataloading.afm.augment import AugmentDraws, add_noise, crop_randomly, drop_slices
from unraster.dataloading.afm.batch import GraphBatch, GraphSpec
from unraster.dataloading.afm.bonds import find_bonds
from unraster.dataloading.afm.dataset import AfmDataset, LabelledFile, LabelledStacks, StoredBatch, open_splits
from unraster.dataloading.afm.image_ops import is_on_image, normalise_slices
from unraster.dataloading.afm.scan_artifacts import add_scan_artifacts
from unraster.dataloading.afm.scans import SampleLocation, Scans
from unraster.dataloading.afm.simulate.file_names import holds_molecules
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.writing import write_graph_pairs
from unraster.losses.afm.base import AfmLoss
from unraster.metrics.graph_f1 import MOLECULE_RADIUS, MatchCounts, compare_graphs
from unraster.models.afm.base import AfmModel
from unraster.models.afm.test_time_augmentation import VIEWS, discount_disagreement, merge_views
from unraster.models.afm.thresholds import Thresholds, move_top_to_zero
from unraster.tasks.base import Progress
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

_CHARGE_SCALE = 0.3  # e. Partial charges shape the image, and learning them helps to tell N from O and C.
_MAX_DENSITY = 0.6  # atoms in a square angstrom; graphene has 0.38
_CPU_CACHE_BYTES = 256 << 20
_FILE_KEYS = ("z_step", "order", "pixel_size", "origin")  # of `data`, which describe the run's own files


@dataclass(frozen=True)
class DatasetStats:
    """What a model must remember of its training data. The fields' names are keys of a checkpoint."""

    slices: int
    pixel_size: float
    stored_shape: tuple[int, int]  # of a stack in the file, before resampling
    queries: int
    # Changed data is told by the fingerprint of dataloading/splits.py. But a checkpoint of format 1 has none, so for
    # those only this checksum of the labels and their split can tell.
    checksum: int


class AfmBatch(NamedTuple):
    """A batch as the model and its loss get it."""

    images: Tensor  # (B, heights, x, y), normalised
    targets: GraphBatch  # masked to the atoms that are on the image, and not too deep to learn
    atom_mask: Tensor  # (B, N) bool: all atoms of `targets`, as they are scored
    indices: Tensor  # (B,) samples of the file


class AfmOutputs(NamedTuple):
    """The result of a forward pass."""

    model_output: Any
    candidates: list[Graph] | None  # None in training


@TASKS.register("afm")
class AfmTask(ModelTask[AfmConfig, Any]):
    """Finds the atoms and bonds in AFM stacks. Each validation also chooses the thresholds that prediction uses."""

    schema = AfmConfig
    monitor = "max:quality"
    fixed_data_keys = ("model_pixel_size", "model_slices")
    model_loss: AfmLoss

    def __init__(self, config: AfmConfig, device: torch.device) -> None:
        super().__init__(config, device)
        self.class_names = np.array([group[0] for group in config.data.element_groups])
        self.thresholds = self._threshold_choices()[0]
        self.stats: DatasetStats
        self.shape: tuple[int, ...] = ()  # of the training images
        self.z_steps: tuple[float, float] | None = None  # the least and the greatest between their slices
        self._is_simulated = False  # whether the training stacks are, and so come cropped and turned already
        self._eval_data: LabelledStacks | None = None  # what validation or `evaluate` goes through

    def datasets(self) -> Splits:
        train, val, notes = self._open_splits()
        stored = [dataset for dataset in (train, val) if isinstance(dataset, AfmDataset)]
        if self.config.data.num_workers == 0 and sum(side.cache_bytes for side in stored) <= self._max_cache_bytes():
            for dataset in stored:
                dataset.cache(self.device)
        layout = train.layout
        atoms_in_crop = layout.max_target_atoms
        if window := self.config.augment.window:
            atoms_in_crop = min(atoms_in_crop, round(_MAX_DENSITY * window**2))
        queries = self.model_class.count_training_queries(self.config.model, atoms_in_crop, notes)
        checksum = _checksum_split(train, val)
        self.stats = DatasetStats(layout.slices, layout.pixel_size, layout.stored_shape, queries, checksum)
        self.shape, self.z_steps = layout.shape, layout.step_range
        self._is_simulated = not isinstance(train, AfmDataset)
        self._score_on(val, is_own_split=val.description == train.description)
        return Splits(train, val, notes)

    def test_set(self, path: Path | None) -> LabelledStacks:
        data, stats = self.config.data, self.stats
        if path is None:
            train, dataset, _ = self._open_splits()
            if _checksum_split(train, dataset) != stats.checksum:
                raise InputError("The run's training or validation data has changed. Name the data to score on.")
            return self._score_on(dataset, is_own_split=dataset.description == train.description)
        if holds_molecules(path):
            from unraster.dataloading.afm.simulated import SimulatedDataset, read_molecule_data

            self._require_any_size(path)
            molecules = read_molecule_data(path, self.config)
            return self._score_on(SimulatedDataset(molecules, path, self.config, stats.pixel_size, stats.slices))
        is_other_data = path.absolute() not in (data.data_path, data.val_path)
        inherited = [key for key in _FILE_KEYS if is_other_data and not self.config.is_overridden(f"data.{key}")]
        file = LabelledFile(
            path,
            data,
            stats.pixel_size,
            stats.slices,
            self.z_steps,
            ("test", "val"),
            inherited,
            self.config.augment.drop_slices > 0,
        )
        self.print_notes(file.notes)
        return self._score_on(AfmDataset(file))

    def model_spec(self) -> GraphSpec:
        data = self.config.data
        # Hydrogen has a heat map of its own: on a shared one, its peak is lost beside a heavier atom's.
        heavy_atom_map = 1 if "H" in self.class_names else 0
        longest_bond = 2 * BOND_FACTOR * max(data.radii[element] for group in data.element_groups for element in group)
        return GraphSpec(
            channels=self.stats.slices,
            axes=2,
            coordinates=3,
            auxiliary=1,
            pixel_size=self.stats.pixel_size,
            max_edge_length=longest_bond + 2 * MOLECULE_RADIUS,
            class_heat_maps=tuple(0 if name == "H" else heavy_atom_map for name in self.class_names),
            queries=self.stats.queries,
            fetch_pretrained=not self.restored,
        )

    def adapt_weights(self, model: Any, weights: dict[str, Tensor], state: Mapping[str, Any]) -> dict[str, Tensor]:
        known = list(state.get("classes", ()))
        if not isinstance(model, AfmModel) or not known or not set(known) <= set(SYMBOLS):
            return weights
        nearest = [known.index(most_similar_element(name, known)) for name in self.class_names.tolist()]
        return model.select_classes(weights, nearest, len(known))

    def require_size(self, scans: Scans) -> None:
        """Raise InputError if the model reads only one size of image, and `scans` have another."""
        if self.model_class.fixed_size and (scans.shapes != self.shape).any():
            raise InputError(
                f"{scans.file.path}: at {scans.pixel_size:g} angstrom a pixel its scans are up to {scans.shape}, but "
                f"{self.config.model.name} reads only the size it was trained on, {self.shape}. Cut or pad them."
            )

    def passes(self, batch: StoredBatch, progress: Progress | None) -> Sequence[AfmBatch]:
        if progress is not None:
            return [self._augment(self._prepare(batch), AugmentDraws.from_uniform(batch.random))]
        parts = [batch] if self._eval_data is None else self._eval_data.split_by_size(batch)
        return [self._prepare(part) for part in parts]

    def counts(self, batch: AfmBatch) -> Mapping[str, Tensor | int]:
        return self.model_loss.counts(batch.targets)

    def forward(self, model: nn.Module, batch: AfmBatch) -> AfmOutputs:
        output = self.model_loss.run_model(model, batch.images, batch.targets)
        return AfmOutputs(output, None if model.training else self.find_candidates(model, batch.images, output))

    def losses(self, outputs: AfmOutputs, batch: AfmBatch) -> Mapping[str, Tensor]:
        return self.model_loss(outputs.model_output, batch.targets)

    def predictions(self, outputs: Any, batch: AfmBatch) -> list[tuple[Graph, Graph]]:
        return list(zip(outputs.candidates, self.true_molecules(batch), strict=True))

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.afm import GraphScores

        def keep_thresholds(best: Thresholds) -> None:
            self.thresholds = best

        choices = self._threshold_choices() if calibrate else [self.thresholds]
        return {"graph": GraphScores(self.count_matches, MOLECULE_RADIUS, choices, keep_thresholds)}

    def save_validation(self, predictions: list[list[tuple[Graph, Graph]]], stem: Path) -> None:
        assert self._eval_data is not None
        locations = map(self._eval_data.locate, range(len(self._eval_data)))
        pairs = [pair for batch in predictions for pair in batch]
        in_scan_frame = [
            (to_scan_frame(self.select_molecule(candidates), location), to_scan_frame(truth, location))
            for (candidates, truth), location in zip(pairs, locations, strict=True)
        ]
        write_graph_pairs(in_scan_frame, stem)

    def score_settings(self) -> dict[str, Any]:
        return {
            "match radius": f"{MOLECULE_RADIUS:g} angstrom",
            "required depth": f"{self.config.data.depth_cut:g} angstrom",
            **{f"{name} threshold": value for name, value in self.thresholds._asdict().items()},
            "views": self.config.output.rotations,
        }

    def find_candidates(self, model: Any, images: Tensor, output: Any = None) -> list[Graph]:
        """Return the scored candidates in each of the normalised (B, heights, x, y), with test-time augmentation.

        `output` is the model's for the images as they are, if it has been computed already.
        """
        graphs = model.decode(model(images) if output is None else output, self.class_names)
        rotations = self.config.output.rotations
        if rotations == 1 or self.model_class.fixed_size:
            return graphs
        extent = (np.array(images.shape[2:]) - 1) * self.stats.pixel_size
        by_view = [graphs]
        for view in VIEWS[1:rotations]:
            graphs = model.decode(model(view.apply(images)), self.class_names)
            by_view.append([view.invert(graph, extent) for graph in graphs])
        return [merge_views(views) for views in zip(*by_view, strict=True)]

    def select_molecule(self, candidates: Graph) -> Graph:
        """Return the candidates that pass the thresholds, with the top atom at z = 0."""
        return move_top_to_zero(discount_disagreement(candidates).subgraph(*self.thresholds.select(candidates)))

    def true_molecules(self, batch: AfmBatch) -> list[Graph]:
        """Return each sample's true molecule with all its atoms, however deep."""
        return batch.targets._replace(mask=batch.atom_mask).unbatch(self.class_names)

    def required_atoms(self, truth: Graph) -> NDArray[np.bool_]:
        """Return a mask of the true atoms that are near enough to the top that they must be found."""
        return truth.positions[:, 2] >= -self.config.data.depth_cut

    def count_matches(self, molecule: Graph, truth: Graph) -> MatchCounts:
        """Count the right, missed and false atoms and bonds of a predicted molecule."""
        return compare_graphs(move_top_to_zero(molecule), truth, self.required_atoms(truth), MOLECULE_RADIUS)

    def state_dict(self) -> dict[str, Any]:
        return {
            "classes": self.class_names.tolist(),
            "measured": asdict(self.stats),
            "shape": list(self.shape),
            "z_steps": self.z_steps,
            "thresholds": self.thresholds._asdict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        stats = DatasetStats(**state["measured"])
        if hasattr(self, "stats") and self.stats != stats:  # on a resume, `datasets` has set them
            raise InputError(
                f"{self.config.data.data_path}, or the validation data, is not what this run began with. "
                "Resume with the same data.data_path and data.val_path, or start a new run."
            )
        if state["classes"] != self.class_names.tolist():
            raise InputError(f"The model's classes are {state['classes']}. Keep data.element_groups in that order.")
        self.stats = stats
        self.thresholds = Thresholds(**state["thresholds"])
        self.shape = tuple(state["shape"] or self.shape)
        self.z_steps = state["z_steps"] or self.z_steps

    def _open_splits(self) -> tuple[LabelledStacks, LabelledStacks, list[str]]:
        data = self.config.data
        if holds_molecules(data.data_path):
            self._require_any_size(data.data_path)
            from unraster.dataloading.afm.simulated import split_molecules  # numba and RDKit are slow to import

            return split_molecules(self.config)
        if data.val_path and holds_molecules(data.val_path):
            raise InputError(
                f"data.val_path is {data.val_path}, which holds molecules, but the training data is stacks. "
                "Make stacks like those from it with `unraster simulate`."
            )
        return open_splits(data)

    def _require_any_size(self, molecules: Path) -> None:
        if self.model_class.fixed_size:
            raise InputError(
                f"{self.config.model.name} reads stacks of one size only, and {molecules} holds molecules. "
                "Make a file of stacks from them with `unraster simulate`."
            )

    def _score_on(self, dataset: LabelledStacks, *, is_own_split: bool = False) -> LabelledStacks:
        if isinstance(dataset, AfmDataset):
            self.require_size(dataset.file.scans)
        self._eval_data = dataset
        self.scored_data = "" if is_own_split else dataset.description
        return dataset

    def _prepare(self, batch: StoredBatch) -> AfmBatch:
        data = self.config.data
        positions, labels, radii, charges = batch.atoms
        images = normalise_slices(batch.stacks)
        is_atom = radii > 0
        is_shallow = positions[..., 2] >= -(data.depth_cut + data.depth_margin)
        is_target = is_atom & is_shallow & is_on_image(positions, images.shape[2:], self.stats.pixel_size)
        bonds = find_bonds(positions, radii)
        targets = GraphBatch(positions, labels, is_target, bonds, charges[..., None] / _CHARGE_SCALE)
        return AfmBatch(images, targets, is_atom, batch.indices)

    def _augment(self, batch: AfmBatch, draws: AugmentDraws) -> AfmBatch:
        config, pixel_size = self.config.augment, self.stats.pixel_size
        images, targets = batch.images, batch.targets
        if not self._is_simulated:
            images, targets = crop_randomly(images, targets, pixel_size, draws, config)
        images, targets = add_noise(images, targets, draws, config)
        images = add_scan_artifacts(images, pixel_size, draws.artifact_seed, config)
        return batch._replace(images=drop_slices(images, draws, config), targets=targets)

    def _max_cache_bytes(self) -> int:
        """A GPU would wait for the disk. Beside a CPU's step, reading is quick, and memory is better left free."""
        if self.config.data.cache_mb is not None:
            return self.config.data.cache_mb << 20
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory // 4
        return _CPU_CACHE_BYTES

    def _threshold_choices(self) -> list[Thresholds]:
        """The likeliest values come first, and so win where validation data cannot tell them apart."""
        data = self.config.data
        return [
            Thresholds(node, edge, round(data.depth_cut + min(extra_depth, data.depth_margin), 6))
            for node in (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
            for edge in (0.5, 0.3, 0.7)
            for extra_depth in (0.15, 0.22, 0.08, 0.3)
        ]


def to_scan_frame(graph: Graph, location: SampleLocation) -> Graph:
    """Move a sample's graph into its scan window's frame, and record where it is from."""
    attributes = {"source": str(location.path), "index": location.number, "unit": "angstrom"}
    return replace(graph.translate(location.origin).round_points(4), attributes=attributes)


def _checksum_split(*sides: LabelledStacks) -> int:
    return zlib.crc32(repr([side.split_checksums for side in sides]).encode())
