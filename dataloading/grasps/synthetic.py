"""Rounded solids, with grasps found by laying the built-in hand against them and closing its fingers."""

from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from unraster.array_types import Floats
from unraster.configs.grasps import HandConfig
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.dataloading.grasps.hand_files import read_hand
from unraster.runtime.files import atomic_write

_GRASPS, _POINTS = 20, 1024
_HOLLOW = np.array([0, -0.012, 0.075])  # of the palm, where an object rests


def write_solids(folder: Path, count: int, seed: int) -> None:
    random, hand = np.random.default_rng(seed), read_hand(HandConfig(), torch.device("cpu"))
    for number in range(count):
        directions = random.normal(size=(_POINTS, 3))
        squareness, axes = random.uniform(2, 6), random.uniform(0.02, 0.05, 3)
        points = axes * directions / np.linalg.norm(directions, squareness, 1, keepdims=True)
        turns = Rotation.random(_GRASPS, 0) * Rotation.from_rotvec(random.normal(0, 0.03, (_GRASPS, 3)))
        translation, joints = _grasp(hand, points, turns)
        with atomic_write(folder / f"solid_{number}.npz") as partial, partial.open("wb") as file:
            np.savez(file, points=points, translation=translation, euler=turns.as_euler("xyz"), joints=joints)


def _grasp(hand: Hand, points: Floats, turns: Rotation) -> tuple[Floats, Floats]:
    back = turns.apply([0, 1, 0])
    translation = back * (points @ back.T).max(0)[:, None] - turns.apply(_HOLLOW)
    names = [name.rpartition(":")[2] for name in hand.joint_names]
    start = {"THJ4": 0.6, "THJ3": 1.2}
    angles = torch.tensor([start.get(name, 0.0) for name in names]).repeat(_GRASPS, 1)
    pose = torch.tensor(translation).float(), torch.tensor(turns.as_matrix()).float()
    cloud = torch.tensor(points[:400]).float()

    def depths(trials: torch.Tensor) -> torch.Tensor:
        shares = ((trials - hand.low) / (hand.high - hand.low)).flatten(0, 1)
        places, rotations = (each.repeat_interleave(trials.shape[1], 0) for each in pose)
        frames = hand.pose(Grasps(places, rotations, shares))
        return hand.depths(frames, cloud.expand(len(frames), -1, -1)).sum(1).view(trials.shape[:2])

    # The thumb swings out until it is clear. Then each finger closes as far as it can without going in.
    motions = [{"THJ3": -1.2, "THJ4": -0.6}, {"THJ1": -0.5, "THJ0": -1.2}]
    motions += [{f"{finger}J2": 1.3, f"{finger}J1": 1.2, f"{finger}J0": 0.8} for finger in ("FF", "MF", "RF", "LF")]
    for number, motion in enumerate(motions):
        trials = angles[:, None] + torch.linspace(0, 1, 12)[:, None] * torch.tensor(
            [motion.get(name, 0.0) for name in names]
        )
        found = depths(trials)
        free = (found <= found[:, :1] + 1e-3).cumprod(1).sum(1) - 1
        angles = trials[range(_GRASPS), free if number else found.argmin(1)]
    return translation, angles.numpy()
