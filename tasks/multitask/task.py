"""A photograph into several maps at once: classes, human parts, saliency, normals, edges and depth."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.configs.multitask import MultitaskConfig
from unraster.dataloading.checksums import copy_keys
from unraster.dataloading.io.folders import part_to_score
from unraster.dataloading.multitask.dataset import MapBatch, MapDataset, collate
from unraster.dataloading.multitask.files import CLASSES, Labelled, encoded_map, find_labelled, map_file, maps_of
from unraster.dataloading.old_splits import split_items
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list, raise_faults
from unraster.losses.multitask import known, map_loss
from unraster.metrics import multitask as scores
from unraster.models.common.timm_backbones import fold_plain_resnet
from unraster.models.multitask.networks import MultitaskModel, resized
from unraster.runtime.device import constant_tensor
from unraster.runtime.files import write_bytes
from unraster.tasks.base import Progress, Task
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

_CHANNELS = {"human_parts": 7, "sal": 2, "normals": 3, "edge": 1, "depth": 1}
_MONITORS = {"normals": "min:normals_angle", "edge": "max:edge_odsf", "depth": "min:depth_rmse"}


class Mapped(NamedTuple):
    """One photograph's predicted maps, as `answer` gives them, and its true ones."""

    path: Path
    predicted: dict[str, NDArray[Any]]
    true: dict[str, NDArray[Any]]


def answer(name: str, outputs: Tensor) -> NDArray[Any]:
    """From (channels, H, W): classes, chances, metres, or (3, H, W) unit vectors."""
    if name in ("semseg", "human_parts"):
        return outputs.max(0).indices.byte().cpu().numpy()
    if name == "normals":
        return (outputs / outputs.square().sum(0).sqrt().clamp(min=1e-12)).cpu().numpy()
    value = outputs[1] - outputs[0] if name == "sal" else outputs[0]
    return (value.clamp(min=0) if name == "depth" else value.sigmoid()).cpu().numpy()


