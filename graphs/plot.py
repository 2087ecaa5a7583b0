"""Figures that show an image for a graph to be drawn over."""

from typing import IO, TYPE_CHECKING

import numpy as np

from unraster.array_types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def show_image(image: Floats, axes: Axes) -> None:
    """x runs right and y down."""
    flat = image.max(1) if image.ndim == 4 else image
    shown = np.moveaxis(flat[:3], 0, -1) if len(flat) >= 3 else flat[0]
    low, high = np.quantile(shown, [0.002, 0.998])
    axes.imshow(((shown - low) / max(high - low, 1e-6)).clip(0, 1), cmap="gray")
    axes.set(xticks=[], yticks=[], autoscale_on=False)


def canvas_for(image: Floats) -> Axes:
    """Axes that fill a figure of the image's shape, about two dots to a pixel."""
    from matplotlib.figure import Figure

    size = np.array(image.shape[:-3:-1])
    width, height = size * np.clip(2 * size.max(), 640, 4096) / size.max() / 100
    return Figure(figsize=(width, max(height, 0.1)), dpi=100).add_axes((0, 0, 1, 1))


def save(axes: Axes, stream: IO[bytes]) -> None:
    axes.get_figure(root=True).savefig(stream, format="png")  # type: ignore[union-attr]
