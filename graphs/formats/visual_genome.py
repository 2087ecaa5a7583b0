"""Visual Genome's objects.json and relationships.json, or its scene_graphs.json, which has both."""

from pathlib import Path
from typing import Any

import numpy as np

from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.formats.json_values import Record, parse_json
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError


def from_records(records: list[Any], path: Path) -> list[Graph]:
    """Build a graph for each image in `records`, the parsed contents of `path`. Its `source` is the image's id.

    If that file has only the objects or only the relationships, the other file is read from beside it.
    """
    by_image: dict[str, Record] = {}
    culprit = "it"
    try:
        _merge_records(records, by_image)
        for present, absent in (("objects", "relationships"), ("relationships", "objects")):
            if records and present in records[0] and absent not in records[0]:
                _merge_records(_read_companion(path, present, absent), by_image)
        graphs = []
        for image_id, record in by_image.items():
            culprit = f"image {image_id}"
            graphs.append(_build_scene_graph(record).with_attributes(source=image_id, unit=PIXEL))
    except FormatError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(
            f"{culprit} is not as in Visual Genome ({type(error).__name__}: {error}). An image has image_id, "
            "objects (object_id, names, x, y, w, h) and relationships (subject, predicate, object)"
        ) from None
    return graphs


def _read_companion(path: Path, present: str, absent: str) -> Any:
    companion = path.with_name(path.name.replace(present, absent) if present in path.name else f"{absent}.json")
    if not companion.is_file():
        raise FormatError(f"it holds only {present}, and {companion} is missing. Put that beside it")
    try:
        return parse_json(companion.read_bytes())
    except FormatError as error:
        raise FormatError(f"in {companion.name}, {error}") from None


def _merge_records(records: Any, by_image: dict[str, Record]) -> None:
    for record in records:
        image_id = record["image_id"] if "image_id" in record else record["id"]
        by_image.setdefault(str(image_id), {}).update(record)


def _clean_label(label: str) -> str:
    return " ".join(label.lower().split())


def _build_scene_graph(record: Record) -> Graph:
    """Objects with the same label and box are one node. Repeated relationships and loops are dropped."""
    nodes: dict[tuple[str, tuple[float, ...]], int] = {}  # by label and (x, y, w, h)
    node_by_id: dict[Any, int] = {}

    def add_object(entry: Record) -> int:
        label = _clean_label(entry["name"] if "name" in entry else entry["names"][0])
        box = tuple(float(entry[key]) for key in "xywh")
        node = nodes.setdefault((label, box), len(nodes))
        node_by_id[entry.get("object_id")] = node
        for merged_id in entry.get("merged_object_ids", ()):
            node_by_id.setdefault(merged_id, node)
        return node

    def find_node(relationship: Record, role: str) -> int:
        if role not in relationship:
            return node_by_id[relationship[f"{role}_id"]]
        object_id = relationship[role].get("object_id")
        if object_id is not None and object_id in node_by_id:
            return node_by_id[object_id]
        return add_object(relationship[role])  # some are missing among the objects, and are described only here

    for entry in record.get("objects", ()):
        add_object(entry)
    all_triplets = dict.fromkeys(
        (find_node(relationship, "subject"), find_node(relationship, "object"), _clean_label(relationship["predicate"]))
        for relationship in record.get("relationships", ())
    )
    triplets = [(source, target, predicate) for source, target, predicate in all_triplets if source != target]
    corners, sizes = np.split(np.array([box for _, box in nodes]).reshape(-1, 4), 2, 1)
    if (sizes < 0).any():
        raise ValueError("a box has a negative width or height")
    # Visual Genome's coordinates are whole at the corners of pixels, and ours at their centres.
    return Graph(
        positions=corners + sizes / 2 - 0.5,
        labels=np.array([label for label, _ in nodes], np.str_),
        edges=np.array([(source, target) for source, target, _ in triplets], np.int64).reshape(-1, 2),
        edge_labels=np.array([predicate for _, _, predicate in triplets], np.str_),
        boxes=np.concatenate([corners, corners + sizes], 1) - 0.5,
        directed=True,
    )
