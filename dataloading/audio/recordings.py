"""Sound files, read a stretch at a time, in mono and at any rate."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.errors import InputError, raise_faults, require_extra

SUFFIXES = (".wav", ".ogg", ".flac", ".mp3", ".opus", ".aiff", ".aif")
type Wave = NDArray[np.float32]


class Recording(NamedTuple):
    path: Path
    rate: int
    frames: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def length(self, rate: int) -> int:
        return -(-self.frames * rate // self.rate)

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> Wave:
        """Samples `start` to `stop` of the recording as it is at `rate`: the same however it is cut."""
        import soundfile

        stop = self.length(rate) if stop is None else min(stop, self.length(rate))
        common = math.gcd(rate, self.rate)
        up, down = rate // common, self.rate // common
        margin = 0 if up == down else 10 * max(up, down) // down + 1  # the filter's reach
        block = max(0, start - margin) // up  # both rates have a sample where a block begins
        try:
            last = min(self.frames, -(-(stop + margin) * down // up))
            channels = soundfile.read(self.path, start=block * down, stop=last, dtype="float32", always_2d=True)[0]
        except soundfile.LibsndfileError as error:
            raise InputError(_unreadable(self.path, error.error_string)) from None
        if not np.isfinite(wave := channels.mean(1)).all():
            raise InputError(_unreadable(self.path, "it holds values that are not finite"))
        if up != down:
            from scipy.signal import resample_poly

            wave = resample_poly(wave, up, down)
        wave = wave[start - block * up : stop - block * up]
        return np.pad(wave, (0, stop - start - len(wave)))  # an MP3's length is an estimate


def recordings_in(paths: Iterable[Path]) -> list[Path]:
    """Files, and those in folders at any depth."""
    found = []
    for path in paths:
        inside = (each for each in path.rglob("[!.]*") if each.suffix.lower() in SUFFIXES)
        if not (files := sorted(inside) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no recording. Those end in {', '.join(SUFFIXES)}.")
        found += files
    return found


def open_recordings(paths: Sequence[Path], faults: Sequence[str] = ()) -> list[Recording]:
    """One error lists all that cannot be read, after the `faults` that the caller has found."""
    require_extra("audio", "soundfile")
    unique = list(dict.fromkeys(paths))
    with ThreadPoolExecutor() as pool:
        opened = dict(zip(unique, pool.map(_opened, unique), strict=True))
    raise_faults([*faults, *(each for each in opened.values() if isinstance(each, str))], 30)
    return [each for path in paths if isinstance(each := opened[path], Recording)]


def _opened(path: Path) -> Recording | str:
    import soundfile

    if not path.is_file():
        return f"{path}: no such file."
    try:
        with soundfile.SoundFile(path) as file:
            if not 0 < file.frames < 2**62:
                return _unreadable(path, "it is empty or cut off")
            file.seek(max(0, file.frames - 64))  # a download that broke off has a whole header
            file.read(64)
            return Recording(path, file.samplerate, file.frames)
    except soundfile.LibsndfileError as error:
        return _unreadable(path, error.error_string)


def _unreadable(path: Path, why: str) -> str:
    return f"{path} cannot be read as sound ({why.rstrip('.')}). Save it again, as WAV, FLAC, Ogg or MP3."
