"""Roads and vessels: images or volumes into networks of curves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unraster.array_types import Ints
from unraster.configs.centerlines import NetworkConfig
from unraster.configs.encoders import EncoderConfig
from unraster.dataloading.centerlines.case import Site
from unraster.dataloading.centerlines.dataset import open_sites, open_splits
from unraster.dataloading.centerlines.patches import SCORED_SIDE, Patches, Windows
from unraster.dataloading.centerlines.preprocessing import Sight
from unraster.dataloading.centerlines.targets import PatchBatch
from unraster.dataloading.io.rasters import close_files
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.topology import subdivided
from unraster.graphs.writing import write_pairs
from unraster.losses.centerlines import CentreLineCriterion
from unraster.metrics.apls import apls, default_snap
from unraster.metrics.coverage import coverage
from unraster.metrics.shortest_paths import Routes
from unraster.models.centerlines.centre_line import CentreLine, Traces
from unraster.models.centerlines.tracing import Cutoffs, likely_links, traced
from unraster.tasks.base import Progress, Task
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

PATCH_SIZES = {2: 128, 3: 32}


class Seen(NamedTuple):
    """A scored window, in its own pixels."""

    candidates: Graph
    truth: Graph
    site: Site


@TASKS.register("roads")
@TASKS.register("vessels")
class CenterlineTask(Task[NetworkConfig, Any]):
    schema, monitor = NetworkConfig, "max:window_apls"
    fixed_keys = ("pixel_size", "normalise", "image_unit")
    patches = Patches
    # The likeliest come first, and so win where validation data cannot tell them apart.
    choices = tuple(
        Cutoffs(link, even, loop) for link in (0.25, 0.12, 0.4) for even in (0.5, 0.35) for loop in (6.0, 20.0, 200.0)
    )

    def __init__(self, config: NetworkConfig, device: torch.device) -> None:
        super().__init__(config, device)
        self.sight: Sight
        self.levels: EncoderConfig
        self.has_radii = False
        self.cutoffs = self.choices[0]

    def datasets(self) -> Splits:
        data, model = self.config.data, self.config.model
        train, val, self.sight, notes, self.scored_data = open_splits(data)
        self.levels = model.encoder(self.sight.axes)
        self.has_radii = any(site.graph.radii is not None and site.graph.radii.any() for site in train)
        room = data.cache_mb << 20
        for canvas in dict.fromkeys(site.canvas for site in (*train, *val)):
            if canvas.bytes <= room:
                canvas.hold()
                room -= canvas.bytes
        close_files()
        side = data.patch_size or PATCH_SIZES[self.sight.axes]
        patches = self.patches(
            train, side, data.patches_per_epoch, self.levels.stride, model.reach, self.config.augment
        )
        windows = self.windows(val, data.max_val_samples)
        notes.append(f"{len(train)} training image(s), at {self.sight.pixel_size:g} {self.sight.unit} a pixel.")
        return Splits(patches, windows, notes)

    def test_set(self, path: Path | None) -> Windows:
        if path:
            return self.test_set_with_labels(path, None)
        splits = open_splits(self.config.data, self.sight)
        self.scored_data = splits.val_source
        return self.windows(splits.val, self.config.data.max_val_samples)

    def test_set_with_labels(self, path: Path, labels: Path | None) -> Windows:
        if any(map(self.config.overrides, ("data.label_path", "data.val_label_path"))):
            raise InputError(
                f"data.label_path and data.val_label_path are of the run's data. For {path}, give --labels."
            )
        notes: list[str] = []
        sites, self.scored_data = open_sites(path, labels, self.config.data, self.sight, notes)
        self.print_notes(notes)
        return self.windows(sites, None)

    def windows(self, sites: Sequence[Site], most: int | None) -> Windows:
        return Windows(sites, self.levels.stride, most)

    def build_model(self) -> nn.Module:
        return CentreLine(self.config.model, self.levels, self.sight.axes, self.sight.channels, fetch=not self.restored)

    def compile(self, model: Any, mode: str | None) -> None:
        model.encoder.compile_for_training(mode)

    @property
    def _criterion(self) -> CentreLineCriterion:
        return CentreLineCriterion(self.config.loss, self.levels.stride)

    def passes(self, batch: list[PatchBatch], progress: Progress | None) -> Sequence[PatchBatch]:
        return batch

    def counts(self, batch: PatchBatch) -> Mapping[str, Tensor | int]:
        return self._criterion.counts(batch)

    def forward(self, model: nn.Module, batch: PatchBatch) -> Traces:
        return model(batch.images, batch.linked)

    def losses(self, outputs: Traces, batch: PatchBatch) -> Mapping[str, Tensor]:
        return self._criterion(outputs, batch)

    def predictions(self, outputs: Traces, batch: PatchBatch) -> Seen:
        """What lies on ignored pixels is taken from both graphs."""
        assert batch.site is not None
        candidates, truth = outputs.candidates(), batch.site.graph.moved(-batch.site.low)
        if not (taught := batch.taught[0].cpu().numpy()).all():
            stride, last = self.levels.stride, np.array(taught.shape[::-1]) - 1
            candidates, truth = (
                graph.subgraph(taught[*((graph.positions + 0.5) // stride).astype(int).clip(0, last).T[::-1]])
                for graph in (candidates, subdivided(truth, stride))
            )
        return Seen(candidates, truth, batch.site)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.centerlines import NetworkScores

        choices = self.choices if calibrate else [self.cutoffs]
        return {"network": NetworkScores(self.judge, choices, lambda best: setattr(self, "cutoffs", best))}

    @property
    def tolerances(self) -> tuple[float, float]:
        """Validation's snap and spacing, in the model's pixels."""
        score, sight = self.config.score, self.sight
        usual = default_snap(sight.unit, sight.stored_pixel_size, sight.axes)
        return (score.snap or usual) / sight.pixel_size, (score.spacing or 10 * usual) / sight.pixel_size

    def score_settings(self) -> dict[str, Any]:
        snap, spacing = (f"{each * self.sight.pixel_size:.4g} {self.sight.unit}" for each in self.tolerances)
        windows = f"at most {SCORED_SIDE[self.sight.axes]} pixels a side"
        return {"windows": windows, "snap": snap, "spacing": spacing, **self.cutoff_settings()}

    def cutoff_settings(self) -> dict[str, float]:
        return {f"{name} cutoff": value for name, value in self.cutoffs._asdict().items()}

    def networks(self, candidates: Graph, size: Ints, choices: Iterable[Cutoffs]) -> list[Graph]:
        """The final answer under each of `choices`, in the pixels of the candidates."""
        cell, links, graphs = self.levels.stride, {}, []
        if not self.has_radii:
            candidates = replace(candidates, radii=None)
        for cutoffs in choices:
            if (key := (cutoffs.link, cutoffs.loop)) not in links:
                links[key] = likely_links(candidates, cutoffs, cell)
            graphs.append(traced(links[key], cutoffs, cell, size))
        return graphs

    def judge(self, seen: Seen, choices: Sequence[Cutoffs]) -> list[dict[str, float]]:
        truth, (snap, spacing) = Routes.along(seen.truth), self.tolerances
        answers = map(Routes.along, self.networks(seen.candidates, seen.site.size, choices))
        return [
            {"apls": apls(each, truth, snap, spacing).total, **coverage(each, truth, snap)}
            if len(each.lengths) + len(truth.lengths)
            else {}
            for each in answers
        ]

    def save_validation(self, predictions: list[Seen], stem: Path) -> None:
        pairs = []
        for candidates, truth, site in predictions:
            graphs = self.networks(candidates, site.size, [self.cutoffs])[0], Routes.along(truth).graph
            predicted, truth = (site.canvas.placed(graph.moved(site.low)) for graph in graphs)
            pairs.append((predicted, truth))
        write_pairs(pairs, stem)

    def for_prediction(self, net: Any) -> nn.Module:
        net.encoder.fold_batch_norm()
        return net

    def state_dict(self) -> dict[str, Any]:
        return {
            "sight": asdict(self.sight),
            "levels": self.levels.model_dump(mode="json"),
            "has_radii": self.has_radii,
            "cutoffs": self.cutoffs._asdict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sight, self.has_radii, self.cutoffs = (
            Sight(**state["sight"]),
            state["has_radii"],
            Cutoffs(**state["cutoffs"]),
        )
        self.levels = EncoderConfig(**state["levels"])
