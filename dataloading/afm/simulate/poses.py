"""Placing molecules at random in a square scan window. Lengths are in angstrom."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from unraster.dataloading.afm.simulate.geometry import Geometry, lay_flat
from unraster.graphs.kdtree import KDTree

_COPY_PROBABILITIES = (0.65, 0.15, 0.1, 0.1)  # that a scene has one copy of its molecule, two, and so on
MAX_COPIES = len(_COPY_PROBABILITIES)
_MAX_TILT_DEGREES = 5.0
_FULL_TILT_SIZE = 8  # in a scene, a larger molecule lies flatter
_MAX_SHIFT = 1.5  # from the window's centre
_EDGE_MARGIN = 0.3  # the probe's offset moves the labels by up to this
_CONTACT_DISTANCES = (2.4, 3.4)  # the least and the greatest between the atoms of neighbouring copies
_SLIDE_STEP = 0.2
_FORCE_RANGE = 3.5  # atoms farther than this outside the window change nothing in it


def draw_pose(
    molecule: Geometry, width: float, random: np.random.Generator, *, keep_orientation: bool, bend: bool = False
) -> NDArray[np.float64]:
    """Return (N, 3) positions near the middle of a window of `width`, with the top atom at z = 0.

    The molecule lies on either side with a slight tilt, unless `keep_orientation` lets it turn only about z. With
    `bend`, it also gives way to the surface.
    """
    positions = molecule.positions
    if not keep_orientation:
        positions = lay_flat(positions, molecule.numbers)
        flip = Rotation.from_euler("x", np.pi * random.integers(2))
        heading = random.uniform(0, 360)
        tilt = random.uniform(0, _MAX_TILT_DEGREES)
        if bend:
            tilt *= min(1, _FULL_TILT_SIZE / np.ptp(positions, axis=0).max()) ** 2
            positions = _bend(positions, random)
        positions = (Rotation.from_euler("zx", [heading, tilt], degrees=True) * flip).apply(positions)
    positions = Rotation.from_euler("z", random.uniform(0, 2 * np.pi)).apply(positions)
    low, high = positions.min(0), positions.max(0)
    # A large molecule is shifted less, so that it stays on the image.
    max_shift = np.clip((width - (high - low)[:2]) / 2 - _EDGE_MARGIN, 0, _MAX_SHIFT)
    centre = width / 2 + random.uniform(-max_shift, max_shift)
    return positions + np.append(centre - (low + high)[:2] / 2, -high[2])


def build_scene(molecule: Geometry, width: float, random: np.random.Generator, *, keep_orientation: bool) -> Geometry:
    """Pose a bent molecule, often with copies of it that slide in from the sides until they touch, as in an island."""
    positions = draw_pose(molecule, width, random, keep_orientation=keep_orientation, bend=True)
    copies = 1 + random.choice(MAX_COPIES, p=_COPY_PROBABILITIES)
    for _ in range(copies - 1):
        copy = draw_pose(molecule, width, random, keep_orientation=keep_orientation, bend=True)
        direction = random.uniform(0, 2 * np.pi)
        copy[:, 2] -= random.uniform(0, 0.15)
        path = np.arange(2 * width, 0, -_SLIDE_STEP)[:, None] * [np.cos(direction), np.sin(direction), 0]
        gaps = KDTree(positions).query(copy + path[:, None])[0].min(1)
        free_steps = np.cumprod(gaps > random.uniform(*_CONTACT_DISTANCES)).sum()
        positions = np.concatenate([positions, copy + path[max(free_steps - 1, 0)]])
    near = (np.abs(positions[:, :2] - width / 2) < width / 2 + _FORCE_RANGE).all(1)
    return Geometry(positions[near], np.tile(molecule.numbers, copies)[near], np.tile(molecule.charges, copies)[near])


def _bend(flat: NDArray[np.float64], random: np.random.Generator) -> NDArray[np.float64]:
    """Bend a molecule as a surface does: its rim up or down, and each atom a little by itself."""
    outwards = flat[:, :2] / np.maximum(np.abs(flat[:, :2]).max(0), 3)
    rim_lift = random.normal(0, 0.12, 2)
    atom_lift = random.normal(0, 0.03, len(flat))
    strength = random.random()
    return flat + strength * (outwards**2 @ rim_lift + atom_lift)[:, None] * [0, 0, 1]
