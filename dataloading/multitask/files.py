"""Photographs with a label for every pixel: the folders of NYUD and PASCAL-Context, and plain ones."""

import functools
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unraster.configs.multitask import IGNORE, WEIGHTS, MapData
from unraster.dataloading.io.array_files import require_loadable
from unraster.dataloading.io.folders import (
    TRAINING,
    VALIDATION,
    find_images,
    one_kind,
    require_chosen,
    subfolder,
    subfolders,
)
from unraster.dataloading.io.pairing import partners_by_name
from unraster.dataloading.io.rasters import files_in
from unraster.errors import InputError, format_list
from unraster.graphs.vectorize.thinning import thin_image

CLASSES = {"nyud": 40, "pascal": 21}
_FOLDERS = {
    "semseg": ("segmentation", "semseg", "labels", "masks"),
    "human_parts": ("human_parts",),
    "sal": ("sal", "saliency"),
    "normals": ("normals",),
    "edge": ("edge", "edges"),
    "depth": ("depth",),
}
# PASCAL-Part's names, by the class that they are merged into.
_PARTS = (
    "hair head lear rear leye reye lebrow rebrow mouth nose",
    "torso neck",
    "luarm ruarm",
    "llarm rlarm lhand rhand",
    "luleg ruleg",
    "llleg rlleg lfoot rfoot",
)


class Labelled(NamedTuple):
    image: Path
    files: dict[str, Path]  # by map. Edges may be derived from the file of the classes
    layout: str = "plain"


def find_labelled(path: Path, chosen: Sequence[str] = ()) -> tuple[list[Labelled], list[Labelled] | None]:
    """The training images, and the validation images if the data has its own. `chosen` is `data.labels_in`."""
    if not path.is_dir():
        raise InputError(f"{path} is not a folder. Give one that holds images/ and a folder for each kind of label.")
    for lists, of_name in ((path / "gt_sets", _nyud), (path / "ImageSets" / "Context", _pascal)):
        if lists.is_dir():
            train, val = ([of_name(path, name) for name in _names(lists / part)] for part in ("train.txt", "val.txt"))
            return train or val, val if train else None
    if training := subfolder(path, TRAINING):
        held_out = subfolder(path, VALIDATION)
        return _plain(training, chosen), _plain(held_out, chosen) if held_out else None
    return _plain(path, chosen), None


def _names(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").split() if path.is_file() else []


def _nyud(root: Path, name: str) -> Labelled:
    folders = {"semseg": "segmentation", "normals": "normals", "edge": "edge", "depth": "depth"}
    files = {
        key: _only(root / folder / f"{name}.png", root / folder / f"{name}.npy")
        for key, folder in folders.items()
        if (root / folder).is_dir()
    }
    return Labelled(_first(root / "images" / f"{name}.png", root / "images" / f"{name}.jpg"), files, "nyud")


def _pascal(root: Path, name: str) -> Labelled:
    files = {
        "semseg": _first(*(root / "semseg" / source / f"{name}.png" for source in ("VOC12", "pascal-context"))),
        "human_parts": root / "human_parts" / f"{name}.mat",
        "sal": root / "sal_distill" / f"{name}.png",
        "normals": root / "normals_distill" / f"{name}.png",
        "edge": root / "pascal-context" / "trainval" / f"{name}.mat",
    }
    present = {key: file for key, file in files.items() if (root / file.relative_to(root).parts[0]).is_dir()}
    return Labelled(root / "JPEGImages" / f"{name}.jpg", present, "pascal")


def _first(*paths: Path) -> Path:
    return next((path for path in paths if path.is_file()), paths[0])


def _only(*paths: Path) -> Path:
    """The one of these label files that exists."""
    if len(found := sorted({path for path in paths if path.is_file()})) > 1:
        raise InputError(f"{format_list(found)} both label one image. Keep one of them.")
    return _first(*paths)


def _plain(root: Path, chosen: Sequence[str]) -> list[Labelled]:
    if not (folder := subfolder(root, ("images", "image", "rgb"))):
        raise InputError(f"{root} has no folder images/. Put the photographs there, and each kind of label beside it.")
    found = {name: Labelled(files[0], {}) for name, files in find_images(folder).items()}
    require_chosen(root, [each.name for names in _FOLDERS.values() for each in subfolders(root, names)], chosen)
    for key, names in _FOLDERS.items():
        if labels := one_kind(subfolders(root, names), chosen):
            files: dict[str, Path] = {}
            for file in files_in(labels, (".png", ".tif", ".tiff", ".bmp", ".npy")):
                _only(files.setdefault(file.stem, file), file)
            # Where only some images have labels, a number says too little unless it is all that tells them apart.
            by_number = len(files) == len(found) or len({re.sub(r"\d+", "", name) for name in found}) == 1
            paired = partners_by_name(list(found), list(files), by_number=by_number)
            if not files:
                raise InputError(f"{labels} holds no label that can be read. Save them as PNG, TIFF, BMP or .npy.")
            if unused := sorted(files.keys() - {name for partners in paired.values() for name in partners}):
                raise InputError(
                    f"{folder} has no image for {format_list(unused)} in {labels}. Name each as its image."
                )
            for name, partners in paired.items():
                if len(partners) > 1:
                    raise InputError(f"{labels} has {format_list(partners)} for {name}. Keep one of them.")
                found[name].files.update({key: files[partners[0]]} if partners else {})
    if not subfolder(root, _FOLDERS["edge"]):
        for each in found.values():
            each.files.update({"edge": each.files["semseg"]} if "semseg" in each.files else {})
    return list(found.values())


def maps_of(found: Sequence[Labelled]) -> list[str]:
    return [name for name in WEIGHTS if any(name in each.files for each in found)]


def read_map(labelled: Labelled, name: str, data: MapData) -> NDArray[Any]:
    """(H, W) uint8 with IGNORE; or with 0 for unknown, depth as float32 metres and normals as (H, W, 3) float16."""
    path = labelled.files[name]
    try:
        return _read_map(path, labelled, name, data)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path}: no such file.") from None
    except Exception as error:  # Pillow, NumPy and SciPy's MATLAB reader each have errors of their own
        raise InputError(f"{path} cannot be read ({error!r}). Check that it is whole.") from None


