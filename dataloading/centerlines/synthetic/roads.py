"""Aerial views of winding streets between houses and fields, partly hidden by trees."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from unraster.array_types import Floats
from unraster.dataloading.centerlines.synthetic.drawing import field, tubes
from unraster.graphs.graph import Graph
from unraster.graphs.topology import clipped, components, subdivided

_BLOCK = 75.0  # pixels between streets


def street_map(random: np.random.Generator, side: int) -> Graph:
    """In pixels: a grid with streets missing, which is turned and bent."""
    count = int(1.5 * side / _BLOCK) + 3
    corners = np.arange(count**2).reshape(count, count)
    edges = np.concatenate([np.stack([each[:-1], each[1:]], -1).reshape(-1, 2) for each in (corners, corners.T)])
    edges = edges[random.random(len(edges)) < 0.68]
    part = components(edges, count**2)
    places = (np.indices((count, count)).reshape(2, -1).T - count / 2 + random.normal(0, 0.09, (count**2, 2))) * _BLOCK
    grid = Graph.plain(places, edges, radii=random.uniform(2.5, 4.5, count**2)).subgraph(np.bincount(part)[part] > 4)
    angle, phases = random.uniform(0, np.pi), random.uniform(0, 2 * np.pi, 2)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    bent = subdivided(grid, 8).mapped(
        lambda points: (points + 14 * np.sin(points[:, ::-1] / 55 + phases)) @ turn + side / 2
    )
    return clipped(bent, np.zeros(2), np.full(2, side - 1.0))


def aerial_view(random: np.random.Generator, side: int = 384) -> tuple[Floats, Graph]:
    """An image (y, x, 3) from 0 to 255, and its streets."""
    shape, streets = (side, side), street_map(random, side)
    assert streets.radii is not None
    image = np.zeros((*shape, 3), np.float32)

    def paint(cover: Floats, colour: tuple[int, int, int], grain: float) -> None:
        tone = np.array(colour) * random.uniform(0.85, 1.15) + grain * field(random, shape, 3)[..., None]
        image[:] += cover.clip(0, 1)[..., None] * (tone - image)

    paint(np.ones(shape), (96, 122, 70), 7)
    paint(3 * field(random, shape, 40) - 1, (150, 135, 100), 6)
    verges = tubes(replace(streets, radii=streets.radii + 3), shape)
    for colour in ((135, 135, 138), (150, 85, 70), (205, 205, 200)):  # some roofs look just like tarmac
        centres, spans = (
            random.uniform(0, side, (side**2 // 3500, 1, 2)),
            random.normal(0, 3.5, (side**2 // 3500, 1, 2)),
        )
        ends = (centres + spans * [[-1], [1]]).reshape(-1, 2)
        paint(
            tubes(Graph.plain(ends, np.arange(len(ends)), radii=np.full(len(ends), 4.0)), shape) * (1 - verges),
            colour,
            3,
        )
    paint(tubes(streets, shape), (132, 132, 135), 4)
    paint(4 * (field(random, shape, 7) + 0.7 * field(random, shape, 40) - 1.15), (38, 66, 38), 10)
    return (image + random.normal(0, 4, image.shape)).clip(0, 255), streets


def write_roads(folder: Path, count: int, seed: int, side: int = 384) -> None:
    """images/ holds PNG images, and masks/ their streets."""
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, streets = aerial_view(np.random.default_rng([seed, number]), side)
        Image.fromarray(image.astype(np.uint8)).save(folder / "images" / f"town_{number:02}.png", compress_level=1)
        mask = (tubes(streets, (side, side)) > 0.5).astype(np.uint8) * 255
        Image.fromarray(mask).save(folder / "masks" / f"town_{number:02}.png")
