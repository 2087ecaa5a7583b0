"""The tasks `goodness` and `outliers`, which learn from a matcher's results to tell good matches from bad ones."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from unraster.configs.matching import FilterConfig, GoodnessConfig, GoodnessModelConfig, OutlierConfig, Sensor
from unraster.dataloading.matching.filter_dataset import (
    FilterBatch,
    FilterDataset,
    LabelledMatch,
    label_matches,
    separate_classes,
    split_by_position,
)
from unraster.dataloading.matching.results import Results
from unraster.dataloading.split_policy import Groups, split_data
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.models.matching import FilterSpec
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

GOOD_THRESHOLD = 0.5  # the probability from which the scores count a match as predicted to be good


def run_filter(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the (B,) float32 logits that matches are good, from their (B, C, H, W) patches or heat maps."""
    return model(inputs).float().mean((1, 2))


class FilterTask(ModelTask[FilterConfig, FilterBatch]):
    """Trains a binary classifier of matches on one array of a matcher's results."""

    input_shape: tuple[int, ...] = ()  # (C, H, W)

    @property
    @abstractmethod
    def input_key(self) -> str:
        """The name of the array in the results that the model reads."""

    def open_results(self, path: Path) -> Results:
        """Open a matcher's results, and check that their inputs have the shape of those opened or trained on before."""
        results = Results(path)
        shape = results.file[self.input_key].shape[1:]
        self.input_shape = self.input_shape or shape
        if shape != self.input_shape:
            raise InputError(
                f"{results.path} has {self.input_key} of {shape}, not {self.input_shape}. Use one matcher's results."
            )
        return results

    def datasets(self) -> Splits:
        data = self.config.data
        results = self.open_results(data.data_path)
        matches = label_matches(results, data)
        train, val, source = split_data(
            data,
            matches,
            read_validation=self._read_matches_to_score,
            find_groups=lambda: Groups([results.groups[match.row] for match in matches]),
            split_one_group=lambda: split_by_position(results, matches, data.val_share),
        )
        if source == "groups" and not all([*separate_classes(train), *separate_classes(val)]):  # a side lacks a class
            train, val = split_by_position(results, matches, data.val_share)
        good, bad = separate_classes(train)
        summary = f"{len(good)} good and {len(bad)} bad matches to train on"
        if min(len(good), len(bad)) < 2:
            raise InputError(
                f"{results.path} has {summary}, and both kinds are needed. Evaluate the matcher on more "
                "samples of pairs that it has not seen, or change data.good_error and data.bad_error."
            )
        training = FilterDataset(train, self.input_key, training=True)
        return Splits(training, FilterDataset(val, self.input_key), [f"There are {summary}."])

    def test_set(self, path: Path | None) -> FilterDataset:
        return FilterDataset(self._read_matches_to_score(path), self.input_key) if path else self.datasets().val

    def _read_matches_to_score(self, path: Path) -> list[LabelledMatch]:
        results = self.open_results(path)
        if not (matches := label_matches(results, self.config.data)):
            raise InputError(f"{results.path} has no match that is clearly good or bad. Evaluate more samples.")
        return matches

    def model_spec(self) -> FilterSpec:
        return FilterSpec(channels=self.input_shape[0], side=self.input_shape[-1])

    def forward(self, model: nn.Module, batch: FilterBatch) -> Tensor:
        return run_filter(model, batch.inputs)

    def predictions(self, outputs: Tensor, batch: FilterBatch) -> dict[str, Tensor]:
        """Return (B,) tensors: the predicted probability (`chance`), the label (`good`) and the results' `row`."""
        return {"chance": outputs.sigmoid(), "good": batch.good, "row": batch.rows}

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.matching import create_filter_metric

        return {"verdicts": create_filter_metric(GOOD_THRESHOLD)}

    def score_settings(self) -> dict[str, Any]:
        data = self.config.data
        return {"good error": data.good_error, "bad error": data.bad_error, "threshold": GOOD_THRESHOLD}

    def state_dict(self) -> dict[str, Any]:
        return {"shape": list(self.input_shape)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.input_shape = tuple(state["shape"])


@TASKS.register("goodness")
class GoodnessTask(FilterTask):
    """Trains a `GoodnessModel` on the patches of the sensor that `model.sensor` names."""

    schema = GoodnessConfig

    @property
    def input_key(self) -> Sensor:
        model = self.config.model
        if not isinstance(model, GoodnessModelConfig):
            raise InputError(f"The Config of {model.name} lacks the key sensor. Derive it from GoodnessModel.Config.")
        return model.sensor


@TASKS.register("outliers")
class OutlierTask(FilterTask):
    """Trains an `OutlierModel` on the matcher's heat maps."""

    schema = OutlierConfig
    input_key = "heat"
