"""Whistled songs of made-up species, in noise."""

from pathlib import Path

import numpy as np

from unraster.array_types import Floats
from unraster.errors import require_extra
from unraster.runtime.files import atomic_write

# Each has a pitch in hertz, a slide over a note in octaves, a number of notes, and a trill in hertz.
SPECIES = {
    "riser": (900, 1.0, 1, 0),
    "faller": (2200, -1.0, 1, 0),
    "triller": (1500, 0.0, 1, 14),
    "pipper": (2800, 0.0, 4, 0),
    "hooter": (450, -0.1, 2, 0),
    "chatterer": (1200, 0.6, 5, 0),
}


def write_clips(folder: Path, count: int, seed: int) -> None:
    """Clips of two to three seconds at mixed rates, labelled as a whole. Some have a second singer, and some none."""
    random, rows = np.random.default_rng(seed), ["filename,primary_label,secondary_labels,rating"]
    for number in range(count):
        rate, rating = (8000, 8000, 11025)[number % 3], int(random.integers(2, 6))
        wave = random.normal(0, 0.12 / rating, int(random.uniform(2, 3) * rate))
        singers = random.choice(list(SPECIES), random.choice(3, p=(0.1, 0.7, 0.2)), replace=False).tolist()
        for singer in singers * 2:
            _sing(wave, rate, singer, random.uniform(0, len(wave) / rate - 0.7), random)
        _write(folder / "clips" / f"{number}.wav", wave, rate)
        rows.append(f"{number}.wav,{(singers or ['nocall'])[0]},{singers[1:]},{rating}")
    _write_table(folder, rows)


def write_soundscapes(folder: Path, count: int, seed: int) -> None:
    """Recordings of half a minute, with a row for each second."""
    random, rows = np.random.default_rng(seed), ["filename,seconds,birds"]
    for number in range(count):
        wave = random.normal(0, 0.03, 30 * 16000)
        for second in range(30):
            singers = random.choice(list(SPECIES), random.choice(3, p=(0.3, 0.6, 0.1)), replace=False).tolist()
            for singer in singers:
                _sing(wave, 16000, singer, second + random.uniform(0, 0.3), random)
            rows.append(f"{number}.flac,{second + 1},{' '.join(singers) or 'nocall'}")
        _write(folder / "recordings" / f"{number}.flac", wave, 16000)
    _write_table(folder, rows)


def _sing(wave: Floats, rate: int, species: str, start: float, random: np.random.Generator) -> None:
    pitch, slide, notes, trill = SPECIES[species]
    time = np.arange(int(random.uniform(0.45, 0.65) * rate)) / rate
    within = (time / time[-1] * notes) % 1
    hertz = pitch * 2 ** (random.normal(0, 0.06) + slide * within + 0.2 * np.sin(2 * np.pi * trill * time))
    song = random.uniform(0.1, 0.3) * np.sin(np.pi * within) ** 2 * np.sin(2 * np.pi * hertz.cumsum() / rate)
    wave[int(start * rate) :][: len(song)] += song


def _write(path: Path, wave: Floats, rate: int) -> None:
    require_extra("audio", "soundfile")
    import soundfile

    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, rate)


def _write_table(folder: Path, rows: list[str]) -> None:
    with atomic_write(folder / "labels.csv") as partial:
        partial.write_text("\n".join(rows) + "\n")
