"""Synthetic bird song for the demo and the tests: whistles of made-up species, in noise."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from unraster.array_types import Floats
from unraster.dataloading.audio.clip_table import NO_CALL
from unraster.errors import require_extra
from unraster.runtime.files import write_bytes


class _Song(NamedTuple):
    pitch_hz: float
    slide_octaves: float  # over one note
    notes: int
    trill_hz: float


_SONGS = {
    "riser": _Song(900, 1.0, 1, 0),
    "faller": _Song(2200, -1.0, 1, 0),
    "triller": _Song(1500, 0.0, 1, 14),
    "pipper": _Song(2800, 0.0, 4, 0),
    "hooter": _Song(450, -0.1, 2, 0),
    "chatterer": _Song(1200, 0.6, 5, 0),
}
_TRILL_OCTAVES = 0.2
_MAX_SONG_SECONDS = 0.7
_CLIP_RATES = (8000, 8000, 11025)
_SOUNDSCAPE_RATE = 16000
_SOUNDSCAPE_SECONDS = 30


def write_clips(folder: Path, count: int, seed: int) -> None:
    """Write clips of two to three seconds, with up to two species each, and a labels.csv with a row for each clip."""
    rng = np.random.default_rng(seed)
    rows = ["filename,primary_label,secondary_labels,rating"]
    for index in range(count):
        rate = _CLIP_RATES[index % len(_CLIP_RATES)]
        rating = int(rng.integers(2, 6))
        seconds = rng.uniform(2, 3)
        wave = rng.normal(0, 0.12 / rating, int(seconds * rate))
        species = _draw_species(rng, count_probs=(0.1, 0.7, 0.2))
        for name in species + species:  # each sings twice
            _add_song(wave, rate, _SONGS[name], rng.uniform(0, len(wave) / rate - _MAX_SONG_SECONDS), rng)
        _write_wave(folder / "clips" / f"{index}.wav", wave, rate)
        rows.append(f"{index}.wav,{species[0] if species else NO_CALL},{species[1:]},{rating}")
    _write_table(folder, rows)


def write_soundscapes(folder: Path, count: int, seed: int) -> None:
    """Write recordings of half a minute, and a labels.csv with a row for each second."""
    rng = np.random.default_rng(seed)
    rows = ["filename,seconds,birds"]
    for index in range(count):
        wave = rng.normal(0, 0.03, _SOUNDSCAPE_SECONDS * _SOUNDSCAPE_RATE)
        for second in range(_SOUNDSCAPE_SECONDS):
            species = _draw_species(rng, count_probs=(0.3, 0.6, 0.1))
            for name in species:
                _add_song(wave, _SOUNDSCAPE_RATE, _SONGS[name], second + rng.uniform(0, 0.3), rng)
            rows.append(f"{index}.flac,{second + 1},{' '.join(species) or NO_CALL}")
        _write_wave(folder / "recordings" / f"{index}.flac", wave, _SOUNDSCAPE_RATE)
    _write_table(folder, rows)


def _draw_species(rng: np.random.Generator, count_probs: tuple[float, ...]) -> list[str]:
    count = rng.choice(len(count_probs), p=count_probs)
    return rng.choice(list(_SONGS), count, replace=False).tolist()


def _add_song(wave: Floats, rate: int, song: _Song, start_seconds: float, rng: np.random.Generator) -> None:
    seconds = rng.uniform(0.45, 0.65)
    detune_octaves = rng.normal(0, 0.06)
    amplitude = rng.uniform(0.1, 0.3)
    time = np.arange(int(seconds * rate)) / rate
    note_progress = (time / time[-1] * song.notes) % 1
    trill = _TRILL_OCTAVES * np.sin(2 * np.pi * song.trill_hz * time)
    frequency = song.pitch_hz * 2 ** (detune_octaves + song.slide_octaves * note_progress + trill)
    envelope = amplitude * np.sin(np.pi * note_progress) ** 2
    start = int(start_seconds * rate)
    wave[start : start + len(time)] += envelope * np.sin(2 * np.pi * frequency.cumsum() / rate)


def _write_wave(path: Path, wave: Floats, rate: int) -> None:
    require_extra("audio", "soundfile")
    import soundfile

    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, rate)


def _write_table(folder: Path, rows: list[str]) -> None:
    write_bytes(folder / "labels.csv", ("\n".join(rows) + "\n").encode())
