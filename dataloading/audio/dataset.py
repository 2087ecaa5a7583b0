"""Crops of weakly labelled clips, with noise and with partners to be mixed with."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unraster.configs.audio import AudioAugment, AudioData
from unraster.dataloading.audio.clip_table import Clip
from unraster.dataloading.audio.recordings import Recording, Wave, open_recordings, recordings_in
from unraster.dataloading.checksums import content_key, media_checksum

_HIGHEST_RATE, _LONGEST_PIECE, _MOST_PIECES = 32000, 5.0, 6  # of what is measured; a config may ask for more


class Hearing(NamedTuple):
    """What a model listens for, and how."""

    classes: list[str]
    rate: int
    piece: int  # samples that the backbone sees at once
    pieces: int  # in a training crop

    @classmethod
    def measured(cls, clips: Sequence[Clip], data: AudioData) -> Hearing:
        commonest = Counter(clip.recording.rate for clip in clips).most_common(1)[0][0]
        rate = data.sample_rate or min(commonest, _HIGHEST_RATE)
        seconds = np.quantile([np.ptp(clip.span) if clip.span else clip.recording.seconds for clip in clips], 0.95)
        piece = data.piece_seconds or min(_LONGEST_PIECE, np.ceil(4 * seconds) / 4)
        pieces = data.pieces or int(np.clip(round(seconds / piece), 1, _MOST_PIECES))
        classes = list(data.classes) or sorted({label for clip in clips for label in clip.labels})
        return cls(classes, rate, round(piece * rate), pieces)


class ClipBatch(NamedTuple):
    waves: Tensor  # (M, samples): for each item, the crops that are mixed into it
    shares: Tensor  # (B, M): how much of each crop is in each item
    targets: Tensor  # (B, classes)
    weights: Tensor  # (B,)
    clips: list[Clip]


class Crop(NamedTuple):
    wave: Wave
    share: float
    clip: Clip


def window(wave: Wave, start: int, length: int) -> Wave:
    """What lies beyond either end is a repeat of the sound."""
    return np.resize(wave, start + length)[start:] if start + length > len(wave) else wave[start : start + length]


def context_start(recording: Recording, rate: int, end: int, piece: int, length: int) -> int:
    """Of `length` samples around the `piece` samples before `end`, moved to stay inside the recording."""
    return max(0, min(end - (piece + length) // 2, recording.length(rate) - length))


class ClipDataset:
    """Without `augment`, a clip's beginning; and for a row of a long recording, its window in each of `contexts`."""

    def __init__(
        self,
        clips: Sequence[Clip],
        hearing: Hearing,
        cache_mb: int,
        augment: AudioAugment | None = None,
        contexts: Sequence[int] = (1,),
    ) -> None:
        self.clips, self._hearing, self._augment, self._contexts = clips, hearing, augment, contexts
        self._columns = {name: column for column, name in enumerate(hearing.classes)}
        spans = [np.ptp(clip.span) * hearing.rate / hearing.piece for clip in clips if clip.span]
        self._row_pieces = max(1, round(np.median(spans or [1])))  # that a row of a long recording is scored on
        self._best_rating = max(clip.rating or 0 for clip in clips)
        self._noises = [open_recordings(recordings_in([path])) for path in augment.noise_paths] if augment else []
        recordings = {clip.recording for clip in clips}.union(*self._noises)
        fits = 4 * sum(each.length(hearing.rate) for each in recordings) <= cache_mb << 20
        self._held = {each: each.read(hearing.rate) for each in recordings if fits}

    def __len__(self) -> int:
        return len(self.clips)

    def describe_sample(self, index: int) -> str:
        return str(self.clips[index].recording.path)

    def checksums(self) -> dict[str, int]:
        rows = [
            (clip.recording.path.name, clip.recording.frames, clip.labels, clip.rating, clip.span)
            for clip in self.clips
        ]
        noises = [[(each.path.name, each.frames) for each in pool] for pool in self._noises]
        recordings = [*(clip.recording for clip in self.clips), *(each for pool in self._noises for each in pool)]
        return {
            "clips or labels": zlib.crc32(repr(rows).encode()),
            "noise": zlib.crc32(repr(noises).encode()),
            "sound": media_checksum(each.path for each in recordings),
        }

    def identities(self) -> list[tuple[str, object]]:
        return [(str(clip.recording.path), (content_key(clip.recording.path), clip.span)) for clip in self.clips]

    def __getitem__(self, index: int) -> ClipBatch:
        clip, augment = self.clips[index], self._augment
        crops = self._mixed(index, augment.mixup) if augment else [Crop(self._plain(clip), 1.0, clip)]
        targets, weight = np.zeros(len(self._columns), np.float32), 0.0
        for _, share, part in crops:
            targets[[self._columns[name] for name in part.labels if name in self._columns]] += share
            rated = augment and part.rating is not None and self._best_rating
            weight += share * (float(np.clip((part.rating or 0) / self._best_rating, 0.1, 1)) if rated else 1)
        targets = np.minimum(targets + (augment.label_smoothing if augment else 0), 1, dtype=np.float32)
        waves, shares = torch.from_numpy(np.stack([crop.wave for crop in crops])), [crop.share for crop in crops]
        return ClipBatch(waves, torch.tensor([shares]), torch.from_numpy(targets)[None], torch.tensor([weight]), [clip])

    def _mixed(self, index: int, chances: Sequence[float]) -> list[Crop]:
        """Partners come from the whole set, not from the batch, so that a batch is the same on any number of ranks."""
        assert self._augment is not None
        if not chances:
            return [Crop(self._augmented(self.clips[index]), 1.0, self.clips[index])]
        crops = self._mixed(index, chances[:-1])
        if np.random.random() >= chances[-1]:
            return crops
        own = float(np.random.beta(self._augment.mixup_alpha, self._augment.mixup_alpha))
        others = self._mixed(np.random.randint(len(self)), chances[:-1])
        sides = ((own, crops), (1 - own, others))
        return [crop._replace(share=crop.share * share) for share, side in sides for crop in side]

    def _plain(self, clip: Clip) -> Wave:
        _, rate, piece, pieces = self._hearing
        if clip.span is None:
            return self._read(clip.recording, 0, piece * pieces)
        start, end, unit = round(clip.span[0] * rate), round(clip.span[1] * rate), piece * self._row_pieces
        crops = []
        for length in (unit * each for each in self._contexts):
            if length == unit > end - start + piece // 100:  # what lies beside a short row has other labels
                crops.append(window(self._read(clip.recording, start, end - start), 0, unit))
            else:
                crops.append(
                    self._read(clip.recording, context_start(clip.recording, rate, end, end - start, length), length)
                )
        return np.concatenate(crops)

    def _augmented(self, clip: Clip) -> Wave:
        augment, (_, _, piece, pieces) = self._augment, self._hearing
        assert augment is not None
        length, speed = piece * pieces, np.exp(np.random.uniform(-augment.speed, augment.speed))
        wave = self._random_crop(clip.recording, round(length * speed), clip.span)
        if len(wave) != length:
            wave = torch.nn.functional.interpolate(torch.from_numpy(wave)[None, None], length, mode="linear").numpy()[
                0, 0
            ]
        for pool, chance in zip(self._noises, augment.noise_chances or [0.5] * len(self._noises), strict=True):
            if np.random.random() < chance:
                noise = self._random_crop(pool[np.random.randint(len(pool))], length)
                gain = wave.std() / max(noise.std(), 1e-8) / 10 ** (np.random.uniform(*augment.noise_snr) / 20)
                wave = wave + np.float32(gain) * noise
        return wave

    def _random_crop(self, recording: Recording, length: int, span: tuple[float, float] | None = None) -> Wave:
        rate = self._hearing.rate
        start, end = (round(each * rate) for each in span) if span else (0, recording.length(rate))
        if (whole := max(1, min(end, recording.length(rate)) - start)) > length:
            return self._read(recording, start + np.random.randint(whole - length + 1), length)
        return window(self._read(recording, start, whole), np.random.randint(whole), length)

    def _read(self, recording: Recording, start: int, length: int) -> Wave:
        held = self._held.get(recording)
        wave = (
            recording.read(self._hearing.rate, start, start + length) if held is None else held[start : start + length]
        )
        return wave if len(wave) == length else window(wave, 0, length)


def collate(samples: list[ClipBatch]) -> ClipBatch:
    waves, shares, targets, weights, clips = zip(*samples, strict=True)
    return ClipBatch(
        torch.cat(waves), torch.block_diag(*shares), torch.cat(targets), torch.cat(weights), [each for (each,) in clips]
    )