def _read_map(path: Path, labelled: Labelled, name: str, data: MapData) -> NDArray[Any]:
    if name == "edge" and path.suffix == ".mat":
        from scipy.ndimage import laplace

        return thin_image(laplace(_matlab(path)["LabelMap"].astype(np.int32)) != 0).astype(np.uint8)
    if name == "edge" and path == labelled.files.get("semseg"):
        return class_borders(_read_map(path, labelled, "semseg", data))
    if path.suffix == ".mat":
        return _human_parts(path)
    if path.suffix.lower() == ".npy":
        require_loadable(path)
        values = np.load(path)
    else:
        values = np.asarray(Image.open(path, formats=("PNG", "TIFF", "BMP")))
    if name == "normals":
        return _normals(values, path, labelled)
    if values.ndim == 3:
        if (values[..., :3] != values[..., :1]).any() and values.shape[2] > 2:
            raise InputError(f"{path} is in colour, but a label of {name} is one number a pixel. Save it as that.")
        values = values[..., 0]
    if name == "depth":
        if values.dtype.kind != "f" and data.depth_scale is None:
            raise InputError(
                f"{path} holds whole numbers. Say how many make a metre, as in: --override data.depth_scale 1000"
            )
        metres = values.astype(np.float32) / (1 if values.dtype.kind == "f" else data.depth_scale or 1)
        return np.where(np.isfinite(metres) & (metres > 0), metres, 0)
    if name in ("sal", "edge"):
        return (values > (127 if values.max() > 1 else 0.5)).astype(np.uint8)
    classes = values.astype(np.int64) - (labelled.layout == "nyud")
    classes[(classes < 0) | (values == IGNORE) | np.isin(values, data.ignore_values if name == "semseg" else ())] = (
        IGNORE
    )
    if classes.max() > IGNORE or (values % 1).any():
        raise InputError(
            f"{path} has the value {values.max()}, and classes are whole numbers below 255. Renumber them."
        )
    return classes.astype(np.uint8)


def class_borders(classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """1 where the next pixel to the right or below has another class. Beside an ignored pixel nothing is known."""
    padded = np.pad(classes, ((0, 1), (0, 1)), "edge")
    right, below = padded[:-1, 1:], padded[1:, :-1]
    unknown = (classes == IGNORE) | (right == IGNORE) | (below == IGNORE)
    return np.where(unknown, np.uint8(IGNORE), (classes != right) | (classes != below))


def _normals(values: NDArray[Any], path: Path, labelled: Labelled) -> NDArray[np.float16]:
    if values.ndim != 3 or values.shape[2] < 3:
        raise InputError(f"{path} has no three channels for a normal's x, y and z. Save it as RGB.")
    vectors = (
        values[..., :3].astype(np.float32) / 127.5 - 1 if values.dtype.kind != "f" else np.nan_to_num(values[..., :3])
    )
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    known = (lengths > 0.5) & (lengths < 1.5)  # grey and black mean none
    if labelled.layout == "pascal":  # these come from a model of NYUD, and are trusted on the classes that it has seen
        root = path.parents[1]
        context = _matlab(root / "pascal-context" / "trainval" / f"{path.stem}.mat")["LabelMap"]
        known &= np.isin(context, _indoor_classes(root / "json"))[..., None]
    return np.where(known, vectors / lengths.clip(0.5), 0).astype(np.float16)


@functools.cache
def _indoor_classes(folder: Path) -> list[int]:
    nyu, context = (json.loads((folder / f"{name}_classes.json").read_bytes()) for name in ("nyu", "context"))
    return [context[name] for name in {*nyu, "tvmonitor"} - {"unknown"} if name in context]


def _matlab(path: Path) -> Any:
    from scipy.io import loadmat

    with path.open("rb") as file:
        return loadmat(file, simplify_cells=True)


def _human_parts(path: Path) -> NDArray[np.uint8]:
    """All ignored where no person has parts."""

    def several(value: Any) -> list[Any]:
        return [value] if isinstance(value, dict) else list(value)

    objects = several(_matlab(path)["anno"]["objects"])
    parts = [part for each in objects if each["class"] == "person" for part in several(each["parts"])]
    found = np.full(objects[0]["mask"].shape, 0 if parts else IGNORE, np.uint8)
    for part in parts:
        found[part["mask"] > 0] = next(
            number for number, names in enumerate(_PARTS, 1) if part["part_name"] in names.split()
        )
    return found


def encoded_map(name: str, values: NDArray[Any]) -> bytes:
    """As `read_map` reads it. Normals come as (3, H, W), and edges and saliency as chances."""
    file = io.BytesIO()
    if name == "depth":
        np.save(file, values.astype(np.float32))
    else:
        shares = (values.transpose(1, 2, 0) + 1) / 2 if name == "normals" else values
        pixels = values if values.dtype == np.uint8 else (255 * shares).round().astype(np.uint8)
        Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def map_file(folder: Path, stem: str, name: str) -> Path:
    """Where the map `name` of the image `stem` goes, in a folder that is laid out as labels are."""
    return folder / name / f"{stem}.{'npy' if name == 'depth' else 'png'}"