@TASKS.register("multitask")
class MultitaskTask(Task[MultitaskConfig, MapBatch]):
    schema = MultitaskConfig
    collate = staticmethod(collate)
    outputs: dict[str, int]  # channels, by map
    class_weights: tuple[float, ...] = ()

    def split(self) -> tuple[list[Labelled], list[Labelled]]:
        data = self.config.data
        train, val = find_labelled(data.data_path, data.labels_in)
        if data.val_path:
            return train, self.to_score(data.val_path)
        if val:
            self.scored_data = f"the validation part of {data.data_path}"
            return train, val
        images = [each.image for each in train]
        train, val = split_items(train, [image.name for image in images], data, contents=copy_keys(images))
        if lost := [name for name in maps_of(val) if name not in maps_of(train) and name in (data.maps or [name])]:
            raise InputError(
                f"{data.data_path}: the only images with {format_list(lost)} would be held out for validation. Give "
                "data.val_path, try another data.seed, or list the other maps as data.maps."
            )
        return train, val

    def to_score(self, path: Path) -> list[Labelled]:
        """The validation part of data that has one, or else its test part."""
        part = part_to_score(path)
        train, val = find_labelled(part, self.config.data.labels_in)
        self.scored_data = f"the validation part of {part}" if val else str(part)
        return val or train

    def score_settings(self) -> dict[str, Any]:
        score = self.config.score
        return (
            {"edge reach": score.edge_reach, "edge thresholds": score.edge_thresholds} if "edge" in self.outputs else {}
        )

    def datasets(self) -> Splits:
        data, (train, val) = self.config.data, self.split()
        names = list(dict.fromkeys(data.maps)) or maps_of(train)
        if missing := [name for name in names or ["any map"] if name not in maps_of(train)]:
            raise InputError(f"{data.data_path} has no labels of {format_list(missing)}. Add their folder.")
        training, validation = MapDataset(train, names, data, self.config.augment), MapDataset(val, names, data)
        raise_faults(list(dict.fromkeys(training.faults + validation.faults)), 30)
        highest = max(each.highest.get("semseg", (0,))[0] for each in (training, validation))
        if "semseg" in names and highest < 1:
            raise InputError(
                f"{training.highest['semseg'][1]} and the other labels hold only the class 0, as 255 means 'ignore'. "
                "Number classes from 0; or for masks of 0 and 255, call their folder sal/."
            )
        classes = data.classes or CLASSES.get(train[0].layout) or max(2, highest + 1)
        self.outputs = {name: _CHANNELS.get(name, classes) for name in names}
        for dataset in (training, validation):
            self.require_known_classes(dataset)
        if "semseg" in names:
            shares = np.maximum(training.class_pixels[:classes] / max(training.class_pixels[:classes].sum(), 1), 0.002)
            weights = shares**-self.config.loss.class_balance
            self.class_weights = tuple((weights * shares.sum() / (weights @ shares)).tolist())
        chosen = self.config.train.metrics
        learned = [name for name in names if self.config.train.loss_weights.get(name, 1)]
        if scored := [name for name in learned if name in maps_of(val) and (chosen is None or name in chosen)]:
            self.monitor = _MONITORS.get(scored[0], f"max:{scored[0]}_miou")
        notes = [
            f"Maps: {format_list([f'semseg ({classes} classes)' if name == 'semseg' else name for name in names])}."
        ]
        for name in names:
            if lacking := [each.image.name for each in train if name not in each.files]:
                notes.append(
                    f"{len(lacking)} training image(s) have no {name}, and teach only the rest: {format_list(lacking, 3)}."
                )
        return Splits(training, validation, notes)

    def test_set(self, path: Path | None) -> MapDataset:
        dataset = MapDataset(self.to_score(path) if path else self.split()[1], list(self.outputs), self.config.data)
        raise_faults(dataset.faults, 30)
        self.require_known_classes(dataset)
        return dataset

    def require_known_classes(self, dataset: MapDataset) -> None:
        for name, (highest, path) in dataset.highest.items():
            if highest >= self.outputs[name]:
                raise InputError(
                    f"{path} has the class {highest}, but {name} has {self.outputs[name]} classes, counted from 0. "
                    "Raise data.classes, or list it in data.ignore_values."
                )

    def build_model(self) -> nn.Module:
        return MultitaskModel(self.config.model, self.outputs, self.config.data.crop, fetch=not self.restored)

    def passes(self, batch: MapBatch, progress: Progress | None) -> Sequence[MapBatch]:
        """A model that is told its task takes a pass for each, so that only one's activations are held at a time."""
        if progress is None or self.config.model.name == "multi_decoder":
            return [batch]
        weights = self.config.train.loss_weights
        return [batch._replace(labels={name: labels}) for name, labels in batch.labels.items() if weights[name]]

    def counts(self, batch: MapBatch) -> Mapping[str, Tensor]:
        return {name: known(name, labels).sum() for name, labels in batch.labels.items()}

    def forward(self, model: nn.Module, batch: MapBatch) -> dict[str, Tensor]:
        outputs = model(batch.images, list(batch.labels))
        return {name: resized(each, batch.labels[name].shape[-2:]) for name, each in outputs.items()}

    def losses(self, outputs: dict[str, Tensor], batch: MapBatch) -> Mapping[str, Tensor]:
        weights = constant_tensor(self.class_weights, self.device)
        return {
            name: map_loss(name, each, batch.labels[name], self.config.loss.edge_weight, weights)
            for name, each in outputs.items()
        }

    def predictions(self, outputs: dict[str, Tensor], batch: MapBatch) -> list[Mapped]:
        return [
            Mapped(
                path,
                {name: answer(name, each[number, :, :height, :width]) for name, each in outputs.items()},
                {name: each[number, ..., :height, :width].cpu().numpy() for name, each in batch.labels.items()},
            )
            for number, (path, (height, width)) in enumerate(batch.sources)
        ]

    def scoring(self, name: str) -> tuple[Callable[..., Any], Callable[[Any], Mapping[str, float]]]:
        """A map's tally of one image, and its scores from the sum of those."""
        score = self.config.score
        ways: dict[str, Any] = {
            "sal": (scores.saliency_tally, scores.saliency_scores),
            "normals": (scores.angle_tally, lambda sums: {"angle": sums[0] / sums[1]}),
            "depth": (scores.depth_tally, lambda sums: {"rmse": np.sqrt(sums[0] / sums[1])}),
            "edge": (
                partial(scores.edge_tally, reach=score.edge_reach, thresholds=score.edge_thresholds),
                scores.ods_f,
            ),
        }
        return ways.get(name, (partial(scores.confusion, classes=self.outputs[name]), scores.mean_iou))

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.pooled import Pooled

        def pooled(name: str) -> Pooled:
            tally, finish = self.scoring(name)
            return Pooled(
                lambda found: sum(tally(each.predicted[name], each.true[name]) for each in found),
                lambda sums: {f"{name}_{key}": value for key, value in finish(sums).items()},
            )

        return {name: pooled(name) for name in self.outputs}

    def to_save(self, predictions: list[Mapped]) -> list[tuple[str, str, bytes]]:
        return [(path.stem, name, encoded_map(name, found[name])) for path, found, _ in predictions for name in found]

    def save_validation(self, predictions: list[list[tuple[str, str, bytes]]], stem: Path) -> None:
        for image, name, contents in (each for batch in predictions for each in batch):
            write_bytes(map_file(stem, image, name), contents)

    def for_prediction(self, net: Any) -> nn.Module:
        fold_plain_resnet(net.backbone)
        return net

    def state_dict(self) -> dict[str, Any]:
        return {"outputs": self.outputs, "class_weights": list(self.class_weights)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.outputs, self.class_weights = state["outputs"], tuple(state["class_weights"])
