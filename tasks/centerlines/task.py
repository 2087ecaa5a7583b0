"""Roads and vessels: images or volumes into graphs of centre lines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from unraster.array_types import Ints, Mask
from unraster.configs.centerlines import CenterlineConfig
from unraster.configs.encoders import EncoderConfig
from unraster.dataloading.centerlines.case import Case
from unraster.dataloading.centerlines.dataset import open_splits, open_test_cases
from unraster.dataloading.centerlines.patches import PatchDataset
from unraster.dataloading.centerlines.preprocessing import Preprocessing
from unraster.dataloading.centerlines.targets import PatchBatch
from unraster.dataloading.centerlines.windows import WINDOW_SIDE, WindowDataset
from unraster.dataloading.io.rasters import close_files
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.topology import subdivide_edges
from unraster.graphs.writing import write_graph_pairs
from unraster.losses.centerlines import CenterlineLoss
from unraster.metrics.apls import apls, default_snap
from unraster.metrics.coverage import coverage
from unraster.metrics.shortest_paths import CurveNetwork
from unraster.models.centerlines.base import CenterlineSpec
from unraster.models.centerlines.tracing import Cutoffs, select_links, trace_centerlines
from unraster.tasks.base import Progress
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

_DEFAULT_PATCH_SIZE = {2: 128, 3: 32}  # by the number of axes


class DecodedOutput(NamedTuple):
    """A model's output, and in validation the candidates that it decodes from that."""

    output: Any
    candidates: Graph | None


class WindowPrediction(NamedTuple):
    """The candidates and the true graph of a validation window, in the window's pixels."""

    candidates: Graph
    truth: Graph
    window: Case


