"""Multi-label sound classification, learned from clips that are labelled only as a whole."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from unraster.configs.audio import AudioConfig
from unraster.dataloading.audio.clip_table import Clip, find_table, read_clips, unify_label_case
from unraster.dataloading.audio.dataset import AudioBatch, AudioSpec, ClipDataset, collate
from unraster.dataloading.audio.recordings import has_recordings
from unraster.dataloading.checksums import duplicate_keys
from unraster.dataloading.split_policy import Groups, Split, split_data
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list
from unraster.metrics.audio import AudioPrediction, build_audio_metric, multi_hot
from unraster.models.audio.base import AudioModelSpec
from unraster.models.audio.mel import MelSpectrogram
from unraster.runtime.files import atomic_write
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.metrics import Metric

# Validation chooses among these. The most usual come first, and so win ties.
_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.15, 0.1, 0.05)


@TASKS.register("audio")
class AudioTask(ModelTask[AudioConfig, AudioBatch]):
    """Trains an `AudioModel` on mel spectrograms with mixup, and chooses its threshold in validation."""

    schema = AudioConfig
    monitor = "max:f1"
    fixed_data_keys = ("classes", "piece_seconds", "sample_rate")
    collate = staticmethod(collate)

    audio_spec: AudioSpec
    calibrated_threshold = _THRESHOLDS[0]

    @property
    def threshold(self) -> float:
        """The probability from which a class is reported: `output.threshold`, or else validation's choice."""
        return self.calibrated_threshold if self.config.output.threshold is None else self.config.output.threshold

    @cached_property
    def mel(self) -> MelSpectrogram:
        """The transform from waves to the model's input."""
        spec = self.audio_spec
        return MelSpectrogram(self.config.mel, spec.sample_rate, spec.piece_samples).to(self.device)

    def datasets(self) -> Splits:
        data = self.config.data
        notes: list[str] = []
        split = self._split_clips(notes)
        self.audio_spec = spec = AudioSpec.from_clips(split.train, data)
        if not {label for clip in split.train for label in clip.labels} & set(spec.classes):
            raise InputError(f"{data.data_path}: no training clip has a label to learn. Check them, and data.classes.")
        notes.append(
            f"{len(spec.classes)} classes; crops of {spec.pieces} piece(s) of "
            f"{spec.piece_samples / spec.sample_rate:g} s, at {spec.sample_rate} Hz."
        )
        train = ClipDataset(split.train, spec, data.cache_mb, self.config.augment)
        return Splits(train, self._build_val_dataset(split.val, notes), notes)

    def test_set(self, path: Path | None) -> ClipDataset:
        notes: list[str] = []
        clips = self._read_val_clips(path, notes) if path else self._split_clips([]).val
        dataset = self._build_val_dataset(clips, notes)
        self.print_notes(notes)
        return dataset

    def _split_clips(self, notes: list[str]) -> Split[Clip]:
        clips = read_clips(self.config.data, notes)

        def find_groups() -> Groups:
            file_keys = duplicate_keys([clip.recording.path for clip in clips])
            contents = [(key, clip.span) for key, clip in zip(file_keys, clips, strict=True)]
            return Groups([clip.group for clip in clips], contents)

        return split_data(
            self.config.data,
            clips,
            read_validation=lambda path: self._read_val_clips(path, notes),
            find_groups=find_groups,
            val_groups_key="val_groups",
        )

    def _read_val_clips(self, path: Path, notes: list[str]) -> list[Clip]:
        data = self.config.data.for_validation
        is_folder_given = data.val_audio_path and (
            path == data.val_path or self.config.is_overridden("data.val_audio_path")
        )
        # Another folder may have files of the same names, so recordings beside the table come first.
        folder = data.audio_path if is_folder_given or not has_recordings(find_table(path).parent) else None
        return read_clips(data.model_copy(update={"data_path": path, "val_path": path, "audio_path": folder}), notes)

    def _build_val_dataset(self, clips: Sequence[Clip], notes: list[str]) -> ClipDataset:
        classes = self.audio_spec.classes
        clips = unify_label_case(clips, classes, notes)
        if len({clip.span is None for clip in clips}) > 1:
            raise InputError("Some rows to score give a window's end, and some do not. Give it in all, or in none.")
        if unknown := sorted({label for clip in clips for label in clip.labels} - set(classes)):
            notes.append(f"These labels are not among those learned, and count as missed: {format_list(unknown)}.")
        return ClipDataset(clips, self.audio_spec, cache_mb=0, contexts=self.config.output.contexts)

    def model_spec(self) -> AudioModelSpec:
        bands = len(self.mel.filters)  # building the transform checks its settings before any weights are fetched
        return AudioModelSpec(len(self.audio_spec.classes), bands, fetch_pretrained=not self.restored)

    def forward(self, model: nn.Module, batch: AudioBatch) -> Tensor:
        if not model.training and batch.clips[0].span:
            return self.forward_contexts(model, batch.waves)
        spectrograms = self.mel(batch.waves)
        with torch.autocast(self.device.type, enabled=False):
            mixed = torch.tensordot(batch.mix_weights, spectrograms, 1)
        return model(mixed)

    def forward_contexts(self, model: nn.Module, waves: Tensor) -> Tensor:
        """Return (B, classes) logits, averaged over `output.contexts`. A row of `waves` holds them all, end to end."""
        contexts = self.config.output.contexts
        window_samples = waves.shape[1] // sum(contexts)
        crops = waves.split([context * window_samples for context in contexts], 1)
        return torch.stack([model(self.mel(crop)) for crop in crops]).mean(0)

    def predictions(self, outputs: Tensor, batch: AudioBatch) -> AudioPrediction:
        return AudioPrediction(outputs.sigmoid().cpu().numpy(), batch.clips)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        def keep_threshold(threshold: float) -> None:
            if calibrate:
                self.calibrated_threshold = threshold

        thresholds = _THRESHOLDS if calibrate and self.config.output.threshold is None else (self.threshold,)
        return {"rows": build_audio_metric(self.audio_spec.classes, thresholds, keep_threshold)}

    def score_settings(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def save_validation(self, predictions: list[AudioPrediction], stem: Path) -> None:
        clips = [clip for prediction in predictions for clip in prediction.clips]
        with atomic_write(stem.with_suffix(".npz")) as partial, partial.open("wb") as file:
            np.savez(
                file,
                classes=self.audio_spec.classes,
                chances=np.concatenate([prediction.probs for prediction in predictions]),
                truth=multi_hot(clips, self.audio_spec.classes),
                files=[str(clip.recording.path) for clip in clips],
                ends=[clip.span[1] if clip.span else clip.recording.seconds for clip in clips],
            )

    def state_dict(self) -> dict[str, Any]:
        spec = self.audio_spec
        return {
            "classes": spec.classes,
            "rate": spec.sample_rate,
            "piece": spec.piece_samples,
            "pieces": spec.pieces,
            "threshold": self.calibrated_threshold,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.audio_spec = AudioSpec(state["classes"], state["rate"], state["piece"], state["pieces"])
        self.calibrated_threshold = state["threshold"]
