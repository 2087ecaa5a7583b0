"""Reading objects and their grasps from DGTR's HDF5 files, DexGraspNet's folders, arrays and meshes."""

import pickle
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Floats
from unraster.configs.grasps import GraspData
from unraster.dataloading.io.array_files import MAX_ARRAY_BYTES, read_array_header, require_loadable
from unraster.dataloading.io.folders import find_subfolder
from unraster.dataloading.io.hdf5 import open_hdf5
from unraster.dataloading.io.rasters import files_in
from unraster.errors import InputError, format_list, raise_faults, require_extra
from unraster.graphs.formats.plain_pickle import load_plain_pickle
from unraster.graphs.read_errors import FormatError
from unraster.runtime.spreadsheets import parse_number, split_values

_MESH_SUFFIXES = (".obj", ".stl", ".ply", ".off")
_SUFFIXES = (".h5", ".hdf5", ".npz", ".npy", ".xyz", *_MESH_SUFFIXES)
_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, EOFError, pickle.UnpicklingError, zipfile.BadZipFile)
_WRIST_COLUMNS = ("WRJRx", "WRJRy", "WRJRz", "WRJTx", "WRJTy", "WRJTz")  # the end of a pose, as DexGraspNet names it
_NO_POSES = np.zeros((0, 0))
_MIN_POINTS = 16
_MIN_SIZE, _MAX_SIZE = 0.005, 1.0  # metres across; an object beyond these is in another unit


class GraspObject(NamedTuple):
    """An object at one scale, with G true grasps by a hand of J joints. G may be 0."""

    code: str
    scale: float
    points: Floats  # (P, 3), unscaled, and shared by all scales of one object
    poses: Floats  # (G, J + 6): the three properties below, side by side

    @property
    def joint_angles(self) -> Floats:
        """The (G, J) joint angles in radians."""
        return self.poses[:, :-6]

    @property
    def euler_angles(self) -> Floats:
        """The hand's (G, 3) angles about the fixed x, y and z axes, in radians."""
        return self.poses[:, -6:-3]

    @property
    def translations(self) -> Floats:
        """The hand's (G, 3) positions in metres."""
        return self.poses[:, -3:]

    @property
    def centre(self) -> Floats:
        """The (3,) centre of the scaled object's bounding box, in metres."""
        return self.scale * (self.points.min(0) + self.points.max(0)).astype(float) / 2

    def centred_points(self, indices: NDArray[np.integer] | None = None) -> Floats:
        """Return all points, or those at `indices`, as (P, 3) metres from the object's centre."""
        points = self.points if indices is None else self.points[indices]
        return self.scale * points - self.centre

    def describe(self) -> str:
        """Return the object's name for messages."""
        return f"{self.code} at scale {self.scale:g}"


def read_objects(path: Path, data: GraspData, joint_names: Sequence[str], *, labelled: bool) -> list[GraspObject]:
    """Read a file or a folder. One InputError lists all bad files. Unless `labelled`, any grasps are dropped."""
    objects, faults = [], []
    for file in list_object_files(path):
        try:
            for obj in _read_file(file, data, joint_names):
                _check_object(obj, len(joint_names), labelled)
                objects.append(obj if labelled else obj._replace(poses=np.zeros((0, len(joint_names) + 6))))
        except InputError as error:
            faults.append(str(error))
        except FormatError as error:
            faults.append(f"{file}: {error}.")
        except _READ_ERRORS as error:
            faults.append(
                f"{file} cannot be read ({error!r}). Check that it is whole and follows docs/guides/grasps.md."
            )
    raise_faults(faults, 30)
    if not objects:
        raise _no_object_error(path)
    return objects


def list_object_files(path: Path) -> list[Path]:
    """Return the files of objects in a folder, or in its subfolder `npz` or `dataset`. A file stands for itself."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    files = files_in(find_subfolder(path, ("npz", "dataset")) or path, _SUFFIXES)
    for file in files:
        if file.stem.endswith("_test") and file.with_stem(file.stem.removesuffix("_test") + "_train").exists():
            raise InputError(f"{path} holds both a training file and {file.name}. Name the one that you mean.")
    if not files:
        raise _no_object_error(path)
    return files


def object_name(path: Path) -> str:
    """Return a file's stem, or the CODE of DexGraspNet's `CODE/coacd/decomposed.obj`."""
    return path.absolute().parts[-3] if path.parent.name == "coacd" else path.stem


def _no_object_error(path: Path) -> InputError:
    return InputError(f"{path} holds no object. Files of them end in {', '.join(_SUFFIXES)}.")


def _read_file(path: Path, data: GraspData, joint_names: Sequence[str]) -> list[GraspObject]:
    match path.suffix.lower():
        case ".h5" | ".hdf5":
            return list(_read_hdf5(path))
        case ".npz":
            require_loadable(path)
            return _read_npz(path, data, joint_names)
        case ".npy":
            require_loadable(path)
            if (records := _read_records(path)) is not None:
                return _read_dexgraspnet(path, records, data, joint_names)
            points = np.load(path)
        case ".xyz":
            points = _read_text_points(path)
        case suffix if suffix in _MESH_SUFFIXES:
            points = _sample_mesh(path, data.points)
        case _:
            raise FormatError(f"it is not a file of objects. Those end in {', '.join(_SUFFIXES)}")
    return [GraspObject(object_name(path), data.scale or 1.0, points, _NO_POSES)]


def _read_hdf5(path: Path) -> Iterator[GraspObject]:
    with open_hdf5(path) as file:
        for key in sorted(file, key=lambda key: (len(key), key)):  # obj_9 comes before obj_10
            cloud = file[key]
            if getattr(cloud, "nbytes", 0) > MAX_ARRAY_BYTES:
                raise FormatError(f"{key} declares over {MAX_ARRAY_BYTES >> 30} GB of points. Keep fewer of them")
            code = cloud.attrs.get("obj_code", key)
            code = code.decode() if isinstance(code, bytes) else str(code)
            scale = _round_scale(cloud.attrs["scale"])
            yield GraspObject(code, scale, cloud[:], cloud.attrs.get("hand_pose", _NO_POSES))


def _read_npz(path: Path, data: GraspData, joint_names: Sequence[str]) -> list[GraspObject]:
    with np.load(path) as arrays:
        poses = _NO_POSES
        if "joints" in arrays:
            angles = arrays["joints"]
            if "joint_names" in arrays:
                angles = angles[:, _find_joint_columns(arrays["joint_names"].tolist(), joint_names)]
            poses = np.hstack([angles, arrays["euler"], arrays["translation"]])
        return _split_by_scale(path.stem, arrays["points"], poses, arrays.get("scale", data.scale or 1))


def _read_records(path: Path) -> list[dict[str, Any]] | None:
    """Return DexGraspNet's dict for each grasp, or None if the .npy file is an array of numbers."""
    with path.open("rb") as file:
        if not read_array_header(file)[1].hasobject:
            return None
        return list(load_plain_pickle(file, "DexGraspNet's files hold only dicts of numbers. Save the grasps as .npz"))


