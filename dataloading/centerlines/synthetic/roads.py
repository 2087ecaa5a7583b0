"""Aerial views of winding streets between houses and fields, partly hidden by trees."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from unraster.array_types import Floats
from unraster.dataloading.centerlines.synthetic.drawing import draw_tubes, smooth_noise
from unraster.graphs.graph import Graph
from unraster.graphs.topology import clip_to_box, label_components, subdivide_edges

_BLOCK_SIDE = 75.0  # pixels between streets
_STREET_PROBABILITY = 0.68  # that a side of a block is a street
_MIN_JUNCTIONS = 5  # smaller groups of streets are dropped
_BEND_AMPLITUDE, _BEND_SCALE = 14, 55  # pixels
_PIXELS_PER_HOUSE = 3500  # for each colour of roof
_GRASS, _SOIL, _TARMAC, _TREES = (96, 122, 70), (150, 135, 100), (132, 132, 135), (38, 66, 38)
_ROOFS = ((135, 135, 138), (150, 85, 70), (205, 205, 200))  # the first looks just like tarmac


def random_street_map(random: np.random.Generator, side: int) -> Graph:
    """Draw a rotated and bent grid with some streets missing, in the pixels of a square image."""
    count = int(1.5 * side / _BLOCK_SIDE) + 3
    nodes = np.arange(count**2).reshape(count, count)
    edges = np.concatenate([np.stack([rows[:-1], rows[1:]], -1).reshape(-1, 2) for rows in (nodes, nodes.T)])
    edges = edges[random.random(len(edges)) < _STREET_PROBABILITY]
    jitter = random.normal(0, 0.09, (count**2, 2))
    positions = (np.indices((count, count)).reshape(2, -1).T - count / 2 + jitter) * _BLOCK_SIDE
    grid = Graph.from_edges(positions, edges, radii=random.uniform(2.5, 4.5, count**2))
    component = label_components(edges, count**2)
    grid = grid.subgraph(np.bincount(component)[component] >= _MIN_JUNCTIONS)

    angle = random.uniform(0, np.pi)
    phases = random.uniform(0, 2 * np.pi, 2)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def bend_and_rotate(points: Floats) -> Floats:
        return (points + _BEND_AMPLITUDE * np.sin(points[:, ::-1] / _BEND_SCALE + phases)) @ rotation + side / 2

    return clip_to_box(subdivide_edges(grid, 8).map_points(bend_and_rotate), np.zeros(2), np.full(2, side - 1.0))


def random_aerial_view(random: np.random.Generator, side: int = 384) -> tuple[Floats, Graph]:
    """Draw an image (y, x, 3) with values from 0 to 255, and its streets in pixels."""
    shape = (side, side)
    streets = random_street_map(random, side)
    assert streets.radii is not None
    image = np.zeros((*shape, 3), np.float32)

    def noise(scale: float) -> Floats:
        return smooth_noise(random, shape, scale)

    def paint(opacity: Floats, colour: tuple[int, int, int], texture: float) -> None:
        tone = np.array(colour) * random.uniform(0.85, 1.15) + texture * noise(3)[..., None]
        image[:] += opacity.clip(0, 1)[..., None] * (tone - image)

    paint(np.ones(shape), _GRASS, texture=7)
    paint(3 * noise(40) - 1, _SOIL, texture=6)
    verges = draw_tubes(replace(streets, radii=streets.radii + 3), shape)
    house_count = side**2 // _PIXELS_PER_HOUSE
    for colour in _ROOFS:  # a house is a short, thick tube
        centres = random.uniform(0, side, (house_count, 1, 2))
        half_spans = random.normal(0, 3.5, (house_count, 1, 2))
        ends = (centres + half_spans * [[-1], [1]]).reshape(-1, 2)
        houses = Graph.from_edges(ends, np.arange(len(ends)), radii=np.full(len(ends), 4.0))
        paint(draw_tubes(houses, shape) * (1 - verges), colour, texture=3)
    paint(draw_tubes(streets, shape), _TARMAC, texture=4)
    paint(4 * (noise(7) + 0.7 * noise(40) - 1.15), _TREES, texture=10)
    return (image + random.normal(0, 4, image.shape)).clip(0, 255), streets


def write_roads(folder: Path, count: int, seed: int, side: int = 384) -> None:
    """Write `count` aerial views as PNG to `folder`/images, and masks of their streets to `folder`/masks."""
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, streets = random_aerial_view(np.random.default_rng([seed, number]), side)
        Image.fromarray(image.astype(np.uint8)).save(folder / "images" / f"town_{number:02}.png", compress_level=1)
        mask = (draw_tubes(streets, (side, side)) > 0.5).astype(np.uint8) * 255
        Image.fromarray(mask).save(folder / "masks" / f"town_{number:02}.png")
