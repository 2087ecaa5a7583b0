"""Reading a robot hand's joints and collision shapes from MJCF. Importing this needs the extra `mjcf`.

pytorch-kinematics' own reader finds no meshes, and misplaces a link whose joint is not at its origin.
"""

from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np
import torch
from pytorch_kinematics import Chain, Transform3d
from pytorch_kinematics.frame import Frame, Joint, Link
from scipy.spatial.transform import Rotation

from unraster.array_types import Floats
from unraster.dataloading.grasps.solids import Solid, make_solid
from unraster.errors import InputError

# A hand that was cut from its arm often still has these for the wrist.
_IGNORED_TAGS = ("actuator", "tendon", "sensor", "contact", "equality", "keyframe")
# A free joint is left out, as it is the grasp's own pose.
_JOINT_TYPES = {int(mujoco.mjtJoint.mjJNT_HINGE): "revolute", int(mujoco.mjtJoint.mjJNT_SLIDE): "prismatic"}


class _BodyFrame(NamedTuple):
    frame: Frame
    origin: Floats  # (3,) in the body's coordinates: a frame lies at the body's last joint


def read_mjcf(root: Element, path: Path) -> tuple[Chain, list[Solid]]:
    """Return the pytorch-kinematics chain and the solids of `root`, which was parsed from `path` and is changed."""
    model = _compile_model(root, path)
    bodies = [_BodyFrame(Frame("world", Link("world"), Joint()), np.zeros(3))]
    for body in map(model.body, range(1, model.nbody)):
        joints = [model.joint(body.jntadr[0] + index) for index in range(body.jntnum[0])]
        if any(joint.type[0] == int(mujoco.mjtJoint.mjJNT_BALL) for joint in joints):
            raise InputError(f"{path}: {body.name} has a ball joint. Replace it with hinges.")
        joints = [joint for joint in joints if joint.type[0] in _JOINT_TYPES]
        bodies.append(_add_body(bodies[body.parentid[0]], body, joints))

    geoms = [geom for geom in map(model.geom, range(model.ngeom)) if geom.bodyid[0]]
    colliding = [geom for geom in geoms if geom.contype[0] or geom.conaffinity[0]]
    return Chain(bodies[0].frame), [_read_solid(model, geom, bodies[geom.bodyid[0]]) for geom in colliding or geoms]


def _compile_model(root: Element, path: Path) -> Any:
    root[:] = [element for element in root if element.tag not in _IGNORED_TAGS]
    for element in root.iter():
        if element.tag in ("option", "size"):  # these only matter to a simulation, and later versions refuse some
            element.attrib = {key: value for key, value in element.attrib.items() if key.startswith("nuser")}
        if element.tag == "include":
            element.set("file", str(path.parent / element.attrib["file"]))
    compiler = root.find("compiler")
    if compiler is None:
        compiler = ElementTree.SubElement(root, "compiler")
    for key in ("meshdir", "texturedir"):
        relative = compiler.get(key, compiler.get("assetdir", ""))
        folders = [parent / relative for parent in path.parents[:2]]  # DexGraspNet's counts from the folder above
        compiler.set(key, str(next((folder for folder in folders if folder.is_dir()), path.parent)))
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))


def _add_body(parent: _BodyFrame, body: Any, joints: list[Any]) -> _BodyFrame:
    """Add a frame for each joint of `body`, or one fixed frame. The last has the body's name, and is returned."""
    name = body.name or f"body {body.id}"
    rotation = Rotation.from_quat(body.quat, scalar_first=True)
    position = body.pos - parent.origin
    frame, origin = parent.frame, np.zeros(3)
    if not joints:
        frame = _add_frame(frame, name, rotation, position, Joint(f"{name} fixed"))
    for index, joint in enumerate(joints, 1 - len(joints)):  # the last index is 0
        position = position + rotation.apply(joint.pos - origin)
        joint_name = joint.name or f"joint {joint.id}"
        chain_joint = Joint(joint_name, None, _JOINT_TYPES[joint.type[0]], joint.axis, limits=tuple(joint.range))
        frame = _add_frame(frame, f"{name} {index}" if index else name, rotation, position, chain_joint)
        origin = joint.pos.copy()
        rotation, position = Rotation.identity(), np.zeros(3)  # only the first frame has the body's offset
    return _BodyFrame(frame, origin)


def _add_frame(parent: Frame, name: str, rotation: Rotation, position: Floats, joint: Joint) -> Frame:
    offset = Transform3d(rot=torch.tensor(rotation.as_matrix()).float(), pos=torch.tensor(position).float())
    frame = Frame(name, Link(name, offset), joint)
    parent.children = [*parent.children, frame]
    return frame


def _read_solid(model: Any, geom: Any, body: _BodyFrame) -> Solid:
    kind = mujoco.mjtGeom(geom.type[0]).name.removeprefix("mjGEOM_").lower()
    size = geom.size
    if kind == "mesh":
        start = model.mesh_vertadr[geom.dataid[0]]
        size = model.mesh_vert[start : start + model.mesh_vertnum[geom.dataid[0]]].astype(float)
    rotation = Rotation.from_quat(geom.quat, scalar_first=True)
    return make_solid(body.frame.name, kind, size, rotation, geom.pos - body.origin)
