"""Finding an optical template in a radar search window."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor, nn

from unraster.array_types import Floats
from unraster.configs.matching import MatchingConfig, PairData
from unraster.dataloading.checksums import copy_keys
from unraster.dataloading.matching import dataset
from unraster.dataloading.matching.dataset import Area, TemplateBatch, TemplateDataset, split_area
from unraster.dataloading.matching.pairs import PairFiles, find_pairs, open_pairs
from unraster.dataloading.matching.results import Match, write_results
from unraster.dataloading.old_splits import split_items
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list
from unraster.losses.matching import heat_map_losses
from unraster.models.matching.somatch import Correlation, peaks
from unraster.tasks.base import Task
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric


@TASKS.register("matching")
class MatchingTask(Task[MatchingConfig, TemplateBatch]):
    schema, monitor, gauges = MatchingConfig, "min:error", ("error",)
    collate = staticmethod(dataset.collate)
    channels: tuple[int, ...] = ()  # of the radar and of the optical images

    @property
    def stride(self) -> int:
        return self.config.model.pools[0]

    def areas(self, found: list[PairFiles], data: PairData) -> list[Area]:
        pairs = open_pairs(found, data, self.channels)
        self.channels = pairs[0].channels
        return [Area(pair, pair.low, pair.high) for pair in pairs]

    def split(self) -> tuple[list[Area], list[Area]]:
        data = self.config.data
        if data.val_path:
            found, held_out = find_pairs(data.data_path, data.names), find_pairs(data.val_path, data.val_names)
            taken = set(held_out)
            if data.val_names and not (found := [each for each in found if each not in taken]):
                raise InputError(f"data.val_names takes every pair of {data.data_path}. Leave some to train on.")
            return self.areas(found, data), self.areas(held_out, data)
        areas = self.areas(find_pairs(data.data_path, data.names and data.names + data.val_names), data)
        if len(areas) == 1 and not data.val_names:
            train, val = split_area(areas[0], data)
            return [train], [val]
        uncapped = data.model_copy(update={"max_val_samples": len(areas)})  # it counts windows here, not pairs
        files = [area.pair.files for area in areas]
        images = copy_keys([each.sar for each in files])
        return split_items(areas, [each.group for each in files], uncapped, data.val_names, images)

    def datasets(self) -> Splits:
        data, (train, val) = self.config.data, self.split()
        note = f"Validation is on {format_list(sorted({area.pair.files.group for area in val}))}."
        decibels = sum(area.pair.decibels for area in train)
        units = f"{decibels} of {len(train)} radar images are taken to be in decibels (data.sar_decibels)."
        return Splits(TemplateDataset(train, data, data.samples, self.config.augment), self.scored(val), [note, units])

    def test_set(self, path: Path | None) -> TemplateDataset:
        data = self.config.data
        return self.scored(self.areas(find_pairs(path, data.test_names), data) if path else self.split()[1])

    def scored(self, areas: list[Area]) -> TemplateDataset:
        return TemplateDataset(areas, self.config.data.for_validation, self.config.data.max_val_samples)

    def build_model(self) -> nn.Module:
        data, (sar, optical) = self.config.data, self.channels
        return Correlation(self.config.model, (sar, optical), data.search, data.template)

    def counts(self, batch: TemplateBatch) -> Mapping[str, int]:
        terms = [name for name, weight in self.config.train.loss_weights.items() if weight]
        return dict.fromkeys([*terms, *self.gauges], len(batch.offsets))

    def forward(self, model: nn.Module, batch: TemplateBatch) -> Tensor:
        return model(batch.search, batch.template)

    def losses(self, outputs: Tensor, batch: TemplateBatch) -> Mapping[str, Tensor]:
        terms = heat_map_losses(outputs, batch.offsets / self.stride)
        terms["error"] = (peaks(outputs.detach(), self.stride)[0] - batch.offsets).norm(dim=1)
        return {name: each.sum() for name, each in terms.items()}

    def shifts(self, logits: Tensor) -> tuple[Floats, Floats]:
        """(B, 2) from the search window's centre to the template's, and (B,) scores."""
        offsets, scores = (each.cpu().numpy() for each in peaks(logits, self.stride))
        return offsets - (self.config.data.search - self.config.data.template) / 2, scores

    def predictions(self, outputs: Tensor, batch: TemplateBatch) -> list[Match]:
        confidences = -heat_map_losses(outputs, batch.offsets / self.stride)["mse"].clamp(min=1e-12).log()
        parts = (batch.places, *self.shifts(outputs), confidences.tolist(), outputs.cpu().numpy())
        return [Match(*each) for each in zip(*parts, strict=True)]

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.pooled import Pooled

        def tally(matches: list[Match]) -> list[float]:
            errors = np.array([match.error for match in matches])
            guessed = np.linalg.norm([match.place.shift for match in matches], axis=1).sum()
            return [len(errors), errors.sum(), (errors <= self.config.score.within).sum(), guessed]

        names = ("error", "within", "centre_error")
        return {"errors": Pooled(tally, lambda sums: dict(zip(names, sums[1:] / sums[0], strict=True)))}

    def score_settings(self) -> dict[str, Any]:
        data = self.config.data
        return {"within": f"{self.config.score.within:g} pixels", "search": data.search, "template": data.template}

    def save_validation(self, predictions: list[list[Match]], stem: Path) -> None:
        write_results([match for batch in predictions for match in batch], self.config.data.template, stem)

    def state_dict(self) -> dict[str, Any]:
        return {"channels": list(self.channels)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.channels = tuple(state["channels"])
