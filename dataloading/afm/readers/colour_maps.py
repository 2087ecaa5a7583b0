"""From the colours of a picture back to values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.errors import InputError

# matplotlib's maps that grow brighter throughout. Of any other, the colours do not tell which end is the high one.
_MAPS = ("viridis", "plasma", "inferno", "magma", "cividis", "afmhot", "hot", "gist_heat", "copper", "bone")
_MAX_TINT = 3  # levels by which JPEG moves the channels of a grey pixel apart
_MAX_ROUNDING = 1  # levels


def to_values(pixels: NDArray[Any], name: object) -> tuple[NDArray[Any], str | None]:
    """Return the (H, W) values of a picture of (H, W) or (H, W, 3), and the name of its colour map unless it is grey.

    A picture in colour is an InputError that calls it `name`, unless every pixel is a colour of one well-known map.
    """
    if pixels.ndim == 2:
        return pixels, None
    if np.ptp(pixels, axis=2).max() <= _MAX_TINT:
        return pixels[..., 1], None
    from matplotlib import colormaps
    from scipy.spatial import KDTree

    _, first, places = np.unique(pixels @ np.array([1 << 16, 1 << 8, 1]), return_index=True, return_inverse=True)
    colours = pixels.reshape(-1, 3)[first]
    for map_name in _MAPS:
        table = colormaps[map_name](np.arange(256), bytes=True)[:, :3]
        levels = KDTree(table).query(colours)[1]
        if np.abs(table[levels].astype(int) - colours).max() <= _MAX_ROUNDING:
            return levels[places].astype(np.uint8), map_name
    raise InputError(
        f"{name} is in colour, which hides the values. Export it in shades of grey, with nothing drawn in."
    )
