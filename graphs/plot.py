"""Matplotlib figures that show an image, for a graph to be drawn over."""

from typing import IO, TYPE_CHECKING

import numpy as np

from unraster.array_types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTRAST_QUANTILES = (0.002, 0.998)  # shown as black and as white
_MIN_SIDE, _MAX_SIDE = 640, 4096  # dots along a figure's longer side
_DPI = 100


def show_image(image: Floats, axes: Axes) -> None:
    """Show an image (channels, [z,] y, x) with x to the right and y down; a volume as its maximum along z."""
    if image.ndim == 4:
        image = image.max(1)
    pixels = np.moveaxis(image[:3], 0, -1) if len(image) >= 3 else image[0]
    low, high = np.quantile(pixels, _CONTRAST_QUANTILES)
    axes.imshow(((pixels - low) / max(high - low, 1e-6)).clip(0, 1), cmap="gray")
    axes.set(xticks=[], yticks=[], autoscale_on=False)


def axes_for_image(image: Floats) -> Axes:
    """Return axes that fill a new figure of the shape of `image` (..., y, x), at about two dots to a pixel."""
    from matplotlib.figure import Figure

    size_xy = np.array([image.shape[-1], image.shape[-2]])
    width, height = size_xy * np.clip(2 * size_xy.max(), _MIN_SIDE, _MAX_SIDE) / size_xy.max() / _DPI
    return Figure(figsize=(width, max(height, 0.1)), dpi=_DPI).add_axes((0, 0, 1, 1))


def save_png(axes: Axes, stream: IO[bytes]) -> None:
    """Write the whole figure that `axes` belong to as a PNG."""
    axes.get_figure(root=True).savefig(stream, format="png")  # type: ignore[union-attr]
