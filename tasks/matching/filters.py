"""The two further runs of matching: which places will match well, and which matches are wrong."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from unraster.array_types import Floats, Ints, Mask
from unraster.configs.matching import GoodnessConfig, JudgeConfig, OutlierConfig
from unraster.dataloading.matching.results import Judged, ResultDataset, Results
from unraster.dataloading.old_splits import split_items
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.models.matching.somatch import Goodness, OutlierReduction
from unraster.tasks.base import Task
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric


class JudgeTask(Task[Any, Judged]):
    monitor = "min:loss"
    config: JudgeConfig
    key: str  # of the array that it judges by
    shape: tuple[int, ...] = ()  # of one input

    def opened(self, path: Path) -> Results:
        results = Results(path)
        self.shape = self.shape or results.file[self.key].shape[1:]
        if (shape := results.file[self.key].shape[1:]) != self.shape:
            raise InputError(f"{results.path} has {self.key} of {shape}, not {self.shape}. Use one matcher's results.")
        return results

    def split(self, results: Results, rows: Ints, good: Mask) -> tuple[Ints, Ints]:
        """By group, if that leaves both kinds on both sides. Else each kind by place, so that few patches overlap."""
        data = self.config.data
        if len(set(results.groups[rows])) > 1:
            train, val = map(np.array, split_items(rows.tolist(), results.groups[rows].tolist(), data))
            if all(0 < good[side].sum() < len(side) for side in (train, val)):
                return train, val
        rows = rows[np.argsort(results.places[rows, np.ptp(results.places, axis=0).argmax()], kind="stable")]
        kinds = rows[good[rows]], rows[~good[rows]]
        val = np.concatenate([each[int((1 - data.val_share) * len(each)) :] for each in kinds])
        return np.setdiff1d(rows, val), np.sort(val)

    def datasets(self) -> Splits:
        data = self.config.data
        rows, good = (results := self.opened(data.data_path)).verdicts(data)
        train, val = (rows, rows) if data.val_path else self.split(results, rows, good)
        counted = f"{good[train].sum()} good and {(~good[train]).sum()} bad matches to train on"
        if min(good[train].sum(), (~good[train]).sum()) < 2:
            raise InputError(
                f"{results.path} has {counted}, and both kinds are needed. Evaluate the matcher on more "
                "samples of pairs that it has not seen, or change data.good_error and data.bad_error."
            )
        scored = self.test_set(data.val_path) if data.val_path else ResultDataset(results, self.key, val, good)
        return Splits(ResultDataset(results, self.key, train, good, training=True), scored, [f"There are {counted}."])

    def test_set(self, path: Path | None) -> ResultDataset:
        if path is None:
            return self.datasets().val
        rows, good = (results := self.opened(path)).verdicts(self.config.data)
        if not len(rows):
            raise InputError(f"{results.path} has no match that is clearly good or bad. Evaluate more samples.")
        return ResultDataset(results, self.key, rows, good)

    def counts(self, batch: Judged) -> Mapping[str, int]:
        return {"bce": len(batch.good)}

    def forward(self, model: nn.Module, batch: Judged) -> Tensor:
        return model(batch.inputs).mean((1, 2))

    def losses(self, outputs: Tensor, batch: Judged) -> Mapping[str, Tensor]:
        weights = 1 + (self.config.loss.positive_weight - 1) * batch.good
        return {"bce": functional.binary_cross_entropy_with_logits(outputs, batch.good, weights, reduction="sum")}

    def predictions(self, outputs: Tensor, batch: Judged) -> dict[str, Any]:
        return {"chance": outputs.sigmoid(), "good": batch.good, "row": batch.row}

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.pooled import Pooled

        def tally(judged: dict[str, Tensor]) -> list[int]:
            return (2 * judged["good"].long() + (judged["chance"] >= 0.5)).bincount(minlength=4).tolist()

        def finish(sums: Floats) -> dict[str, float]:
            rejected, false, missed, found = sums
            return {
                "accuracy": (rejected + found) / sums.sum(),
                "precision": found / max(found + false, 1),
                "recall": found / max(found + missed, 1),
                "f1": 2 * found / max(2 * found + false + missed, 1),
            }

        return {"verdicts": Pooled(tally, finish)}

    def score_settings(self) -> dict[str, Any]:
        return {"good error": self.config.data.good_error, "bad error": self.config.data.bad_error, "threshold": 0.5}

    def state_dict(self) -> dict[str, Any]:
        return {"shape": list(self.shape)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.shape = tuple(state["shape"])


@TASKS.register("goodness")
class GoodnessTask(JudgeTask):
    schema = GoodnessConfig
    config: GoodnessConfig

    @property
    def key(self) -> str:  # type: ignore[override]
        return self.config.model.sensor

    def build_model(self) -> nn.Module:
        return Goodness(self.config.model.widths, self.shape[0])


@TASKS.register("outliers")
class OutlierTask(JudgeTask):
    schema, key = OutlierConfig, "heat"
    config: OutlierConfig

    def build_model(self) -> nn.Module:
        return OutlierReduction(self.config.model, self.shape[-1])
