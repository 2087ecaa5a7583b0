"""Reading the label file of each kind of map, and writing predictions in the same formats."""

import functools
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unraster.configs.multitask import IGNORE_LABEL, MultitaskData
from unraster.dataloading.io.array_files import require_loadable
from unraster.dataloading.io.pillow import open_pillow_image
from unraster.dataloading.multitask.layouts import LabelledPhoto
from unraster.errors import InputError
from unraster.graphs.vectorize.thinning import thin_image

type DenseMaps = dict[str, NDArray[Any]]  # one photograph's labels or predictions, by the map's name

# PASCAL-Part's names, by the class that they are merged into.
_PARTS_OF_CLASS = {
    1: "hair head lear rear leye reye lebrow rebrow mouth nose",
    2: "torso neck",
    3: "luarm ruarm",
    4: "llarm rlarm lhand rhand",
    5: "luleg ruleg",
    6: "llleg rlleg lfoot rfoot",
}
_CLASS_OF_PART = {part: number for number, parts in _PARTS_OF_CLASS.items() for part in parts.split()}


def ignore_value(name: str) -> int:
    """Return the value that marks a pixel without a label in the map `name`."""
    return 0 if name in ("normals", "depth") else IGNORE_LABEL


def read_label(photo: LabelledPhoto, name: str, data: MultitaskData) -> NDArray[Any]:
    """Read the map `name` of a photograph, with `ignore_value` where a pixel has no label.

    Normals are (H, W, 3) float16 unit vectors, depth is (H, W) float32 metres, and the other maps are (H, W) uint8.
    """
    path = photo.label_files[name]
    try:
        return _decode_label(path, photo, name, data)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path}: no such file.") from None
    except Exception as error:  # NumPy and SciPy's MATLAB reader each have errors of their own
        raise InputError(f"{path} cannot be read ({error!r}). Check that it is whole.") from None


def encode_label(name: str, values: NDArray[Any]) -> bytes:
    """Return the file from which `read_label` reads these values: .npy for depth, and else a PNG.

    Classes are (H, W) uint8, edges and saliency (H, W) probabilities, depth (H, W) metres, and normals (3, H, W).
    """
    file = io.BytesIO()
    if name == "depth":
        np.save(file, values.astype(np.float32))
    else:
        if name == "normals":
            values = normals_to_rgb(values)
        pixels = values if values.dtype == np.uint8 else (255 * values).round().astype(np.uint8)
        Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def label_path(folder: Path, stem: str, name: str) -> Path:
    """Return where the map `name` of the image `stem` goes, in a folder that is laid out as labels are."""
    return folder / name / f"{stem}.{'npy' if name == 'depth' else 'png'}"


def normals_to_rgb(normals: NDArray[Any]) -> NDArray[Any]:
    """Turn (3, H, W) unit vectors into (H, W, 3) colours from 0 to 1."""
    return (normals.transpose(1, 2, 0) + 1) / 2


def _decode_label(path: Path, photo: LabelledPhoto, name: str, data: MultitaskData) -> NDArray[Any]:
    if path.suffix == ".mat":
        return _read_pascal_edges(path) if name == "edge" else _read_pascal_parts(path)
    if name == "edge" and path == photo.label_files.get("semseg"):
        return _class_borders(_decode_label(path, photo, "semseg", data))
    values = _read_array(path)
    if name == "normals":
        return _decode_normals(values, path, photo)
    if values.ndim == 3:
        if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
            raise InputError(f"{path} is in colour, but a label of {name} is one number a pixel. Save it as that.")
        values = values[..., 0]
    if name == "depth":
        return _decode_depth(values, path, data.depth_scale)
    if name in ("sal", "edge"):
        return (values > (127 if values.max() > 1 else 0.5)).astype(np.uint8)

    classes = values.astype(np.int64)
    if photo.layout == "nyud":  # it counts classes from 1, and 0 is unlabelled
        classes -= 1
    ignored = (IGNORE_LABEL, *data.ignore_values) if name == "semseg" else (IGNORE_LABEL,)
    classes[(classes < 0) | np.isin(values, ignored)] = IGNORE_LABEL
    if classes.max() > IGNORE_LABEL or (values % 1).any():
        raise InputError(
            f"{path} has the value {values.max()}, and classes are whole numbers below 255. Renumber them."
        )
    return classes.astype(np.uint8)


