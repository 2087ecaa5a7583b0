"""Finding the frequency shift among the channels of a scan."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unraster.dataloading.afm.readers.units import ANGSTROMS_PER_UNIT
from unraster.errors import InputError, format_list

_FREQUENCY_SHIFT = re.compile(r"freq.*shift|(?<![a-z])(d|delta.?|δ|\N{INCREMENT})f(?![a-z/])", re.IGNORECASE)
_RETURN_TRIP = re.compile(r"backward|bwd|retrace|left|down", re.IGNORECASE)


class Channel(NamedTuple):
    """How a file describes an image. Either field is empty if the file does not say."""

    name: str
    unit: str

    def __str__(self) -> str:
        return f"{self.name or 'one with no name'}{f' in {self.unit}' if self.unit else ''}"


def is_frequency_shift(name: str) -> bool:
    """Whether a channel of this name, such as `df` or `Freq. Shift (Forward)`, is the frequency shift."""
    return bool(_FREQUENCY_SHIFT.search(name))


def find_frequency_shifts(path: object, channels: Sequence[Channel], cure: str) -> list[int]:
    """Return the indices of the channels that hold the frequency shift: those scanned forwards, if any were.

    They are known by their names, or else by the unit hertz. A lone channel with no name is taken too, unless its unit
    is that of a topography or a current. If there is none, an InputError lists the channels and ends with `cure`.
    """
    found = [index for index, channel in enumerate(channels) if is_frequency_shift(channel.name)]
    found = found or [index for index, channel in enumerate(channels) if channel.unit.endswith("Hz")]
    if found:
        return [index for index in found if not _RETURN_TRIP.search(channels[index].name)] or found
    if len(channels) == 1 and not channels[0].name and channels[0].unit not in (*ANGSTROMS_PER_UNIT, "nA", "pA"):
        return [0]
    raise no_frequency_shift(path, channels, cure)


def no_frequency_shift(path: object, channels: Sequence[object], cure: str = "Record that one.") -> InputError:
    """Return the error for a scan that has only other channels."""
    return InputError(
        f"{path} has no frequency shift among its channels: {format_list(channels, 20) or 'it has none'}. {cure}"
    )
