"""Generated rooms with balls and figures on a floor, labelled for all six maps."""

from pathlib import Path

import numpy as np
from PIL import Image

from unraster.array_types import Floats
from unraster.dataloading.multitask.labels import DenseMaps, encode_label, label_path
from unraster.runtime.files import atomic_write, write_bytes

SIDE = 96  # pixels
_WALL, _FLOOR, _BALL, _FIGURE = range(4)
_COLOURS = np.array([[0.75, 0.75, 0.7], [0.5, 0.4, 0.3], [0.85, 0.3, 0.25], [0.25, 0.45, 0.85]])  # by class
_NO_PART, _HEAD, _TORSO = range(3)  # as PASCAL numbers them
# The spheres that make up an object: their human part, and their centre's height and their radius in object sizes.
_SPHERES = {_BALL: [(_NO_PART, 1.0, 1.0)], _FIGURE: [(_TORSO, 1.0, 1.0), (_HEAD, 2.4, 0.65)]}
_WALL_DISPARITY = 0.25  # 1 / metres; on the floor it grows with the distance below the horizon
_LIGHT_DIRECTION = np.array([0, 0.6, 0.8])


def write_rooms(folder: Path, count: int, seed: int, side: int = SIDE) -> None:
    """Write `count` square photographs into images/, and their labels beside it. Edges follow from the classes."""
    random = np.random.default_rng(seed)
    for number in range(count):
        image, labels = _render_room(random, side)
        with atomic_write(folder / "images" / f"{number}.png") as partial:
            Image.fromarray((255 * image).astype(np.uint8)).save(partial, "PNG")
        for name, values in labels.items():
            write_bytes(label_path(folder, str(number), name), encode_label(name, values))


def _render_room(random: np.random.Generator, side: int) -> tuple[Floats, DenseMaps]:
    """Return (side, side, 3) colours from 0 to 1, and the labels as `encode_label` takes them."""
    down, right = np.indices((side, side)) / side
    horizon = random.uniform(0.3, 0.45)
    is_floor = down > horizon
    classes = np.where(is_floor, _FLOOR, _WALL).astype(np.uint8)
    parts = np.zeros_like(classes)
    depth = 1 / (_WALL_DISPARITY + np.maximum(down - horizon, 0))
    normals = np.stack([np.zeros_like(depth), is_floor, ~is_floor])
    colours = (_COLOURS + random.normal(0, 0.05, _COLOURS.shape))[classes]

    for foot in np.sort(random.uniform(horizon + 0.2, 1, size=random.integers(2, 4))):  # from far to near
        kind = int(random.choice([_BALL, _FIGURE]))
        middle = random.uniform(0.1, 0.9)
        colour = _COLOURS[kind] + random.normal(0, 0.06, 3)
        disparity = _WALL_DISPARITY + foot - horizon
        size = 0.22 * disparity
        for part, height, radius in _SPHERES[kind]:
            x = (right - middle) / (radius * size)
            y = (foot - height * size - down) / (radius * size)
            z = np.sqrt(np.maximum(1 - x**2 - y**2, 0))
            inside = x**2 + y**2 < 1
            classes[inside], parts[inside], colours[inside] = kind, part, colour
            depth[inside] = (1 / disparity - 0.2 * z)[inside]
            normals[:, inside] = np.stack([x, y, z])[:, inside]

    shade = 0.45 + 0.55 * np.tensordot(_LIGHT_DIRECTION, normals, 1).clip(0)
    image = (colours * shade[..., None] + random.normal(0, 0.02, colours.shape)).clip(0, 1)
    salient = (classes >= _BALL).astype(float)
    return image, {"semseg": classes, "human_parts": parts, "sal": salient, "normals": normals, "depth": depth}
