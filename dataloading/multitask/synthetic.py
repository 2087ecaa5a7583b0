"""Balls and figures on a floor, with all six maps."""

from pathlib import Path

import numpy as np
from PIL import Image

from unraster.dataloading.multitask.files import encoded_map, map_file
from unraster.runtime.files import atomic_write, write_bytes

SIDE = 96
_WALL, _FLOOR, _BALL, _FIGURE = range(4)
_LIGHT = np.array([0, 0.6, 0.8])
_COLOURS = np.array([[0.75, 0.75, 0.7], [0.5, 0.4, 0.3], [0.85, 0.3, 0.25], [0.25, 0.45, 0.85]])


def write_rooms(folder: Path, count: int, seed: int, side: int = SIDE) -> None:
    random = np.random.default_rng(seed)
    down, right = np.indices((side, side)) / side
    for number in range(count):
        horizon = random.uniform(0.3, 0.45)
        classes = np.where(down > horizon, _FLOOR, _WALL).astype(np.uint8)
        depth, parts = 1 / (0.25 + np.maximum(down - horizon, 0)), np.zeros_like(classes)
        normals = np.where(classes == _FLOOR, *np.array([[0.0, 1, 0], [0, 0, 1]])[..., None, None])
        colours = (_COLOURS + random.normal(0, 0.05, (4, 3)))[classes]
        for foot in np.sort(random.uniform(horizon + 0.2, 1, random.integers(2, 4))):
            kind, middle, size = (
                random.choice([_BALL, _FIGURE]),
                random.uniform(0.1, 0.9),
                0.22 * (foot - horizon + 0.25),
            )
            colour = _COLOURS[kind] + random.normal(0, 0.06, 3)
            # A figure is a body and a head: PASCAL's parts 2 and 1.
            for part, height, radius in (
                [(2, size, size), (1, 2.4 * size, 0.65 * size)] if kind == _FIGURE else [(0, size, size)]
            ):
                x, y = (right - middle) / radius, (foot - height - down) / radius
                inside, z = x**2 + y**2 < 1, np.sqrt(np.maximum(1 - x**2 - y**2, 0))
                classes[inside], parts[inside], colours[inside] = kind, part, colour
                depth[inside] = (1 / (0.25 + foot - horizon) - 0.2 * z)[inside]
                normals[:, inside] = np.stack([x, y, z])[:, inside]
        shade = 0.45 + 0.55 * np.tensordot(_LIGHT, normals, 1).clip(0)
        image = (colours * shade[..., None] + random.normal(0, 0.02, colours.shape)).clip(0, 1)
        with atomic_write(folder / "images" / f"{number}.png") as partial:
            Image.fromarray((255 * image).astype(np.uint8)).save(partial, "PNG")
        maps = {
            "semseg": classes,
            "human_parts": parts,
            "sal": (classes >= _BALL) * 1.0,
            "normals": normals,
            "depth": depth,
        }
        for name, values in maps.items():
            write_bytes(map_file(folder, str(number), name), encoded_map(name, values))