@TASKS.register("roads")
@TASKS.register("vessels")
class CenterlineTask(ModelTask[CenterlineConfig, Any]):
    """Trains on random patches, and validates on windows of whole images, where it also chooses the cutoffs."""

    schema = CenterlineConfig
    monitor = "max:window_apls"
    fixed_data_keys = ("pixel_size", "normalise", "image_unit")
    model_loss: CenterlineLoss
    patch_dataset_class = PatchDataset
    # The likeliest come first, and so win where validation data cannot tell them apart.
    cutoff_choices = tuple(
        Cutoffs(link, even, loop) for link in (0.25, 0.12, 0.4) for even in (0.5, 0.35) for loop in (6.0, 20.0, 200.0)
    )

    def __init__(self, config: CenterlineConfig, device: torch.device) -> None:
        super().__init__(config, device)
        self.preprocessing: Preprocessing
        self.encoder_config: EncoderConfig
        self.has_radii = False  # whether the training labels had any
        self.cutoffs = self.cutoff_choices[0]

    @property
    def stride(self) -> int:
        """The side of a cell of the model's dense map, in pixels."""
        return self.encoder_config.stride

    def datasets(self) -> Splits:
        data, model = self.config.data, self.config.model
        train, val, self.preprocessing, notes, self.scored_data = open_splits(data)
        preprocessing = self.preprocessing
        self.encoder_config = model.encoder_config(preprocessing.axes)
        self.has_radii = any(case.graph.radii is not None and case.graph.radii.any() for case in train)
        free_bytes = data.cache_mb << 20
        for image in dict.fromkeys(case.image for case in (*train, *val)):
            if image.nbytes <= free_bytes:
                image.cache()
                free_bytes -= image.nbytes
        close_files()
        side = data.patch_size or _DEFAULT_PATCH_SIZE[preprocessing.axes]
        patches = self.patch_dataset_class(
            train, side, data.patches_per_epoch, self.stride, model.reach, self.config.augment
        )
        notes.append(f"{len(train)} training image(s), at {preprocessing.pixel_size:g} {preprocessing.unit} a pixel.")
        return Splits(patches, WindowDataset(val, self.stride, data.max_val_samples), notes)

    def test_set(self, path: Path | None) -> WindowDataset:
        if path:
            return self.test_set_with_labels(path, None)
        splits = open_splits(self.config.data, self.preprocessing)
        self.scored_data = splits.val_source
        return WindowDataset(splits.val, self.stride, self.config.data.max_val_samples)

    def test_set_with_labels(self, path: Path, labels: Path | None) -> WindowDataset:
        if self.config.is_overridden("data.label_path") or self.config.is_overridden("data.val_label_path"):
            raise InputError(
                f"data.label_path and data.val_label_path are of the run's data. For {path}, give --labels."
            )
        notes: list[str] = []
        cases, self.scored_data = open_test_cases(path, labels, self.config.data, self.preprocessing, notes)
        self.print_notes(notes)
        return WindowDataset(cases, self.stride)

    def model_spec(self) -> CenterlineSpec:
        axes, channels = self.preprocessing.axes, self.preprocessing.channels
        return CenterlineSpec(axes, channels, self.encoder_config, fetch_pretrained=not self.restored)

    def passes(self, batch: list[PatchBatch], progress: Progress | None) -> Sequence[PatchBatch]:
        return batch

    def forward(self, model: Any, batch: PatchBatch) -> DecodedOutput:
        output = self.model_loss.run_model(model, batch)
        return DecodedOutput(output, None if batch.window is None else model.decode(output))

    def losses(self, outputs: DecodedOutput, batch: PatchBatch) -> Mapping[str, torch.Tensor]:
        return self.model_loss(outputs.output, batch)

    def predictions(self, outputs: DecodedOutput, batch: PatchBatch) -> WindowPrediction:
        """Return the window's candidates and true graph, both without what lies on ignored pixels."""
        candidates, window = outputs.candidates, batch.window
        assert candidates is not None
        assert window is not None
        truth = window.graph.translate(-window.low)
        loss_mask = batch.loss_mask[0].cpu().numpy()
        if not loss_mask.all():
            candidates = self._drop_ignored_nodes(candidates, loss_mask)
            truth = self._drop_ignored_nodes(subdivide_edges(truth, self.stride), loss_mask)
        return WindowPrediction(candidates, truth, window)

    def _drop_ignored_nodes(self, graph: Graph, loss_mask: Mask) -> Graph:
        last_cell = np.array(loss_mask.shape[::-1]) - 1
        cells = ((graph.positions + 0.5) // self.stride).astype(int).clip(0, last_cell)
        return graph.subgraph(loss_mask[*cells.T[::-1]])

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.centerlines import CenterlineScores

        choices = self.cutoff_choices if calibrate else [self.cutoffs]
        # "network" is the name by which `train.metrics` picks this metric.
        return {"network": CenterlineScores(self.score_window, choices, lambda best: setattr(self, "cutoffs", best))}

    @property
    def tolerances(self) -> tuple[float, float]:
        """The snap distance and the spacing of control points for APLS in validation, in resampled pixels."""
        score, preprocessing = self.config.score, self.preprocessing
        default = default_snap(preprocessing.unit, preprocessing.stored_pixel_size, preprocessing.axes)
        snap, spacing = score.snap or default, score.spacing or 10 * default
        return snap / preprocessing.pixel_size, spacing / preprocessing.pixel_size

    def score_settings(self) -> dict[str, Any]:
        pixel_size, unit = self.preprocessing.pixel_size, self.preprocessing.unit
        snap, spacing = self.tolerances
        return {
            "windows": f"at most {WINDOW_SIDE[self.preprocessing.axes]} pixels a side",
            "snap": f"{snap * pixel_size:.4g} {unit}",
            "spacing": f"{spacing * pixel_size:.4g} {unit}",
            **self.cutoff_settings(),
        }

    def cutoff_settings(self) -> dict[str, float]:
        """Return the chosen cutoffs, under the names that are stated beside scores."""
        return {f"{name} cutoff": value for name, value in self.cutoffs._asdict().items()}

    def trace(self, candidates: Graph, size: Ints) -> Graph:
        """Return the final graph of an image of `size` (x, y[, z]) under the chosen cutoffs, in its pixels."""
        (graph,) = self.trace_with_each(candidates, size, [self.cutoffs])
        return graph

    def trace_with_each(self, candidates: Graph, size: Ints, choices: Iterable[Cutoffs]) -> list[Graph]:
        """Return the final graph under each of `choices`. Those that select the same links share that work."""
        if not self.has_radii:
            candidates = replace(candidates, radii=None)
        links, graphs = {}, []
        for cutoffs in choices:
            if (key := (cutoffs.link, cutoffs.loop)) not in links:
                links[key] = select_links(candidates, cutoffs, self.stride)
            graphs.append(trace_centerlines(links[key], cutoffs, self.stride, size))
        return graphs

    def score_window(self, prediction: WindowPrediction, choices: Sequence[Cutoffs]) -> list[dict[str, float]]:
        """Return APLS, correctness and completeness under each of `choices`, or nothing where both graphs are empty."""
        truth = CurveNetwork.from_graph(prediction.truth)
        snap, spacing = self.tolerances
        scores = []
        for graph in self.trace_with_each(prediction.candidates, prediction.window.size, choices):
            predicted = CurveNetwork.from_graph(graph)
            if len(predicted.lengths) or len(truth.lengths):
                scores.append({"apls": apls(predicted, truth, snap, spacing).total, **coverage(predicted, truth, snap)})
            else:
                scores.append({})
        return scores

    def save_validation(self, predictions: list[WindowPrediction], stem: Path) -> None:
        pairs = []
        for candidates, truth, window in predictions:
            predicted = self.trace(candidates, window.size).translate(window.low)
            true = CurveNetwork.from_graph(truth).graph.translate(window.low)
            pairs.append((window.image.to_world(predicted), window.image.to_world(true)))
        write_graph_pairs(pairs, stem)

    def state_dict(self) -> dict[str, Any]:
        return {
            "sight": asdict(self.preprocessing),
            "levels": self.encoder_config.model_dump(mode="json"),
            "has_radii": self.has_radii,
            "cutoffs": self.cutoffs._asdict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.preprocessing = Preprocessing(**state["sight"])
        self.encoder_config = EncoderConfig(**state["levels"])
        self.has_radii = state["has_radii"]
        self.cutoffs = Cutoffs(**state["cutoffs"])
