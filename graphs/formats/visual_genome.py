"""Visual Genome's objects.json and relationships.json, or its scene_graphs.json, which has both."""

from pathlib import Path
from typing import Any

import numpy as np

from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.formats.common import FormatError
from unraster.graphs.formats.node_link import parse
from unraster.graphs.graph import Graph

_HALVES = {"objects": "relationships", "relationships": "objects"}


def from_records(records: list[Any], path: Path) -> list[Graph]:
    """`records` are the contents of `path`, and the other half is read from beside it. `source` is the image's id."""
    by_image: dict[Any, dict[str, Any]] = {}
    image = None
    try:
        _merge(records, by_image)
        for own, other in _HALVES.items():
            if records and own in records[0] and other not in records[0]:
                partner = path.with_name(path.name.replace(own, other) if own in path.name else f"{other}.json")
                if not partner.is_file():
                    raise FormatError(f"it holds only {own}, and {partner} is missing. Put that beside it")
                try:
                    _merge(parse(partner.read_bytes()), by_image)
                except FormatError as error:
                    raise FormatError(f"in {partner.name}, {error}") from None
        graphs = []
        for image, record in by_image.items():
            graphs.append(_scene(record).described(source=str(image), unit=PIXEL))
    except FormatError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(
            f"{'it' if image is None else f'image {image}'} is not as in Visual Genome "
            f"({type(error).__name__}: {error}). An image has image_id, objects (object_id, names, x, y, w, h) and "
            "relationships (subject, predicate, object)"
        ) from None
    return graphs


def _merge(records: Any, by_image: dict[Any, dict[str, Any]]) -> None:
    for record in records:
        by_image.setdefault(str(record["image_id"] if "image_id" in record else record["id"]), {}).update(record)


def _words(text: str) -> str:
    return " ".join(text.lower().split())


def _scene(record: dict[str, Any]) -> Graph:
    nodes: dict[tuple[Any, ...], int] = {}
    by_id: dict[Any, int] = {}

    def add(thing: dict[str, Any]) -> int:
        name = _words(thing["name"] if "name" in thing else thing["names"][0])
        row = nodes.setdefault((name, *(float(thing[key]) for key in "xywh")), len(nodes))
        by_id[thing.get("object_id")] = row
        for merged in thing.get("merged_object_ids", ()):
            by_id.setdefault(merged, row)
        return row

    def end(relation: dict[str, Any], role: str) -> int:
        """Some ends are missing among the objects, and are described only here."""
        number = relation[role].get("object_id") if role in relation else relation[f"{role}_id"]
        return (
            by_id[number] if role not in relation or (number is not None and number in by_id) else add(relation[role])
        )

    for thing in record.get("objects", ()):
        add(thing)
    triplets = [
        (end(each, "subject"), end(each, "object"), _words(each["predicate"]))
        for each in record.get("relationships", ())
    ]
    triplets = [each for each in dict.fromkeys(triplets) if each[0] != each[1]]
    corner, size = np.split(np.array([key[1:] for key in nodes]).reshape(-1, 4), 2, 1)
    if (size < 0).any():
        raise ValueError("a box has a negative width or height")
    return Graph(
        positions=corner + size / 2 - 0.5,
        labels=np.array([key[0] for key in nodes], np.str_),
        edges=np.array([each[:2] for each in triplets], np.int64).reshape(-1, 2),
        edge_labels=np.array([each[2] for each in triplets], np.str_),
        boxes=np.concatenate([corner, corner + size], 1) - 0.5,  # its pixels are whole at their corners
        directed=True,
    )
