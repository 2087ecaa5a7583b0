"""The task `matching`: finding an optical template in a radar search window."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from unraster.array_types import Floats
from unraster.configs.matching import MatchingConfig
from unraster.dataloading.checksums import duplicate_keys
from unraster.dataloading.matching.dataset import Region, TemplateBatch, TemplateDataset, collate, split_region
from unraster.dataloading.matching.layouts import PairFiles, find_pairs
from unraster.dataloading.matching.pairs import open_pairs
from unraster.dataloading.matching.results import Match, write_results
from unraster.dataloading.split_policy import Groups, Split, split_data
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list
from unraster.losses.matching import heat_map_losses, heat_map_stride, locate_peaks
from unraster.models.matching import MatcherSpec
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric


@TASKS.register("matching")
class MatchingTask(ModelTask[MatchingConfig, TemplateBatch]):
    """Trains a `MatcherModel` on aligned pairs, from which it cuts templates at random shifts."""

    schema = MatchingConfig
    monitor = "min:error"
    collate = staticmethod(collate)
    channels: tuple[int, ...] = ()  # of the radar and of the optical images

    def datasets(self) -> Splits:
        data = self.config.data
        train, val, _ = self.split_regions()
        in_decibels = sum(region.pair.in_decibels for region in train)
        notes = [
            f"Validation is on {format_list(sorted({region.pair.files.group for region in val}))}.",
            f"{in_decibels} of {len(train)} radar images are taken to be in decibels (data.sar_decibels).",
        ]
        return Splits(TemplateDataset(train, data, data.samples, self.config.augment), self._val_dataset(val), notes)

    def test_set(self, path: Path | None) -> TemplateDataset:
        if path is None:
            return self._val_dataset(self.split_regions().val)
        return self._val_dataset(self._open_regions(find_pairs(path, self.config.data.test_names)))

    def split_regions(self) -> Split[Region]:
        """Open the pairs, and return the regions to train on and those to validate on."""
        data = self.config.data
        regions = self._open_regions(self._find_pairs_to_split())
        files = [region.pair.files for region in regions]
        return split_data(
            data,
            regions,
            read_validation=lambda path: self._open_regions(find_pairs(path, data.val_names)),
            find_groups=lambda: Groups([pair.group for pair in files], duplicate_keys([pair.sar for pair in files])),
            val_groups_key=None if data.val_path else "val_names",  # with val_path, the names pick among its pairs
            split_one_group=(lambda: split_region(regions[0], data)) if len(regions) == 1 else None,
            max_val_items=len(regions),  # data.max_val_samples counts windows, not pairs
        )

    def _find_pairs_to_split(self) -> list[PairFiles]:
        data = self.config.data
        if not data.val_path:
            return find_pairs(data.data_path, data.names + data.val_names if data.names else ())
        files = find_pairs(data.data_path, data.names)
        if data.val_names:  # both paths may be the same folder
            held_out = set(find_pairs(data.val_path, data.val_names))
            files = [pair for pair in files if pair not in held_out]
        if not files:
            raise InputError(f"data.val_names takes every pair of {data.data_path}. Leave some to train on.")
        return files

    def _open_regions(self, files: Sequence[PairFiles]) -> list[Region]:
        pairs = open_pairs(files, self.config.data, self.channels)
        self.channels = pairs[0].channels
        return [Region(pair, pair.low, pair.high) for pair in pairs]

    def _val_dataset(self, regions: Sequence[Region]) -> TemplateDataset:
        return TemplateDataset(regions, self.config.data.for_validation, self.config.data.max_val_samples)

    def model_spec(self) -> MatcherSpec:
        sar_channels, optical_channels = self.channels
        return MatcherSpec(sar_channels, optical_channels, self.config.data.search, self.config.data.template)

    def forward(self, model: nn.Module, batch: TemplateBatch) -> Tensor:
        return model(batch.search, batch.template).float()

    def decode_shifts(self, logits: Tensor) -> tuple[Floats, Floats]:
        """Turn heat maps into (B, 2) pixel shifts from the window's centre to the template's, and (B,) scores."""
        offsets, scores = locate_peaks(logits, heat_map_stride(logits, self.config.data))
        return offsets.cpu().numpy() - self.config.data.max_offset / 2, scores.cpu().numpy()

    def predictions(self, outputs: Tensor, batch: TemplateBatch) -> list[Match]:
        shifts, scores = self.decode_shifts(outputs)
        mse = heat_map_losses(outputs, batch.offsets / heat_map_stride(outputs, self.config.data))["mse"]
        confidences = -mse.clamp(min=1e-12).log()
        rows = zip(batch.locations, shifts, scores, confidences.tolist(), outputs.cpu().numpy(), strict=True)
        return [Match(*row) for row in rows]

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.matching import create_matcher_metric

        return {"errors": create_matcher_metric(self.config.score.within)}

    def score_settings(self) -> dict[str, Any]:
        data = self.config.data
        return {"within": f"{self.config.score.within:g} pixels", "search": data.search, "template": data.template}

    def save_validation(self, predictions: list[list[Match]], stem: Path) -> None:
        write_results([match for batch in predictions for match in batch], self.config.data.template, stem)

    def state_dict(self) -> dict[str, Any]:
        return {"channels": list(self.channels)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.channels = tuple(state["channels"])
