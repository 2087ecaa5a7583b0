"""Finding sound files, and reading any part of one in mono at any sample rate."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.errors import InputError, raise_faults, require_extra

SOUND_SUFFIXES = (".wav", ".ogg", ".flac", ".mp3", ".opus", ".aiff", ".aif")
_FILTER_HALF_WIDTH = 10  # of `resample_poly`'s filter, in samples at the lower of the two rates
_UNKNOWN_LENGTH = 2**62  # libsndfile reports more frames than this if it cannot find a file's end
_TAIL_FRAMES = 64

type Wave = NDArray[np.float32]  # (samples,)


class Recording(NamedTuple):
    """A sound file whose header has been read."""

    path: Path
    rate: int  # in Hz
    frames: int

    @property
    def seconds(self) -> float:
        """The duration."""
        return self.frames / self.rate

    def length(self, rate: int) -> int:
        """Return the number of samples after resampling to `rate`."""
        return math.ceil(self.frames * rate / self.rate)

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> Wave:
        """Return the samples from `start` to `stop`, as if the whole recording had been resampled to `rate`."""
        import soundfile

        stop = self.length(rate) if stop is None else min(stop, self.length(rate))
        divisor = math.gcd(rate, self.rate)
        up, down = rate // divisor, self.rate // divisor
        margin = 0 if up == down else _FILTER_HALF_WIDTH * max(up, down) // down + 1
        # A block is `down` frames of the file and `up` samples of the result, so both have a sample where it begins.
        first_block = max(0, start - margin) // up
        stop_frame = min(self.frames, math.ceil((stop + margin) * down / up))
        try:
            channels, _ = soundfile.read(
                self.path, start=first_block * down, stop=stop_frame, dtype="float32", always_2d=True
            )
        except soundfile.LibsndfileError as error:
            raise InputError(_unreadable_message(self.path, error.error_string)) from None
        wave = channels.mean(1)
        if not np.isfinite(wave).all():
            raise InputError(_unreadable_message(self.path, "it holds values that are not finite"))
        if up != down:
            from scipy.signal import resample_poly

            wave = resample_poly(wave, up, down)
        wave = wave[start - first_block * up : stop - first_block * up]
        return np.pad(wave, (0, stop - start - len(wave)))  # an MP3's length is an estimate


def has_recordings(folder: Path) -> bool:
    """Whether there is a sound file in or below `folder`."""
    return any(file.suffix.lower() in SOUND_SUFFIXES for file in folder.rglob("*"))


def list_recordings(path: Path) -> list[Path]:
    """Return the sound files in and below a folder, sorted. A file stands for itself."""
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in SOUND_SUFFIXES)
    if not files:
        raise InputError(f"{path} holds no recording. Those end in {', '.join(SOUND_SUFFIXES)}.")
    return files


def open_recordings(paths: Sequence[Path], faults: Sequence[str] = ()) -> list[Recording]:
    """Read each file's header. One InputError lists the caller's `faults` and all files that cannot be read."""
    require_extra("audio", "soundfile")
    unique_paths = list(dict.fromkeys(paths))
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(_try_open, unique_paths))
    raise_faults([*faults, *(result for result in results if isinstance(result, str))], 30)
    recordings = {result.path: result for result in results if isinstance(result, Recording)}
    return [recordings[path] for path in paths]


def _try_open(path: Path) -> Recording | str:
    """Return the recording, or a message that says why it cannot be read."""
    import soundfile

    if not path.is_file():
        return f"{path}: no such file."
    try:
        with soundfile.SoundFile(path) as file:
            if not 0 < file.frames < _UNKNOWN_LENGTH:
                return _unreadable_message(path, "it is empty or cut off")
            file.seek(max(0, file.frames - _TAIL_FRAMES))  # a download that broke off has a whole header
            file.read(_TAIL_FRAMES)
            return Recording(path, file.samplerate, file.frames)
    except soundfile.LibsndfileError as error:
        return _unreadable_message(path, error.error_string)


def _unreadable_message(path: Path, reason: str) -> str:
    return f"{path} cannot be read as sound ({reason.rstrip('.')}). Save it again, as WAV, FLAC, Ogg or MP3."
