"""A robot hand from its URDF or MJCF file."""

import json
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from unraster.array_types import Floats
from unraster.configs.grasps import HandConfig
from unraster.dataloading.grasps.hand import Hand, Solid
from unraster.errors import InputError, require_extra, suggest_name

_CORNERS = np.array(list(product((-1, 1), repeat=3)))


def read_hand(config: HandConfig, device: torch.device) -> Hand:
    require_extra("grasps", "pytorch_kinematics", "trimesh")
    path = config.file or Path(__file__).with_name("hand.urdf")
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag not in ("robot", "mujoco"):
            raise ValueError(f"it begins with <{root.tag}>")
        chain, solids = _urdf(root, path) if root.tag == "robot" else _mjcf(path)
    except InputError:
        raise
    except Exception as error:  # three parsers, with errors of their own
        raise InputError(
            f"hand.file: {path} cannot be read as URDF or MJCF ({error!r}). Check it and its meshes."
        ) from None
    if not solids or not chain.n_joints:
        raise InputError(f"{path} has no {'joint' if solids else 'collision shape'}. Give a hand with both.")
    for joint in chain.get_joints():
        if not joint.limits or joint.limits[0] >= joint.limits[1]:
            raise InputError(f"{path}: the joint {joint.name} has no range. Give it limits, or fix it.")
    contacts, keys = (
        _link_points(each, list(chain.frame_to_idx)) for each in (config.contact_points, config.key_points)
    )
    return Hand(chain.to(device=device), solids, config.surface_points, contacts, keys).to(device)


def _urdf(root: ElementTree.Element, path: Path) -> tuple[Any, list[Solid]]:
    """pytorch-kinematics keeps one visual of a link and no collision shape, so it is given the joints alone."""
    from pytorch_kinematics import build_chain_from_urdf

    def numbers(element: ElementTree.Element | None, key: str, default: str = "") -> Floats:
        return np.array((default if element is None else element.get(key, default)).split(), float)

    solids, kind = [], "collision" if root.find("link/collision") is not None else "visual"
    for link in root.findall("link"):
        for part in link.findall(kind):
            origin, shape = part.find("origin"), part.findall("geometry/*")[0]
            if shape.tag == "mesh":
                size = _mesh(shape.attrib["filename"], path) * numbers(shape, "scale", "1 1 1")
            else:
                size = (
                    numbers(shape, "size") / 2
                    if shape.tag == "box"
                    else np.r_[numbers(shape, "radius"), numbers(shape, "length", "0") / 2]
                )
            turn = Rotation.from_euler("xyz", numbers(origin, "rpy", "0 0 0"))
            solids.append(_solid(link.attrib["name"], shape.tag, size, turn, numbers(origin, "xyz", "0 0 0")))
        link[:] = []
    root[:] = root.findall("link") + root.findall("joint")
    for joint in root.findall("joint"):
        joint[:] = [each for each in joint if each.tag in ("parent", "child", "origin", "axis", "limit")]
        if joint.find("axis") is None:  # URDF's default is x, and the library's z
            ElementTree.SubElement(joint, "axis", xyz="1 0 0")
        for limit in joint.findall("limit"):
            limit.attrib = {"effort": "1", "velocity": "1"} | limit.attrib
    return build_chain_from_urdf(ElementTree.tostring(root)), solids


def _mesh(name: str, urdf: Path) -> Floats:
    """`package://hand/meshes/a.stl` is looked for in the folders above the file."""
    import trimesh

    relative = Path(name.rpartition("://")[2])
    tails = [relative, *([Path(*relative.parts[1:])] if name.startswith("package:") else [])]
    for path in (folder / tail for folder in urdf.absolute().parents for tail in tails):
        if path.is_file():
            return np.asarray(trimesh.load(path, force="mesh", skip_materials=True).vertices)
    raise InputError(f"{urdf} names the mesh {name}, which is not beside it. Put it there, or mend the name.")


