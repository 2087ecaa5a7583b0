"""Crops of weakly labelled clips, with speed perturbation, background noise and mixup."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unraster.configs.audio import AudioAugment, AudioData
from unraster.dataloading.audio.clip_table import Clip
from unraster.dataloading.audio.recordings import Recording, Wave, list_recordings, open_recordings
from unraster.dataloading.checksums import content_key, media_checksum

# Limits on what is measured from the clips. A config may ask for more.
_MAX_SAMPLE_RATE = 32000
_MAX_PIECE_SECONDS = 5.0
_MAX_PIECES = 6

_DEFAULT_NOISE_PROB = 0.5
_MIN_RATING_WEIGHT = 0.1
_BYTES_PER_SAMPLE = 4


class AudioSpec(NamedTuple):
    """The classes that a model learns, and the form of the audio that it takes."""

    classes: list[str]
    sample_rate: int  # in Hz
    piece_samples: int  # the length of a piece, which is the window that `predict` labels
    pieces: int  # in a training crop

    @classmethod
    def from_clips(cls, clips: Sequence[Clip], data: AudioData) -> AudioSpec:
        """Measure from the training clips whatever `data` leaves unset."""
        commonest_rate = Counter(clip.recording.rate for clip in clips).most_common(1)[0][0]
        sample_rate = data.sample_rate or min(commonest_rate, _MAX_SAMPLE_RATE)
        long_clip_seconds = np.quantile([clip.seconds for clip in clips], 0.95)
        piece_seconds = data.piece_seconds or min(_MAX_PIECE_SECONDS, np.ceil(4 * long_clip_seconds) / 4)
        pieces = data.pieces or int(np.clip(round(long_clip_seconds / piece_seconds), 1, _MAX_PIECES))
        classes = list(data.classes) or sorted({label for clip in clips for label in clip.labels})
        return cls(classes, sample_rate, round(piece_seconds * sample_rate), pieces)

    @property
    def slack_samples(self) -> int:
        """By how many samples a length may miss a whole number of pieces and still count as whole."""
        return self.piece_samples // 100


class AudioBatch(NamedTuple):
    """B samples that are mixed from M crops. Without mixup, M is B. All tensors are float32."""

    waves: Tensor  # (M, samples)
    mix_weights: Tensor  # (B, M): how much of each crop is in each sample
    targets: Tensor  # (B, classes), from 0 to 1
    loss_weights: Tensor  # (B,), from the clips' ratings
    clips: list[Clip]  # each sample's own clip, without its mixup partners


class _Crop(NamedTuple):
    wave: Wave
    mix_weight: float
    clip: Clip


def cyclic_slice(wave: Wave, start: int, length: int) -> Wave:
    """Return `length` samples from `start`, and repeat the wave if it ends before that."""
    if start + length > len(wave):
        wave = np.resize(wave, start + length)
    return wave[start : start + length]


def context_start(window_end: int, window_length: int, context_length: int, recording_length: int) -> int:
    """Return the first sample of a context that is centred on a window, but moved to lie inside the recording."""
    centred = window_end - (window_length + context_length) // 2
    return max(0, min(centred, recording_length - context_length))


class ClipDataset:
    """Clips as batches of one sample. With `augment`, a sample is a mix of random crops.

    Without it, a sample is a clip's beginning, or a window in each of the lengths `contexts`, end to end.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        spec: AudioSpec,
        cache_mb: int,
        augment: AudioAugment | None = None,
        contexts: Sequence[int] = (1,),
    ) -> None:
        self.clips, self._spec, self._augment, self._contexts = clips, spec, augment, contexts
        self._class_ids = {name: class_id for class_id, name in enumerate(spec.classes)}
        self._max_rating = max(clip.rating or 0 for clip in clips)
        # All windows are scored at one length, in whole pieces, so that they can be batched.
        window_pieces = [clip.seconds * spec.sample_rate / spec.piece_samples for clip in clips if clip.span]
        self._window_samples = spec.piece_samples * max(1, round(np.median(window_pieces or [1])))

        noise_paths = augment.noise_paths if augment else ()
        self._noise_pools = [open_recordings(list_recordings(path)) for path in noise_paths]
        self._recordings = [clip.recording for clip in clips] + [noise for pool in self._noise_pools for noise in pool]
        self._cache: dict[Recording, Wave] = {}
        unique = set(self._recordings)
        if _BYTES_PER_SAMPLE * sum(recording.length(spec.sample_rate) for recording in unique) <= cache_mb << 20:
            self._cache = {recording: recording.read(spec.sample_rate) for recording in unique}

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> AudioBatch:
        clip, augment = self.clips[index], self._augment
        crops = self._mix_up(clip, augment, augment.mixup) if augment else [_Crop(self._fixed_crop(clip), 1.0, clip)]
        targets = np.zeros(len(self._class_ids), np.float32)
        loss_weight = 0.0
        for crop in crops:
            class_ids = [self._class_ids[label] for label in crop.clip.labels if label in self._class_ids]
            targets[class_ids] += crop.mix_weight
            loss_weight += crop.mix_weight * self._rating_weight(crop.clip)
        if augment:
            targets += augment.label_smoothing
        return AudioBatch(
            waves=torch.from_numpy(np.stack([crop.wave for crop in crops])),
            mix_weights=torch.tensor([[crop.mix_weight for crop in crops]]),
            targets=torch.from_numpy(targets.clip(max=1))[None],
            loss_weights=torch.tensor([loss_weight]),
            clips=[clip],
        )

    def describe_sample(self, index: int) -> str:
        """Return the name of a sample for messages."""
        return str(self.clips[index].recording.path)

    def checksums(self) -> dict[str, int]:
        """Return a checksum for each part of the data, by which a resumed run notices a change."""
        rows = [
            (clip.recording.path.name, clip.recording.frames, clip.labels, clip.rating, clip.span)
            for clip in self.clips
        ]
        noises = [[(noise.path.name, noise.frames) for noise in pool] for pool in self._noise_pools]
        return {
            "clips or labels": zlib.crc32(repr(rows).encode()),
            "noise": zlib.crc32(repr(noises).encode()),
            "sound": media_checksum(recording.path for recording in self._recordings),
        }

    def identities(self) -> list[tuple[str, object]]:
        """Return each sample's name and a key that its copies share, for the leakage check."""
        return [(str(clip.recording.path), (content_key(clip.recording.path), clip.span)) for clip in self.clips]

    def _rating_weight(self, clip: Clip) -> float:
        if not self._augment or clip.rating is None or not self._max_rating:
            return 1
        return max(clip.rating / self._max_rating, _MIN_RATING_WEIGHT)

    def _mix_up(self, clip: Clip, augment: AudioAugment, round_probs: Sequence[float]) -> list[_Crop]:
        """Return the crops of a sample after one round of mixup for each of `round_probs`.

        Partners come from the whole set and not from the batch, so that a batch is the same on any number of ranks.
        """
        if not round_probs:
            return [_Crop(self._augmented_crop(clip, augment), 1.0, clip)]
        *earlier_probs, prob = round_probs
        crops = self._mix_up(clip, augment, earlier_probs)
        if np.random.random() >= prob:
            return crops
        weight = float(np.random.beta(augment.mixup_alpha, augment.mixup_alpha))
        partner_crops = self._mix_up(self.clips[np.random.randint(len(self))], augment, earlier_probs)
        return _scale_mix_weights(crops, weight) + _scale_mix_weights(partner_crops, 1 - weight)

    def _fixed_crop(self, clip: Clip) -> Wave:
        spec, recording = self._spec, clip.recording
        if clip.span is None:
            return self._read(recording, 0, spec.piece_samples * spec.pieces)
        start, end = self._bounds(recording, clip.span)
        is_short = end - start + spec.slack_samples < self._window_samples
        crops = []
        for context in self._contexts:
            length = context * self._window_samples
            if context == 1 and is_short:  # it is repeated, as the sound beside it has other labels
                crops.append(cyclic_slice(self._read(recording, start, end - start), 0, length))
            else:
                first = context_start(end, end - start, length, recording.length(spec.sample_rate))
                crops.append(self._read(recording, first, length))
        return np.concatenate(crops)

    def _augmented_crop(self, clip: Clip, augment: AudioAugment) -> Wave:
        length = self._spec.piece_samples * self._spec.pieces
        speed = np.exp(np.random.uniform(-augment.speed, augment.speed))
        wave = self._random_crop(clip.recording, round(length * speed), clip.span)
        if len(wave) != length:
            wave = functional.interpolate(torch.from_numpy(wave)[None, None], length, mode="linear")[0, 0].numpy()
        noise_probs = augment.noise_chances or [_DEFAULT_NOISE_PROB] * len(self._noise_pools)
        for pool, prob in zip(self._noise_pools, noise_probs, strict=True):
            if np.random.random() < prob:
                noise = self._random_crop(pool[np.random.randint(len(pool))], length)
                snr_db = np.random.uniform(*augment.noise_snr)
                gain = wave.std() / np.maximum(noise.std(), 1e-8) / 10 ** (snr_db / 20)
                wave = wave + np.float32(gain) * noise
        return wave

    def _random_crop(self, recording: Recording, length: int, span: tuple[float, float] | None = None) -> Wave:
        start, end = self._bounds(recording, span)
        available = max(1, min(end, recording.length(self._spec.sample_rate)) - start)
        if available > length:
            return self._read(recording, start + np.random.randint(available - length + 1), length)
        return cyclic_slice(self._read(recording, start, available), np.random.randint(available), length)

    def _bounds(self, recording: Recording, span: tuple[float, float] | None) -> tuple[int, int]:
        """Return the start and the end of a span, or else of the whole recording, in samples."""
        rate = self._spec.sample_rate
        return (round(span[0] * rate), round(span[1] * rate)) if span else (0, recording.length(rate))

    def _read(self, recording: Recording, start: int, length: int) -> Wave:
        if recording in self._cache:
            wave = self._cache[recording][start : start + length]
        else:
            wave = recording.read(self._spec.sample_rate, start, start + length)
        return cyclic_slice(wave, 0, length)


def _scale_mix_weights(crops: list[_Crop], factor: float) -> list[_Crop]:
    return [crop._replace(mix_weight=crop.mix_weight * factor) for crop in crops]


def collate(samples: list[AudioBatch]) -> AudioBatch:
    """Join the dataset's batches of one sample."""
    return AudioBatch(
        waves=torch.cat([sample.waves for sample in samples]),
        mix_weights=torch.block_diag(*(sample.mix_weights for sample in samples)),
        targets=torch.cat([sample.targets for sample in samples]),
        loss_weights=torch.cat([sample.loss_weights for sample in samples]),
        clips=[sample.clips[0] for sample in samples],
    )