def _read_array(path: Path) -> NDArray[Any]:
    if path.suffix.lower() == ".npy":
        require_loadable(path)
        return np.load(path)
    with path.open("rb") as file, open_pillow_image(file, ("PNG", "TIFF", "BMP"), name=path) as image:
        return np.asarray(image)


def _class_borders(classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return 1 where the next pixel to the right or below has another class. Pixels beside ignored ones are ignored."""
    padded = np.pad(classes, ((0, 1), (0, 1)), "edge")
    right, below = padded[:-1, 1:], padded[1:, :-1]
    ignored = (classes == IGNORE_LABEL) | (right == IGNORE_LABEL) | (below == IGNORE_LABEL)
    return np.where(ignored, np.uint8(IGNORE_LABEL), (classes != right) | (classes != below))


def _decode_depth(values: NDArray[Any], path: Path, units_per_metre: float | None) -> NDArray[np.float32]:
    metres = values.astype(np.float32)
    if values.dtype.kind != "f":
        if units_per_metre is None:
            raise InputError(
                f"{path} holds whole numbers. Say how many make a metre, as in: --override data.depth_scale 1000"
            )
        metres /= units_per_metre
    return np.where(np.isfinite(metres) & (metres > 0), metres, 0)


def _decode_normals(values: NDArray[Any], path: Path, photo: LabelledPhoto) -> NDArray[np.float16]:
    if values.ndim != 3 or values.shape[2] < 3:
        raise InputError(f"{path} has no three channels for a normal's x, y and z. Save it as RGB.")
    xyz = values[..., :3]
    vectors = np.nan_to_num(xyz) if xyz.dtype.kind == "f" else xyz.astype(np.float32) / 127.5 - 1
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    valid_mask = (lengths > 0.5) & (lengths < 1.5)  # grey and black pixels have no normal
    if photo.layout == "pascal":  # these come from a model of NYUD, and are trusted on the classes that it has seen
        root = path.parents[1]
        classes = _read_matlab(root / "pascal-context" / "trainval" / f"{path.stem}.mat")["LabelMap"]
        valid_mask &= np.isin(classes, _read_indoor_classes(root / "json"))[..., None]
    return np.where(valid_mask, vectors / lengths.clip(0.5), 0).astype(np.float16)


@functools.cache
def _read_indoor_classes(folder: Path) -> list[int]:
    """Return PASCAL-Context's numbers for the classes that NYUD has too."""
    nyud = json.loads((folder / "nyu_classes.json").read_bytes())
    context = json.loads((folder / "context_classes.json").read_bytes())
    return [context[name] for name in {*nyud, "tvmonitor"} - {"unknown"} if name in context]


def _read_matlab(path: Path) -> Any:
    from scipy.io import loadmat

    with path.open("rb") as file:
        return loadmat(file, simplify_cells=True)


def _read_pascal_edges(path: Path) -> NDArray[np.uint8]:
    from scipy.ndimage import laplace

    return thin_image(laplace(_read_matlab(path)["LabelMap"].astype(np.int32)) != 0).astype(np.uint8)


def _read_pascal_parts(path: Path) -> NDArray[np.uint8]:
    """Return the classes of human parts. All pixels are ignored if no person in the image has parts."""

    def as_list(structs: Any) -> list[Any]:  # SciPy unwraps an array of one struct
        return [structs] if isinstance(structs, dict) else list(structs)

    objects = as_list(_read_matlab(path)["anno"]["objects"])
    parts = [part for instance in objects if instance["class"] == "person" for part in as_list(instance["parts"])]
    classes = np.full(objects[0]["mask"].shape, 0 if parts else IGNORE_LABEL, np.uint8)
    for part in parts:
        classes[part["mask"] > 0] = _CLASS_OF_PART[part["part_name"]]
    return classes
