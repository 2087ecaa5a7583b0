"""Objects and their grasps, from DGTR's HDF5 files, DexGraspNet's folders, arrays and meshes."""

import pickle
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unraster.array_types import Floats
from unraster.configs.grasps import GraspData
from unraster.dataloading.io.array_files import MOST_BYTES, array_header, require_loadable
from unraster.dataloading.io.folders import subfolder
from unraster.dataloading.io.hdf5 import open_hdf5
from unraster.dataloading.io.rasters import files_in
from unraster.errors import InputError, format_list, raise_faults, require_extra
from unraster.graphs.formats.common import FormatError
from unraster.graphs.formats.plain_pickle import load_plain_pickle
from unraster.runtime.spreadsheets import parse_number, words_of

_MESHES = (".obj", ".stl", ".ply", ".off")
SUFFIXES = (".h5", ".hdf5", ".npz", ".npy", ".xyz", *_MESHES)
_POSE_NAMES = ("WRJRx", "WRJRy", "WRJRz", "WRJTx", "WRJTy", "WRJTz")
_SIZES = (0.005, 1.0)  # metres across: beyond these, the unit is another


class Thing(NamedTuple):
    """An object at one scale."""

    code: str
    scale: float
    points: Floats  # (P, 3), unscaled, and shared by all scales of one object
    poses: Floats  # (G, J + 6): joint angles, Euler angles about the fixed x, y and z, and the translation


def read_things(paths: Sequence[Path], data: GraspData, joints: Sequence[str], *, labelled: bool) -> list[Thing]:
    """One error lists all files that cannot be used."""
    things, faults = [], []
    for file in (file for path in paths for file in object_files(path)):
        try:
            found = list(_read(file, data, joints))
            for thing in found:
                _check(thing, len(joints), labelled)
            things += found
        except InputError as error:
            faults.append(str(error))
        except FormatError as error:
            faults.append(f"{file}: {error}.")
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            EOFError,
            pickle.UnpicklingError,
            zipfile.BadZipFile,
        ) as error:
            faults.append(
                f"{file} cannot be read ({error!r}). Check that it is whole, and laid out as docs/grasps.md says."
            )
    raise_faults(faults, 30)
    if not things:
        raise InputError(f"{format_list(paths)} holds no object. Files of them end in {', '.join(SUFFIXES)}.")
    return things


def object_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    files = files_in(subfolder(path, ("npz", "dataset")) or path, SUFFIXES) if path.is_dir() else [path]
    if path.is_dir() and (
        parts := [
            each for each in files if each.stem.endswith("_test") and each.with_stem(f"{each.stem[:-5]}_train").exists()
        ]
    ):
        raise InputError(f"{path} holds both a training file and {parts[0].name}. Name the one that you mean.")
    if not files:
        raise InputError(f"{path} holds no object. Files of them end in {', '.join(SUFFIXES)}.")
    return files


def object_name(path: Path) -> str:
    """DexGraspNet's meshes all have one name, under a folder that is named for the object."""
    return path.absolute().parts[-3] if path.parent.name == "coacd" else path.stem


def _read(path: Path, data: GraspData, joints: Sequence[str]) -> Iterator[Thing]:
    suffix, none = path.suffix.lower(), np.zeros((0, len(joints) + 6))
    if suffix in (".npz", ".npy"):
        require_loadable(path)
    if suffix in (".h5", ".hdf5"):
        with open_hdf5(path) as file:
            for key in sorted(file, key=lambda key: (len(key), key)):
                if getattr(file[key], "nbytes", 0) > MOST_BYTES:
                    raise FormatError(f"{key} declares over {MOST_BYTES >> 30} GB of points. Keep fewer of them")
                code, poses = (given := file[key].attrs).get("obj_code", key), given.get("hand_pose", none)
                yield Thing(
                    code.decode() if isinstance(code, bytes) else str(code), _scale(given["scale"]), file[key][:], poses
                )
    elif suffix == ".npz":
        with np.load(path) as arrays:
            poses = none
            if "joints" in arrays:
                order = _order(arrays["joint_names"].tolist(), joints) if "joint_names" in arrays else slice(None)
                poses = np.hstack([arrays["joints"][:, order], arrays["euler"], arrays["translation"]])
            yield from _by_scale(path.stem, arrays["points"], poses, arrays.get("scale", data.scale or 1))
    elif suffix == ".npy" and (records := _records(path)) is not None:
        names = [name for name in records[0]["qpos"] if name not in _POSE_NAMES]
        columns = [*(names[each] for each in _order(names, joints)), *_POSE_NAMES]
        mesh = (data.mesh_path or path.absolute().parents[1] / "meshdata") / path.stem / "coacd" / "decomposed.obj"
        if not mesh.is_file():
            raise FormatError(f"its mesh, {mesh}, is missing. Name the folder meshdata as data.mesh_path")
        poses = np.array([[each["qpos"][name] for name in columns] for each in records])
        yield from _by_scale(path.stem, _mesh_points(mesh, data.points), poses, [each["scale"] for each in records])
    elif suffix in SUFFIXES:
        points = (
            _mesh_points(path, data.points)
            if suffix in _MESHES
            else np.load(path)
            if suffix == ".npy"
            else _text_points(path)
        )
        yield Thing(object_name(path), data.scale or 1.0, points, none)
    else:
        raise FormatError(f"it is not a file of objects. Those end in {', '.join(SUFFIXES)}")


