"""Scenes of coloured shapes, in Visual Genome's layout. Two of their predicates cannot be told from boxes alone."""

import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from unraster.array_types import Floats

SIDE = 128
_OUTLINES = {
    "square": [(-1, -1), (1, -1), (1, 1), (-1, 1)],
    "triangle": [(0, -1), (1, 1), (-1, 1)],
    "diamond": [(0, -1), (1, 0), (0, 1), (-1, 0)],
    "circle": [(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 32, endpoint=False)],
}
_COLOURS = [(225, 60, 50), (60, 180, 80), (60, 110, 235), (240, 205, 50), (175, 80, 205), (60, 205, 215)]
_INLAY = 6  # half the side of a shape that lies inside another
_NEAR = 14  # pixels between two boxes


class Shape(NamedTuple):
    kind: str
    centre: Floats
    half: float
    colour: int


def _gap(one: Shape, other: Shape) -> float:
    return float(np.abs(one.centre - other.centre).max()) - one.half - other.half


def predicate(one: Shape, other: Shape, *, later: bool) -> str | None:
    """What is true of the ordered pair, if anything. `later` says that `one` was painted after `other`."""
    dx, dy = other.centre - one.centre
    if _gap(one, other) < 0:
        return None if not later else "inside" if _gap(one, other) <= -2 * one.half else "in front of"
    if _gap(one, other) > _NEAR:
        return None
    if one.colour == other.colour:
        return "matches"
    return ("left of" if dx > 0 else "right of") if abs(dx) > abs(dy) else "above" if dy > 0 else "below"


def _shapes(random: np.random.Generator) -> list[Shape]:
    """Five to eight. Two that overlap differ in colour, and do so clearly."""
    shapes: list[Shape] = []
    count = random.integers(5, 9)
    for _ in range(200):
        if len(shapes) == count:
            break
        half = int(random.integers(7, 19))
        shape = Shape(
            str(random.choice(list(_OUTLINES))),
            random.integers(half, SIDE - half, 2) + 0.0,
            half,
            int(random.integers(6)),
        )
        hosts = [each for each in shapes if each.half >= 16 and each.kind in ("square", "circle")]
        if hosts and random.random() < 0.25:
            shape = shape._replace(centre=hosts[0].centre + random.choice([-6, 6], 2), half=_INLAY)
        overlapped = [each for each in shapes if _gap(shape, each) < 2]
        if not overlapped or (len(overlapped) == 1 and _plainly_over(shape, overlapped[0], hosts)):
            shapes.append(shape)
    return shapes


def _plainly_over(shape: Shape, under: Shape, hosts: list[Shape]) -> bool:
    if shape.colour == under.colour or shape.half == _INLAY:
        return shape.colour != under.colour and under is hosts[0]
    distance = np.linalg.norm(shape.centre - under.centre)
    partly = _gap(shape, under) > -2 * min(shape.half, under.half)
    return bool(partly and 0.9 * max(shape.half, under.half) < distance < 0.7 * (shape.half + under.half))


def _picture(shapes: list[Shape], random: np.random.Generator) -> Image.Image:
    large = Image.new("RGB", (2 * SIDE, 2 * SIDE), tuple(random.integers(20, 70, 3).tolist()))
    for shape in shapes:
        corners = 2 * (shape.centre + shape.half * np.array(_OUTLINES[shape.kind]))
        ImageDraw.Draw(large).polygon(
            corners.ravel().tolist(), tuple(_COLOURS[shape.colour] + random.integers(-15, 16, 3))
        )
    pixels = np.asarray(large.reduce(2)) + 6 * random.standard_normal((SIDE, SIDE, 3), np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_scenes(folder: Path, count: int, seed: int) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    objects, relationships = [], []
    for number in range(count):
        random = np.random.default_rng([seed, number])
        shapes = _shapes(random)
        _picture(shapes, random).save(folder / "images" / f"{number}.jpg", quality=92)
        things: list[dict[str, Any]] = [
            {"object_id": row, "names": [kind], "x": x - half, "y": y - half, "w": 2 * half, "h": 2 * half}
            for row, (kind, (x, y), half, _) in enumerate(shapes)
        ]
        related = [
            {"subject": things[one], "predicate": name, "object": things[other]}
            for one, other in itertools.permutations(range(len(shapes)), 2)
            if (name := predicate(shapes[one], shapes[other], later=one > other))
        ]
        objects.append({"image_id": number, "objects": things})
        relationships.append({"image_id": number, "relationships": related})
    (folder / "objects.json").write_text(json.dumps(objects))
    (folder / "relationships.json").write_text(json.dumps(relationships))
