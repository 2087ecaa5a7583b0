"""Reading a robot hand's joints and collision shapes from URDF."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from unraster.array_types import Floats
from unraster.dataloading.grasps.solids import Solid, make_solid
from unraster.errors import InputError


def read_urdf(root: Element, path: Path) -> tuple[Any, list[Solid]]:
    """Return the pytorch-kinematics chain and the solids of `root`, which was parsed from `path` and is changed."""
    from pytorch_kinematics import build_chain_from_urdf

    links, joints = root.findall("link"), root.findall("joint")
    tag = "collision" if root.find("link/collision") is not None else "visual"
    solids = [_read_solid(link.attrib["name"], element, path) for link in links for element in link.findall(tag)]

    # pytorch-kinematics keeps one visual of a link and no collision shape, so it is given the joints alone.
    root[:] = links + joints
    for link in links:
        link[:] = []
    for joint in joints:
        joint[:] = [child for child in joint if child.tag in ("parent", "child", "origin", "axis", "limit")]
        if joint.find("axis") is None:  # URDF's default is x, and the library's z
            ElementTree.SubElement(joint, "axis", xyz="1 0 0")
        for limit in joint.findall("limit"):
            limit.attrib = {"effort": "1", "velocity": "1"} | limit.attrib
    return build_chain_from_urdf(ElementTree.tostring(root)), solids


def _read_solid(link: str, element: Element, path: Path) -> Solid:
    shape = element.findall("geometry/*")[0]
    if shape.tag == "mesh":
        size = _read_mesh_vertices(shape.attrib["filename"], path) * _read_numbers(shape, "scale", "1 1 1")
    elif shape.tag == "box":
        size = _read_numbers(shape, "size") / 2
    else:
        size = np.r_[_read_numbers(shape, "radius"), _read_numbers(shape, "length", "0") / 2]
    origin = element.find("origin")
    rotation = Rotation.from_euler("xyz", _read_numbers(origin, "rpy", "0 0 0"))
    return make_solid(link, shape.tag, size, rotation, _read_numbers(origin, "xyz", "0 0 0"))


def _read_numbers(element: Element | None, attribute: str, default: str = "") -> Floats:
    text = default if element is None else element.get(attribute, default)
    return np.array(text.split(), float)


def _read_mesh_vertices(name: str, urdf: Path) -> Floats:
    """A name such as `package://hand/meshes/a.stl` is looked for from each folder above the URDF file."""
    import trimesh

    relative_paths = [Path(name.rpartition("://")[2])]
    if name.startswith("package:"):
        relative_paths.append(Path(*relative_paths[0].parts[1:]))
    for path in (folder / relative for folder in urdf.absolute().parents for relative in relative_paths):
        if path.is_file():
            return np.asarray(trimesh.load(path, force="mesh", skip_materials=True).vertices)
    raise InputError(f"{urdf} names the mesh {name}, which is not beside it. Put it there, or mend the name.")