def _records(path: Path) -> list[dict[str, Any]] | None:
    """DexGraspNet's array of dicts; None for an array of numbers."""
    with path.open("rb") as file:
        if not array_header(file)[1].hasobject:
            return None
        return list(load_plain_pickle(file, "DexGraspNet's files hold only dicts of numbers. Save the grasps as .npz"))


def _order(names: list[str], joints: Sequence[str]) -> list[int]:
    """Whether a name has a robot's prefix does not matter."""
    columns = {name.rpartition(":")[2]: column for column, name in enumerate(names)}
    if missing := [name for name in joints if name.rpartition(":")[2] not in columns]:
        raise FormatError(f"it has no angle for the hand's {format_list(missing)}. Give its own hand as hand.file")
    return [columns[name.rpartition(":")[2]] for name in joints]


def _scale(value: Any) -> float:
    return float(f"{float(np.squeeze(value)):.6g}")  # as it was typed, not as float32 holds it


def _by_scale(code: str, points: Floats, poses: Floats, scales: Any) -> Iterator[Thing]:
    scales = np.array([_scale(each) for each in np.ravel(scales)])
    for scale in np.unique(scales):
        yield Thing(code, float(scale), points, poses[scales == scale] if len(scales) == len(poses) else poses)


def _text_points(path: Path) -> Floats:
    """The first three numbers of each line. A title or the names of columns may stand above them."""
    rows: list[list[float]] = []
    with path.open(encoding="utf-8-sig") as lines:
        for place, line in enumerate(lines, 1):
            try:
                x, y, z = map(parse_number, words_of(line.partition("#")[0])[:3])
                rows.append([x, y, z])
            except ValueError:
                if rows and words_of(line.partition("#")[0]):
                    raise FormatError(f"line {place} is not `x y z`. Mend or remove it") from None
    return np.array(rows)


def _mesh_points(path: Path, count: int) -> Floats:
    require_extra("grasps", "trimesh")
    import trimesh

    shape = trimesh.load(path, skip_materials=True, process=False)
    shape = shape.to_mesh() if isinstance(shape, trimesh.Scene) else shape
    if not len(getattr(shape, "faces", ())):
        return np.asarray(shape.vertices)
    return trimesh.sample.sample_surface(shape, 2 * count, seed=0)[0].astype(np.float32)


def _check(thing: Thing, joints: int, labelled: bool) -> None:
    code, scale, points, poses = thing
    if points.ndim != 2 or points.shape[1] != 3 or len(points) < 16:
        raise FormatError(f"the points of {code} have the shape {points.shape}. Give at least 16 rows of x, y and z")
    if not (np.isfinite(points).all() and np.isfinite(poses).all()):
        raise FormatError(f"{code} has a number that is not finite. Mend or remove it")
    if not _SIZES[0] < (size := scale * np.ptp(points, axis=0).max()) < _SIZES[1]:
        raise FormatError(
            f"{code} would be {size:.3g} m across. Give what turns it into metres as its scale, or as data.scale"
        )
    if labelled and not len(poses):
        raise FormatError(f"{code} has no grasp to learn from. Add its grasps, or remove it")
    if labelled and poses.shape[1:] != (joints + 6,):
        raise FormatError(
            f"a grasp of {code} has {poses.shape[-1] - 6} joints, and the hand {joints}. Give its hand as hand.file"
        )
