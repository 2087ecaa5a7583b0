"""Building the robot hand from the files that the config section `hand` names."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch

from unraster.array_types import Floats
from unraster.configs.grasps import HandConfig
from unraster.dataloading.grasps.hand import Hand
from unraster.dataloading.grasps.solids import Solid
from unraster.dataloading.grasps.urdf import read_urdf
from unraster.errors import InputError, require_extra, suggest_name


def read_hand(config: HandConfig, device: torch.device) -> Hand:
    """Return the hand of `config` on `device`, or raise InputError."""
    require_extra("grasps", "pytorch_kinematics", "trimesh")
    path = config.file or Path(__file__).with_name("hand.urdf")
    try:
        chain, solids = _read_description(path)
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
    links = list(chain.frame_to_idx)
    contact_points = _read_link_points(config.contact_points, links) if config.contact_points else None
    key_points = _read_link_points(config.key_points, links) if config.key_points else None
    return Hand(chain.to(device=device), solids, config.surface_points, contact_points, key_points).to(device)


def _read_description(path: Path) -> tuple[Any, list[Solid]]:
    root = ElementTree.parse(path).getroot()
    if root.tag == "robot":
        return read_urdf(root, path)
    if root.tag == "mujoco":
        require_extra("mjcf", "mujoco")
        from unraster.dataloading.grasps.mjcf import read_mjcf

        return read_mjcf(root, path)
    raise ValueError(f"it begins with <{root.tag}>")


def _read_link_points(path: Path, links: list[str]) -> dict[str, Floats]:
    """Read (N, 3) points by link. DexGraspNet's names, such as `robot0:palm_child`, are understood too."""
    try:
        given = {name: np.array(xyz, float).reshape(-1, 3) for name, xyz in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f'{path} cannot be read ({error}). It holds {{"LINK": [[x, y, z], ...]}}.') from None
    points_by_link = {}
    for name, points in given.items():
        if not len(points):
            continue
        stem = name.removesuffix("_child")
        link = next((spelling for spelling in (name, stem, stem.rpartition(":")[2]) if spelling in links), None)
        if not link:
            raise InputError(f"{path}: the hand has no link {name!r}. {suggest_name(stem, links)}")
        points_by_link[link] = points
    if not points_by_link:
        raise InputError(f"{path} holds no point. Add some, or leave the file out.")
    return points_by_link