def _read_dexgraspnet(
    path: Path, records: list[dict[str, Any]], data: GraspData, joint_names: Sequence[str]
) -> list[GraspObject]:
    file_joints = [name for name in records[0]["qpos"] if name not in _WRIST_COLUMNS]
    names = [file_joints[column] for column in _find_joint_columns(file_joints, joint_names)] + list(_WRIST_COLUMNS)
    mesh = (data.mesh_path or path.absolute().parents[1] / "meshdata") / path.stem / "coacd" / "decomposed.obj"
    if not mesh.is_file():
        raise FormatError(f"its mesh, {mesh}, is missing. Name the folder meshdata as data.mesh_path")
    poses = np.array([[record["qpos"][name] for name in names] for record in records])
    return _split_by_scale(path.stem, _sample_mesh(mesh, data.points), poses, [record["scale"] for record in records])


def _read_text_points(path: Path) -> Floats:
    """Read the first three numbers of each line. A title or the names of columns may stand above them."""
    rows: list[list[float]] = []
    with path.open(encoding="utf-8-sig") as lines:
        for line_number, line in enumerate(lines, 1):
            words = split_values(line.partition("#")[0])
            try:
                x, y, z = map(parse_number, words[:3])
                rows.append([x, y, z])
            except ValueError:
                if rows and words:
                    raise FormatError(f"line {line_number} is not `x y z`. Mend or remove it") from None
    return np.array(rows)


def _sample_mesh(path: Path, model_points: int) -> Floats:
    """Return twice as many surface points as the model takes, or all vertices of a file without faces."""
    require_extra("grasps", "trimesh")
    import trimesh

    mesh = trimesh.load(path, skip_materials=True, process=False)
    if isinstance(mesh, trimesh.Scene):
        mesh = mesh.to_mesh()
    if not len(getattr(mesh, "faces", ())):
        return np.asarray(mesh.vertices)
    return trimesh.sample.sample_surface(mesh, 2 * model_points, seed=0)[0].astype(np.float32)


def _find_joint_columns(file_joints: list[str], hand_joints: Sequence[str]) -> list[int]:
    """Return the file's column for each joint of the hand. A prefix such as `robot0:` is ignored."""
    columns = {name.rpartition(":")[2]: column for column, name in enumerate(file_joints)}
    if missing := [name for name in hand_joints if name.rpartition(":")[2] not in columns]:
        raise FormatError(f"it has no angle for the hand's {format_list(missing)}. Give its own hand as hand.file")
    return [columns[name.rpartition(":")[2]] for name in hand_joints]


def _round_scale(value: Any) -> float:
    return float(f"{float(np.squeeze(value)):.6g}")  # as it was typed, not as float32 holds it


def _split_by_scale(code: str, points: Floats, poses: Floats, scales: Any) -> list[GraspObject]:
    """Return an object for each different scale. `scales` has one value, or one for each pose."""
    scales = np.array([_round_scale(scale) for scale in np.ravel(scales)])
    return [
        GraspObject(code, float(scale), points, poses[scales == scale] if len(scales) == len(poses) else poses)
        for scale in np.unique(scales)
    ]


def _check_object(obj: GraspObject, num_joints: int, labelled: bool) -> None:
    code, scale, points, poses = obj
    if points.ndim != 2 or points.shape[1] != 3 or len(points) < _MIN_POINTS:
        raise FormatError(
            f"the points of {code} have the shape {points.shape}. Give at least {_MIN_POINTS} rows of x, y and z"
        )
    if not (np.isfinite(points).all() and np.isfinite(poses).all()):
        raise FormatError(f"{code} has a number that is not finite. Mend or remove it")
    size = scale * np.ptp(points, axis=0).max()
    if not _MIN_SIZE < size < _MAX_SIZE:
        raise FormatError(
            f"{code} would be {size:.3g} m across. Give what turns it into metres as its scale, or as data.scale"
        )
    if labelled and not len(poses):
        raise FormatError(f"{code} has no grasp to learn from. Add its grasps, or remove it")
    if labelled and poses.shape[1:] != (num_joints + 6,):
        raise FormatError(
            f"a grasp of {code} has {poses.shape[-1] - 6} joints, and the hand {num_joints}. Give its hand as hand.file"
        )
