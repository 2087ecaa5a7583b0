"""Synthetic data for the demo and the tests: rounded solids, grasped by closing the built-in hand around them."""

from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from unraster.array_types import Floats
from unraster.configs.grasps import HandConfig
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.dataloading.grasps.hand_files import read_hand
from unraster.runtime.files import atomic_write

_NUM_GRASPS = 20
_NUM_POINTS = 1024
_COLLISION_POINTS = 400  # of those, against which the fingers are closed
_PALM_CONTACT = np.array([0, -0.012, 0.075])  # where an object rests, in the hand's frame
_DEPTH_TOLERANCE = 1e-3  # metres, summed over the points

# Joint angles and their changes, in radians.
_START_ANGLES = {"THJ4": 0.6, "THJ3": 1.2}
_THUMB_SWING = {"THJ3": -1.2, "THJ4": -0.6}
_CLOSING_MOTIONS = (
    {"THJ1": -0.5, "THJ0": -1.2},
    *({f"{finger}J2": 1.3, f"{finger}J1": 1.2, f"{finger}J0": 0.8} for finger in ("FF", "MF", "RF", "LF")),
)
_MOTION_STEPS = 12


def write_solids(folder: Path, count: int, seed: int) -> None:
    """Write `count` .npz files, each with the points of a superellipsoid and its grasps."""
    rng = np.random.default_rng(seed)
    hand = read_hand(HandConfig(), torch.device("cpu"))
    for index in range(count):
        directions = rng.normal(size=(_NUM_POINTS, 3))
        exponent = rng.uniform(2, 6)
        half_axes = rng.uniform(0.02, 0.05, 3)
        points = half_axes * directions / np.linalg.norm(directions, exponent, 1, keepdims=True)
        jitter = Rotation.from_rotvec(rng.normal(0, 0.03, (_NUM_GRASPS, 3)))
        rotations = Rotation.random(_NUM_GRASPS, 0) * jitter
        backwards = rotations.apply([0, 1, 0])  # the fingers close towards -y
        translations = backwards * (points @ backwards.T).max(0)[:, None] - rotations.apply(_PALM_CONTACT)
        joints = _close_fingers(hand, points, translations, rotations)
        with atomic_write(folder / f"solid_{index}.npz") as partial, partial.open("wb") as file:
            np.savez(file, points=points, translation=translations, euler=rotations.as_euler("xyz"), joints=joints)


def _close_fingers(hand: Hand, points: Floats, translations: Floats, rotations: Rotation) -> Floats:
    """Return (G, J) joint angles. The thumb swings clear, and then each finger closes until it touches the object."""
    names = [name.rpartition(":")[2] for name in hand.joint_names]
    trial_translations = torch.tensor(translations).float().repeat_interleave(_MOTION_STEPS, 0)
    trial_rotations = torch.tensor(rotations.as_matrix()).float().repeat_interleave(_MOTION_STEPS, 0)
    clouds = torch.tensor(points[:_COLLISION_POINTS]).float().expand(_NUM_GRASPS * _MOTION_STEPS, -1, -1)

    def joint_vector(angles_by_name: dict[str, float]) -> Tensor:
        return torch.tensor([angles_by_name.get(name, 0.0) for name in names])

    def try_motion(angles: Tensor, motion: dict[str, float]) -> tuple[Tensor, Tensor]:
        """Return the (G, steps, J) angles along a motion, and the (G, steps) penetration at each."""
        trials = angles[:, None] + torch.linspace(0, 1, _MOTION_STEPS)[:, None] * joint_vector(motion)
        joints = ((trials - hand.low) / (hand.high - hand.low)).flatten(0, 1)
        frames = hand.pose(Grasps(trial_translations, trial_rotations, joints))
        return trials, hand.penetration_depths(frames, clouds).sum(1).view(trials.shape[:2])

    trials, depths = try_motion(joint_vector(_START_ANGLES).repeat(_NUM_GRASPS, 1), _THUMB_SWING)
    angles = trials[range(_NUM_GRASPS), depths.argmin(1)]
    for motion in _CLOSING_MOTIONS:
        trials, depths = try_motion(angles, motion)
        last_free_step = (depths <= depths[:, :1] + _DEPTH_TOLERANCE).cumprod(1).sum(1) - 1
        angles = trials[range(_NUM_GRASPS), last_free_step]
    return angles.numpy()
