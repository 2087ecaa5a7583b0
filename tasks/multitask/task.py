"""The task `multitask`: training one model to predict several dense maps of a photograph."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.array_types import Ints
from unraster.configs.multitask import CLASS_MAPS, MultitaskConfig
from unraster.dataloading.checksums import duplicate_keys
from unraster.dataloading.io.folders import find_part_to_score
from unraster.dataloading.multitask.dataset import DenseBatch, DenseDataset, collate
from unraster.dataloading.multitask.labels import encode_label, label_path
from unraster.dataloading.multitask.layouts import CLASSES_OF_LAYOUT, LabelledPhoto, find_photos, labelled_maps
from unraster.dataloading.split_policy import Groups, Split, split_data
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list, raise_faults
from unraster.metrics.multitask import DensePrediction, Scorer, create_metric, create_scorer
from unraster.models.multitask import MultitaskSpec
from unraster.models.multitask.base import resize_maps
from unraster.runtime.files import write_bytes
from unraster.tasks.base import Progress
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

_CHANNELS = {"human_parts": 7, "sal": 2, "normals": 3, "edge": 1, "depth": 1}  # `semseg` has one for each class
_MONITORS = {"normals": "min:normals_angle", "edge": "max:edge_odsf", "depth": "min:depth_rmse"}  # else the mIoU
_MIN_CLASS_SHARE = 0.002  # of the pixels; a rarer class gets no higher weight


@TASKS.register("multitask")
class MultitaskTask(ModelTask[MultitaskConfig, DenseBatch]):
    """Trains a `MultitaskModel` on the maps that `data.maps` names, or else on all that the data has labels for."""

    schema = MultitaskConfig
    collate = staticmethod(collate)
    outputs: dict[str, int]  # the number of channels, by map
    class_weights: tuple[float, ...] = ()

    def datasets(self) -> Splits:
        data = self.config.data
        train, val, _ = self._split_photos()
        available = labelled_maps(train)
        names = list(dict.fromkeys(data.maps)) or available
        missing = [name for name in names if name not in available]
        if missing or not names:
            raise InputError(
                f"{data.data_path} has no labels of {format_list(missing) or 'any map'}. Add their folder."
            )
        training = DenseDataset(train, names, data, self.config.augment)
        validation = DenseDataset(val, names, data)
        raise_faults(list(dict.fromkeys(training.faults + validation.faults)), 30)

        channels = dict(_CHANNELS)
        if "semseg" in names:
            classes = channels["semseg"] = self._count_classes(train[0].layout, training, validation)
            self.class_weights = _class_weights(training.class_pixels[:classes], self.config.loss.class_balance)
        self.outputs = {name: channels[name] for name in names}
        self._require_classes_in_range(training)
        self._require_classes_in_range(validation)
        self._choose_monitor(labelled_maps(val))
        return Splits(training, validation, self._describe_labels(train))

    def test_set(self, path: Path | None) -> DenseDataset:
        photos = self._find_photos_to_score(path) if path else self._split_photos().val
        dataset = DenseDataset(photos, list(self.outputs), self.config.data)
        raise_faults(dataset.faults, 30)
        self._require_classes_in_range(dataset)
        return dataset

    def _split_photos(self) -> Split[LabelledPhoto]:
        data = self.config.data
        photos, val_part = find_photos(data.data_path, data.labels_in)
        images = [photo.image for photo in photos]
        split = split_data(
            data,
            photos,
            read_validation=self._find_photos_to_score,
            own_split=lambda: (photos, val_part) if val_part else None,
            find_groups=lambda: Groups([image.name for image in images], duplicate_keys(images)),
        )
        if split.source == "own":
            self.scored_data = f"the validation part of {data.data_path}"
        elif split.source == "groups":
            wanted = [name for name in labelled_maps(split.val) if not data.maps or name in data.maps]
            if lost := [name for name in wanted if name not in labelled_maps(split.train)]:
                raise InputError(
                    f"{data.data_path}: the only images with {format_list(lost)} would be held out for validation. "
                    "Give data.val_path, try another data.seed, or list the other maps as data.maps."
                )
        return split

    def _find_photos_to_score(self, path: Path) -> list[LabelledPhoto]:
        """Return the validation part of data that has one, or else its test part, or else all of it."""
        folder = find_part_to_score(path)
        photos, val_part = find_photos(folder, self.config.data.labels_in)
        self.scored_data = f"the validation part of {folder}" if val_part else str(folder)
        return val_part or photos

    def _count_classes(self, layout: str, training: DenseDataset, validation: DenseDataset) -> int:
        highest, path = training.highest_class["semseg"]
        if "semseg" in validation.highest_class:
            highest = max(highest, validation.highest_class["semseg"][0])
        if highest < 1:
            raise InputError(
                f"{path} and the other labels hold only the class 0, as 255 means 'ignore'. "
                "Number classes from 0; or for masks of 0 and 255, call their folder sal/."
            )
        return self.config.data.classes or CLASSES_OF_LAYOUT.get(layout, highest + 1)

    def _require_classes_in_range(self, dataset: DenseDataset) -> None:
        for name, (highest, path) in dataset.highest_class.items():
            if highest >= self.outputs[name]:
                raise InputError(
                    f"{path} has the class {highest}, but {name} has {self.outputs[name]} classes, counted from 0. "
                    "Raise data.classes, or list it in data.ignore_values."
                )

    def _choose_monitor(self, val_maps: Sequence[str]) -> None:
        """Rank checkpoints by the first map that is both learned and scored."""
        train = self.config.train
        for name in self.outputs:
            if (
                train.loss_weights.get(name, 1)
                and name in val_maps
                and (train.metrics is None or name in train.metrics)
            ):
                self.monitor = _MONITORS.get(name, f"max:{name}_miou")
                return

    def _describe_labels(self, train: Sequence[LabelledPhoto]) -> list[str]:
        maps = [f"semseg ({count} classes)" if name == "semseg" else name for name, count in self.outputs.items()]
        notes = [f"Maps: {format_list(maps)}."]
        for name in self.outputs:
            if lacking := [photo.image.name for photo in train if name not in photo.label_files]:
                notes.append(
                    f"{len(lacking)} training image(s) have no {name}, and train only the other maps: "
                    f"{format_list(lacking, 3)}."
                )
        return notes

    def model_spec(self) -> MultitaskSpec:
        return MultitaskSpec(
            self.outputs, self.config.data.crop, self.class_weights, fetch_pretrained=not self.restored
        )

    def passes(self, batch: DenseBatch, progress: Progress | None) -> Sequence[DenseBatch]:
        if progress is None or not self.model_class_or_base.one_pass_per_task:
            return [batch]
        return [
            batch._replace(labels={name: labels}) for name, labels in batch.labels.items() if self.loss_weight(name)
        ]

    def forward(self, model: nn.Module, batch: DenseBatch) -> dict[str, Tensor]:
        outputs = model(batch.images, list(batch.labels))
        return {name: resize_maps(outputs[name].float(), labels.shape[-2:]) for name, labels in batch.labels.items()}

    def predictions(self, outputs: dict[str, Tensor], batch: DenseBatch) -> list[DensePrediction]:
        return [
            DensePrediction(
                path,
                {name: decode_map(name, output[index, :, :height, :width]) for name, output in outputs.items()},
                {name: labels[index, ..., :height, :width].cpu().numpy() for name, labels in batch.labels.items()},
            )
            for index, (path, (height, width)) in enumerate(batch.sources)
        ]

    def scorer(self, name: str) -> Scorer:
        """Return the scorer of the map `name`."""
        return create_scorer(name, self.outputs[name], self.config.score)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        return {name: create_metric(name, self.scorer(name)) for name in self.outputs}

    def score_settings(self) -> dict[str, Any]:
        if "edge" not in self.outputs:
            return {}
        return {"edge reach": self.config.score.edge_reach, "edge thresholds": self.config.score.edge_thresholds}

    def to_save(self, predictions: list[DensePrediction]) -> list[tuple[str, str, bytes]]:
        """Return the image's stem, the map's name and the file's contents for each map, which take little memory."""
        return [
            (path.stem, name, encode_label(name, values))
            for path, predicted, _ in predictions
            for name, values in predicted.items()
        ]

    def save_validation(self, predictions: list[list[tuple[str, str, bytes]]], stem: Path) -> None:
        for batch in predictions:
            for image_stem, name, contents in batch:
                write_bytes(label_path(stem, image_stem, name), contents)

    def state_dict(self) -> dict[str, Any]:
        return {"outputs": self.outputs, "class_weights": list(self.class_weights)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.outputs = state["outputs"]
        self.class_weights = tuple(state["class_weights"])


def decode_map(name: str, output: Tensor) -> NDArray[Any]:
    """Turn a model's (channels, H, W) output into (H, W) classes, probabilities or metres, or (3, H, W) normals."""
    if name in CLASS_MAPS:
        values = output.max(0).indices.byte()
    elif name == "normals":
        values = output / output.square().sum(0).sqrt().clamp(min=1e-12)
    elif name == "depth":
        values = output[0].clamp(min=0)
    elif name == "sal":
        values = (output[1] - output[0]).sigmoid()
    else:
        values = output[0].sigmoid()
    return values.cpu().numpy()


def _class_weights(pixel_counts: Ints, balance: float) -> tuple[float, ...]:
    """Weigh each class by its frequency to the power of `-balance`, scaled so that an average pixel weighs 1."""
    shares = np.maximum(pixel_counts / max(int(pixel_counts.sum()), 1), _MIN_CLASS_SHARE)
    weights = shares**-balance
    return tuple((weights * shares.sum() / (weights @ shares)).tolist())
