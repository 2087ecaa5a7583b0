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
_INLAY_HALF_SIDE = 6  # of a shape that lies inside another
_INLAY_PROBABILITY = 0.25
_MIN_HOST_HALF_SIDE = 16  # of a shape that another may lie inside
_NEAR = 14  # pixels between two boxes, up to which they are related
_PLACING_ATTEMPTS = 200


class _Shape(NamedTuple):
    kind: str
    centre: Floats
    half_side: float
    colour: int  # index of _COLOURS


def write_scenes(folder: Path, count: int, seed: int) -> None:
    """Write `count` pictures to `folder`/images, with their objects.json and relationships.json."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    all_objects, all_relationships = [], []
    for image_id in range(count):
        random = np.random.default_rng([seed, image_id])
        shapes = _random_shapes(random)
        _paint(shapes, random).save(folder / "images" / f"{image_id}.jpg", quality=92)
        objects: list[dict[str, Any]] = [
            {"object_id": index, "names": [kind], "x": x - half, "y": y - half, "w": 2 * half, "h": 2 * half}
            for index, (kind, (x, y), half, _) in enumerate(shapes)
        ]
        relationships = [
            {"subject": objects[one], "predicate": predicate, "object": objects[other]}
            for one, other in itertools.permutations(range(len(shapes)), 2)
            if (predicate := _find_predicate(shapes[one], shapes[other], painted_later=one > other))
        ]
        all_objects.append({"image_id": image_id, "objects": objects})
        all_relationships.append({"image_id": image_id, "relationships": relationships})
    (folder / "objects.json").write_text(json.dumps(all_objects))
    (folder / "relationships.json").write_text(json.dumps(all_relationships))


def _gap(one: _Shape, other: _Shape) -> float:
    """The distance between the shapes' boxes, which is negative where they overlap."""
    return float(np.abs(one.centre - other.centre).max()) - one.half_side - other.half_side


def _find_predicate(subject: _Shape, other: _Shape, *, painted_later: bool) -> str | None:
    """Return what is true of the ordered pair, if anything. `painted_later` is said of the subject."""
    gap = _gap(subject, other)
    if gap > _NEAR or (gap < 0 and not painted_later):
        return None
    if gap < 0:
        return "inside" if gap <= -2 * subject.half_side else "in front of"
    if subject.colour == other.colour:
        return "matches"
    dx, dy = other.centre - subject.centre
    if abs(dx) > abs(dy):
        return "left of" if dx > 0 else "right of"
    return "above" if dy > 0 else "below"


def _random_shapes(random: np.random.Generator) -> list[_Shape]:
    """Place five to eight shapes. Each overlaps at most one earlier shape, and then does so clearly."""
    shapes: list[_Shape] = []
    count = random.integers(5, 9)
    for _ in range(_PLACING_ATTEMPTS):
        if len(shapes) == count:
            break
        half_side = int(random.integers(7, 19))
        kind = str(random.choice(list(_OUTLINES)))
        centre = random.integers(half_side, SIDE - half_side, 2).astype(float)
        shape = _Shape(kind, centre, half_side, colour=int(random.integers(len(_COLOURS))))
        host = next(filter(_can_hold_inlay, shapes), None)
        if host and random.random() < _INLAY_PROBABILITY:
            shape = shape._replace(centre=host.centre + random.choice([-6, 6], 2), half_side=_INLAY_HALF_SIDE)
        overlapped = [earlier for earlier in shapes if _gap(shape, earlier) < 2]
        if not overlapped or (len(overlapped) == 1 and _overlaps_clearly(shape, overlapped[0], host)):
            shapes.append(shape)
    return shapes


def _can_hold_inlay(shape: _Shape) -> bool:
    return shape.half_side >= _MIN_HOST_HALF_SIDE and shape.kind in ("square", "circle")


def _overlaps_clearly(shape: _Shape, under: _Shape, host: _Shape | None) -> bool:
    """Whether `shape` has another colour than `under`, and is either its inlay or hides a good part but not most."""
    if shape.colour == under.colour:
        return False
    if shape.half_side == _INLAY_HALF_SIDE:
        return under is host
    smaller, larger = sorted((shape.half_side, under.half_side))
    distance = np.linalg.norm(shape.centre - under.centre)
    return bool(_gap(shape, under) > -2 * smaller and 0.9 * larger < distance < 0.7 * (smaller + larger))


def _paint(shapes: list[_Shape], random: np.random.Generator) -> Image.Image:
    """Paint at twice the size, for smooth outlines."""
    background = tuple(random.integers(20, 70, 3).tolist())
    large = Image.new("RGB", (2 * SIDE, 2 * SIDE), background)
    for shape in shapes:
        corners = 2 * (shape.centre + shape.half_side * np.array(_OUTLINES[shape.kind]))
        colour = tuple(_COLOURS[shape.colour] + random.integers(-15, 16, 3))
        ImageDraw.Draw(large).polygon(corners.ravel().tolist(), colour)
    noise = 6 * random.standard_normal((SIDE, SIDE, 3), np.float32)
    return Image.fromarray((np.asarray(large.reduce(2)) + noise).clip(0, 255).astype(np.uint8))
