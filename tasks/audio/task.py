"""Recordings into the sounds that are in them, learned from clips that are labelled only as a whole."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.array_types import Floats
from unraster.configs.audio import AudioConfig
from unraster.dataloading.audio.clip_table import Clip, find_table, holds_recordings, in_one_spelling, read_clips
from unraster.dataloading.audio.dataset import ClipBatch, ClipDataset, Hearing, collate
from unraster.dataloading.checksums import copy_keys
from unraster.dataloading.old_splits import refuse_both, split_items
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list
from unraster.metrics.multilabel_f1 import row_f1
from unraster.models.audio.pooled_pieces import Mel, PooledPieces
from unraster.models.common.timm_backbones import fold_plain_resnet
from unraster.runtime.files import atomic_write
from unraster.tasks.base import Task
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

# The likeliest comes first, and so wins where validation data cannot tell them apart.
_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.15, 0.1, 0.05)


class Heard(NamedTuple):
    chances: Floats  # (B, classes)
    clips: list[Clip]


@TASKS.register("audio")
class AudioTask(Task[AudioConfig, ClipBatch]):
    schema, monitor = AudioConfig, "max:f1"
    fixed_keys = ("classes", "piece_seconds", "sample_rate")
    collate = staticmethod(collate)
    hearing: Hearing
    calibrated = _THRESHOLDS[0]

    @property
    def threshold(self) -> float:
        return self.calibrated if self.config.output.threshold is None else self.config.output.threshold

    @cached_property
    def mel(self) -> Mel:
        return Mel(self.config.mel, self.hearing.rate, self.hearing.piece).to(self.device)

    def split(self, notes: list[str]) -> tuple[list[Clip], list[Clip]]:
        data = self.config.data
        found = read_clips(data, notes)
        if data.val_path:
            refuse_both(data.val_groups, "data.val_groups")
            return found, self.to_score(data.val_path, notes)
        sounds = zip(copy_keys([clip.recording.path for clip in found]), (clip.span for clip in found), strict=True)
        return split_items(found, [clip.group for clip in found], data, data.val_groups, list(sounds))

    def to_score(self, path: Path, notes: list[str]) -> list[Clip]:
        data = self.config.data.for_validation
        # A folder of other recordings may have files of the same names, so the table's own comes first.
        named = data.val_audio_path and (path == data.val_path or self.config.overrides("data.val_audio_path"))
        folder = data.audio_path if named or not holds_recordings(find_table(path).parent) else None
        return read_clips(data.model_copy(update={"data_path": path, "val_path": path, "audio_path": folder}), notes)

    def datasets(self) -> Splits:
        data, notes = self.config.data, list[str]()
        train, val = self.split(notes)
        self.hearing = classes, rate, piece, pieces = Hearing.measured(train, data)
        if not {label for clip in train for label in clip.labels} & set(classes):
            raise InputError(f"{data.data_path}: no training clip has a label to learn. Check them, and data.classes.")
        notes.append(f"{len(classes)} classes; crops of {pieces} piece(s) of {piece / rate:g} s, at {rate} Hz.")
        training = ClipDataset(train, self.hearing, data.cache_mb, self.config.augment)
        return Splits(training, self.scored(val, notes), notes)

    def test_set(self, path: Path | None) -> ClipDataset:
        notes: list[str] = []
        dataset = self.scored(self.to_score(path, notes) if path else self.split([])[1], notes)
        self.print_notes(notes)
        return dataset

    def scored(self, found: Sequence[Clip], notes: list[str]) -> ClipDataset:
        found = in_one_spelling(list(found), self.hearing.classes, notes)
        if len({clip.span is None for clip in found}) > 1:
            raise InputError("Some rows to score give a window's end, and some do not. Give it in all, or in none.")
        if unknown := sorted({label for clip in found for label in clip.labels} - set(self.hearing.classes)):
            notes.append(f"These labels are not among those learned, and count as missed: {format_list(unknown)}.")
        return ClipDataset(found, self.hearing, 0, contexts=self.config.output.contexts)

    def build_model(self) -> nn.Module:
        self.mel  # noqa: B018 (its settings are checked before anything is fetched)
        return PooledPieces(self.config.model, len(self.hearing.classes), fetch=not self.restored)

    def counts(self, batch: ClipBatch) -> Mapping[str, Tensor | int]:
        return {"bce": batch.weights.sum()}

    def forward(self, model: nn.Module, batch: ClipBatch) -> Tensor:
        if not model.training and batch.clips[0].span:
            return self.in_contexts(model, batch.waves)
        spectrograms = self.mel(batch.waves)
        with torch.autocast(self.device.type, enabled=False):
            mixed = torch.tensordot(batch.shares, spectrograms, 1)
        return model(mixed)

    def in_contexts(self, model: nn.Module, waves: Tensor) -> Tensor:
        """The mean logits of windows, each of which is given in all of `output.contexts`, end to end."""
        contexts = self.config.output.contexts
        lengths = [waves.shape[1] // sum(contexts) * each for each in contexts]
        return torch.stack([model(self.mel(each)) for each in waves.split(lengths, 1)]).mean(0)

    def losses(self, outputs: Tensor, batch: ClipBatch) -> Mapping[str, Tensor]:
        errors = functional.binary_cross_entropy_with_logits(outputs, batch.targets, reduction="none")
        return {"bce": (batch.weights * errors.mean(1)).sum()}

    def predictions(self, outputs: Tensor, batch: ClipBatch) -> Heard:
        return Heard(outputs.sigmoid().cpu().numpy(), batch.clips)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.pooled import Pooled

        thresholds = _THRESHOLDS if calibrate and self.config.output.threshold is None else (self.threshold,)

        def tally(heard: Heard) -> list[float]:
            true = np.array([np.isin(self.hearing.classes, clip.labels) for clip in heard.clips])
            sizes = np.array([len(clip.labels) for clip in heard.clips])
            f1 = [row_f1(heard.chances >= each, true, sizes - true.sum(1)).sum() for each in thresholds]
            if true.shape[1] == 1:  # there is no choice among classes, only whether
                return [len(true), len(true), ((heard.chances >= 0.5) == true).sum(), *f1]
            return [len(true), (sizes > 0).sum(), true[np.arange(len(true)), heard.chances.argmax(1)].sum(), *f1]

        def finish(sums: Floats) -> dict[str, float]:
            rows, sounding, right, *f1 = sums
            best = int(np.round(f1, 9).argmax())
            if calibrate:
                self.calibrated = thresholds[best]
            return {"f1": f1[best] / rows, "accuracy": right / sounding}

        return {"rows": Pooled(tally, finish)}

    def score_settings(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def save_validation(self, predictions: list[Heard], stem: Path) -> None:
        found = [clip for heard in predictions for clip in heard.clips]
        with atomic_write(stem.with_suffix(".npz")) as partial, partial.open("wb") as file:
            np.savez(
                file,
                classes=self.hearing.classes,
                chances=np.concatenate([heard.chances for heard in predictions]),
                truth=[np.isin(self.hearing.classes, clip.labels) for clip in found],
                files=[str(clip.recording.path) for clip in found],
                ends=[clip.span[1] if clip.span else clip.recording.seconds for clip in found],
            )

    def for_prediction(self, net: Any) -> nn.Module:
        fold_plain_resnet(net.backbone)
        return net

    def state_dict(self) -> dict[str, Any]:
        return self.hearing._asdict() | {"threshold": self.calibrated}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.hearing, self.calibrated = Hearing(*(state[key] for key in Hearing._fields)), state["threshold"]
        if seconds := self.config.data.piece_seconds:  # the network takes windows of any length
            self.hearing = self.hearing._replace(piece=round(seconds * self.hearing.rate))
