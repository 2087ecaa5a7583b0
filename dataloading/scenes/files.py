"""Photographs with their scene graphs: in Visual Genome's layout, or as images/ and graphs/."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.dataloading.io.folders import (
    TRAINING_FOLDERS,
    VALIDATION_FOLDERS,
    LabelSearch,
    find_images,
    find_label_folders,
    find_layout,
    find_subfolder,
    pick_chosen_labels,
)
from unraster.dataloading.io.photos import photo_size
from unraster.errors import InputError, format_list, raise_faults
from unraster.graphs.formats import read_graph, read_graphs
from unraster.graphs.graph import Graph

_IMAGE_FOLDERS = ("images", "images2", "VG_100K", "VG_100K_2")
_OVERHANG = 0.1  # of a side, by which boxes drawn by hand do stick out
# Shares of an image's boxes that lie off it, above which it is suspect, and above which it is refused.
_SUSPECT_SHARE = 0.1
_REFUSED_SHARE = 0.5
# A large set drawn by a crowd has a few suspect images; a wrong scale or layout shows in more than this share.
_MAX_SUSPECT_IMAGES = 0.05


class Scene(NamedTuple):
    """A photograph's file, and its scene graph in its pixels."""

    image: Path
    graph: Graph


class _LabelledPhoto(NamedTuple):
    image: Path
    label_path: Path
    graph: Graph
    stated_size: list[int] | None = None  # the width and height in image_data.json


def find_split_folders(path: Path) -> tuple[Path, Path | None]:
    """Return the training part of a folder, and its validation part if it has one."""
    if training := find_subfolder(path, TRAINING_FOLDERS):
        return training, find_subfolder(path, VALIDATION_FOLDERS)
    return path, None


def read_scenes(path: Path, labels_in: Sequence[str], notes: list[str]) -> list[Scene]:
    """Read and check the scenes in a folder. `labels_in` names the labels to use, where it has several kinds."""
    # Either half of Visual Genome's pair of files stands for both.
    halves = [path / name for name in ("objects.json", "relationships.json") if (path / name).is_file()]
    files = [*halves[:1], *filter(Path.is_file, [path / "scene_graphs.json"])]
    label_path = pick_chosen_labels(path, [*find_label_folders(path, labels_in), *files], labels_in)
    if label_path and label_path.is_file():
        photos = _read_visual_genome(label_path, notes)
    else:
        layout = find_layout(path, LabelSearch(chosen=labels_in))
        if layout.validation:
            raise InputError(f"{path} is split inside images/. For scenes, lay it out as train/images and val/images.")
        photos = [
            _LabelledPhoto(sample.images[0], sample.labels, read_graph(sample.labels)) for sample in layout.samples
        ]
    _require_boxes_fit(photos)
    return [Scene(photo.image, photo.graph) for photo in photos]


def _require_boxes_fit(photos: list[_LabelledPhoto]) -> None:
    faults, suspects = [], []
    for image, label_path, graph, stated_size in photos:
        try:
            size = np.array(photo_size(image))
        except InputError as error:
            faults.append(str(error))
            continue
        if graph.boxes is None and len(graph.positions):
            faults.append(f"{label_path}: its nodes have no box. Give each one as [x0, y0, x1, y1].")
        elif stated_size and stated_size != size.tolist():
            faults.append(
                f"{image} is {size[0]} x {size[1]}, but image_data.json says {stated_size[0]} x {stated_size[1]}. "
                "Use the picture that was labelled."
            )
        elif graph.boxes is not None and (share := _share_outside(graph.boxes, size)) > _SUSPECT_SHARE:
            problem = f"{label_path}: {share:.0%} of the boxes of {image} lie off it."
            if _share_outside(graph.boxes, size[::-1]) == 0:
                faults.append(f"{problem} Its axes look swapped: x is the column.")
            elif share > _REFUSED_SHARE:
                faults.append(f"{problem} Check their scale.")
            else:
                suspects.append(f"{problem} Check their scale.")
    if len(suspects) > _MAX_SUSPECT_IMAGES * len(photos):
        faults += suspects
    raise_faults(faults)


def _share_outside(boxes: Floats, size: Ints) -> float:
    outside = (boxes[:, :2] < -_OVERHANG * size) | (boxes[:, 2:] > (1 + _OVERHANG) * size)
    return float(outside.any(1).mean()) if len(boxes) else 0.0


def _read_visual_genome(label_path: Path, notes: list[str]) -> list[_LabelledPhoto]:
    """image_data.json, if it is there, says which images belong to the set."""
    folder = label_path.parent
    image_list = folder / "image_data.json"
    sizes = _read_stated_sizes(image_list) if image_list.is_file() else {}
    image_folders = [folder / name for name in _IMAGE_FOLDERS if (folder / name).is_dir()] or [folder]
    images = {name: files[0] for image_folder in image_folders for name, files in find_images(image_folder).items()}
    graphs = {graph.attributes["source"]: graph for graph in read_graphs(label_path)}
    names = [name for name in graphs if not sizes or name in sizes]
    if missing := [name for name in names if name not in images]:
        raise InputError(
            f"{image_folders[0]} has no picture for image {format_list(missing)} of {label_path}. Name each "
            f"<image_id>.jpg; or to use only some, list just those in {image_list}."
        )
    if not names:
        raise InputError(
            f"{label_path} describes no image that {image_list.name} lists. Check that they belong together."
        )
    if unlisted := len(graphs) - len(names):
        notes.append(f"{unlisted} images of {label_path.name} are not in {image_list.name}, and are left out.")
    return [_LabelledPhoto(images[name], label_path, graphs[name], sizes.get(images[name].stem)) for name in names]


def _read_stated_sizes(path: Path) -> dict[str, list[int]]:
    try:
        entries = json.loads(path.read_bytes())
        return {str(entry.get("image_id", entry.get("id"))): [entry["width"], entry["height"]] for entry in entries}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a list of image_id, width and height ({error}). Mend or remove it.") from None