def _mjcf(path: Path) -> tuple[Any, list[Solid]]:
    """pytorch-kinematics' own reader finds no meshes, and misplaces a link whose joint is not at its origin."""
    require_extra("mjcf", "mujoco")
    import mujoco
    from pytorch_kinematics import Chain, Transform3d
    from pytorch_kinematics.frame import Frame, Joint, Link

    root = ElementTree.parse(path).getroot()
    # A hand that was cut from its arm often still has actuators for the wrist.
    root[:] = [
        each for each in root if each.tag not in ("actuator", "tendon", "sensor", "contact", "equality", "keyframe")
    ]
    for parent in root.iter():
        if parent.tag in ("option", "size"):  # of the simulation only, and later versions refuse some
            parent.attrib = {key: value for key, value in parent.attrib.items() if key.startswith("nuser")}
        if parent.tag == "include":
            parent.set("file", str(path.parent / parent.attrib["file"]))
    compiler = next(iter(root.findall("compiler")), None)
    compiler = ElementTree.SubElement(root, "compiler") if compiler is None else compiler
    for key in ("meshdir", "texturedir"):  # DexGraspNet's counts from the folder above
        folder = compiler.get(key, compiler.get("assetdir", ""))
        compiler.set(
            key, str(next((each / folder for each in path.parents[:2] if (each / folder).is_dir()), path.parent))
        )
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))

    frames, pivots = [Frame("world", Link("world"), Joint())], [np.zeros(3)]
    for body in map(model.body, range(1, model.nbody)):
        joints = [model.joint(body.jntadr[0] + each) for each in range(body.jntnum[0])]
        kinds = {int(mujoco.mjtJoint.mjJNT_HINGE): "revolute", int(mujoco.mjtJoint.mjJNT_SLIDE): "prismatic"}
        if any(each.type[0] == int(mujoco.mjtJoint.mjJNT_BALL) for each in joints):
            raise InputError(f"{path}: {body.name} has a ball joint. Replace it with hinges.")
        parent, pivot, name = frames[body.parentid[0]], pivots[body.parentid[0]], body.name or f"body {body.id}"
        turn, place = Rotation.from_quat(body.quat, scalar_first=True), body.pos - pivot
        pivot, joints = (
            np.zeros(3),
            [each for each in joints if each.type[0] in kinds],
        )  # a free joint is the grasp's pose
        for number, joint in enumerate(joints or [None], 1 - max(len(joints), 1)):
            own = Joint(f"{name} fixed")
            if joint:
                place, pivot = place + turn.apply(joint.pos - pivot), joint.pos.copy()
                own = Joint(
                    joint.name or f"joint {joint.id}", None, kinds[joint.type[0]], joint.axis, limits=tuple(joint.range)
                )
            label = f"{name} {number}" if number else name
            offset = Transform3d(rot=torch.tensor(turn.as_matrix()).float(), pos=torch.tensor(place).float())
            parent.children = [*parent.children, frame := Frame(label, Link(label, offset), own)]
            parent, turn, place = frame, Rotation.identity(), np.zeros(3)
        frames.append(parent)
        pivots.append(pivot)

    solids, geoms = [], [each for each in map(model.geom, range(model.ngeom)) if each.bodyid[0]]
    for geom in [each for each in geoms if each.contype[0] or each.conaffinity[0]] or geoms:
        kind, size, body = mujoco.mjtGeom(geom.type[0]).name.removeprefix("mjGEOM_").lower(), geom.size, geom.bodyid[0]
        if kind == "mesh":
            size = model.mesh_vert[model.mesh_vertadr[geom.dataid[0]] :][: model.mesh_vertnum[geom.dataid[0]]].astype(
                float
            )
        turn = Rotation.from_quat(geom.quat, scalar_first=True)
        solids.append(_solid(frames[body].name, kind, size, turn, geom.pos - pivots[body]))
    return Chain(frames[0]), solids


def _solid(link: str, kind: str, size: Floats, turn: Rotation, place: Floats) -> Solid:
    """`size` is a mesh's vertices, half the sides or axes, or a radius and half a length."""
    if kind in ("capsule", "sphere"):
        ends = np.array([[0, 0, -1], [0, 0, 1]]) * (size[1] if kind == "capsule" else 0)
        return Solid(link, turn.apply(ends) + place, float(size[0]))
    ring = np.exp(2j * np.pi * np.arange(16) / 16)
    if kind == "cylinder":
        size = np.array([[size[0] * each.real, size[0] * each.imag, end * size[1]] for each in ring for end in (-1, 1)])
    elif kind == "ellipsoid":
        size = size * np.array(
            [[each.real * tilt.real, each.imag * tilt.real, tilt.imag] for each in ring for tilt in ring]
        )
    elif kind == "box":
        size = size * _CORNERS
    elif kind != "mesh":
        raise ValueError(f"{link} has a {kind}, which is no solid")
    return Solid(link, turn.apply(size) + place, 0.0)


def _link_points(path: Path | None, links: list[str]) -> dict[str, Floats] | None:
    if path is None:
        return None
    try:
        given = {name: np.array(each, float).reshape(-1, 3) for name, each in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f'{path} cannot be read ({error}). It holds {{"LINK": [[x, y, z], ...]}}.') from None
    found = {}
    for name, points in given.items():
        bare = name.removesuffix("_child")
        if len(points) and not (
            link := next((each for each in (name, bare, bare.rpartition(":")[2]) if each in links), None)
        ):
            raise InputError(f"{path}: the hand has no link {name!r}. {suggest_name(bare, links)}")
        if len(points):
            found[str(link)] = points
    if not found:
        raise InputError(f"{path} holds no point. Add some, or leave the file out.")
    return found
