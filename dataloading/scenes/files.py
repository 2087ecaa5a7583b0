"""Photographs with their scene graphs: in Visual Genome's layout, or as images/ and graphs/."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unraster.dataloading.io.folders import (
    TRAINING,
    VALIDATION,
    LabelSearch,
    chosen_kind,
    find_images,
    find_layout,
    label_folders,
    subfolder,
)
from unraster.dataloading.io.photos import photo_size
from unraster.errors import InputError, format_list, raise_faults
from unraster.graphs.formats import read_graph, read_graphs
from unraster.graphs.graph import Graph

_IMAGE_FOLDERS = ("images", "images2", "VG_100K", "VG_100K_2")
_OVERHANG = 0.1  # of a side, by which boxes drawn by hand do stick out


class Scene(NamedTuple):
    image: Path
    graph: Graph  # in the image's pixels


def own_split(path: Path) -> tuple[Path, Path | None]:
    """The training part of a folder, and its validation part if it has one."""
    training = subfolder(path, TRAINING)
    return training or path, training and subfolder(path, VALIDATION)


def read_scenes(path: Path, chosen: Sequence[str], notes: list[str]) -> list[Scene]:
    """`chosen` names the labels to use, where `path` has several kinds."""
    # Either half of Visual Genome's pair of files stands for both.
    halves = [path / name for name in ("objects.json", "relationships.json") if (path / name).is_file()]
    files = [*halves[:1], *filter(Path.is_file, [path / "scene_graphs.json"])]
    labels = chosen_kind(path, [*label_folders(path, chosen), *files], chosen)
    if labels and labels.is_file():
        pairs, sizes = _visual_genome(labels, notes)
    elif (layout := find_layout(path, LabelSearch(chosen=chosen))).validation:
        raise InputError(f"{path} is split inside images/. For scenes, lay it out as train/images and val/images.")
    else:
        pairs, sizes = [(each.images[0], each.labels, read_graph(each.labels)) for each in layout.samples], {}
    faults, odd = list[str](), list[str]()
    for image, labels, graph in pairs:
        try:
            size = np.array(photo_size(image))
        except InputError as error:
            faults.append(str(error))
            continue
        if graph.boxes is None and len(graph.positions):
            faults.append(f"{labels}: its nodes have no box. Give each one as [x0, y0, x1, y1].")
        elif (stated := sizes.get(image.stem, size.tolist())) != size.tolist():
            faults.append(
                f"{image} is {size[0]} x {size[1]}, but image_data.json says {stated[0]} x {stated[1]}. "
                "Use the picture that was labelled."
            )
        elif graph.boxes is not None and (off := _off(graph.boxes, size)) > 0.1:
            cure = (
                "Its axes look swapped: x is the column."
                if _off(graph.boxes, size[::-1]) == 0
                else "Check their scale."
            )
            (faults if off > 0.5 or "swapped" in cure else odd).append(
                f"{labels}: {off:.0%} of the boxes of {image} lie off it. {cure}"
            )
    # A large set drawn by a crowd has a few such images; a wrong scale or layout shows in many.
    raise_faults(faults + odd * (len(odd) > 0.05 * len(pairs)))
    return [Scene(image, graph) for image, _, graph in pairs]


def _off(boxes: np.ndarray, size: np.ndarray) -> float:
    outside = (boxes[:, :2] < -_OVERHANG * size) | (boxes[:, 2:] > (1 + _OVERHANG) * size)
    return float(outside.any(1).mean()) if len(boxes) else 0.0


def _visual_genome(labels: Path, notes: list[str]) -> tuple[list[tuple[Path, Path, Graph]], dict[str, list[int]]]:
    """image_data.json, if it is there, says which images belong to the set."""
    folder, sizes = labels.parent, {}
    if (listed := folder / "image_data.json").is_file():
        try:
            sizes = {
                str(each.get("image_id", each.get("id"))): [each["width"], each["height"]]
                for each in json.loads(listed.read_bytes())
            }
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{listed} is not a list of image_id, width and height ({error}). Mend or remove it."
            ) from None
    places = [folder / name for name in _IMAGE_FOLDERS if (folder / name).is_dir()] or [folder]
    images = {name: files[0] for place in places for name, files in find_images(place).items()}
    graphs = {graph.attributes["source"]: graph for graph in read_graphs(labels)}
    wanted = [name for name in graphs if name in (sizes or graphs)]
    if missing := [name for name in wanted if name not in images]:
        raise InputError(
            f"{places[0]} has no picture for image {format_list(missing)} of {labels}. Name each <image_id>.jpg; or to use "
            f"only some, list just those in {listed}."
        )
    if not wanted:
        raise InputError(f"{labels} describes no image that {listed.name} lists. Check that they belong together.")
    if len(wanted) < len(graphs):
        notes.append(f"{len(graphs) - len(wanted)} images of {labels.name} are not in {listed.name}, and are left out.")
    return [(images[name], labels, graphs[name]) for name in wanted], sizes
