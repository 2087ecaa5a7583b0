"""Starting one molecule's fit from that of another, so that similar ones end in the same minimum and compare fairly."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from unraster.dataloading.afm.fit.model import ScanModel
from unraster.dataloading.afm.fit.parameters import Values
from unraster.dataloading.afm.fit.search import Pose, distinct_poses
from unraster.dataloading.afm.simulate.adsorption import FlexibleMolecule
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.graphs.kdtree import KDTree

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_ITERATIONS = 8
_MATCH_DISTANCE = 1.0  # angstrom; an atom that is farther from all of the other molecule has no counterpart
_OTHER_ELEMENT = 0.3  # what a match of unlike atoms loses
_SHAPE_PRIOR = 0.1  # angstrom of misplaced atoms that going far towards a limit is worth


def superpose(molecules: Sequence[FlexibleMolecule], other: Geometry, most: int) -> list[Pose]:
    """Return up to `most` poses in which a molecule's shapes cover `other`, by iterated closest points."""
    fixed, fixed_numbers = _skeleton(other)
    tree = KDTree(np.column_stack([fixed.real, fixed.imag]))
    poses = []
    for molecule in molecules:
        moving, numbers = _skeleton(molecule.geometry)
        turns, centres = np.exp(1j * _ANGLES)[:, None], np.full((len(_ANGLES), 1), fixed.mean())
        for _ in range(_ITERATIONS):
            placed = turns * moving + centres
            distances, nearest = tree.query(np.stack([placed.real, placed.imag], -1))
            weights = 1 / (1 + (distances / _MATCH_DISTANCE) ** 4)
            weights /= weights.sum(1, keepdims=True)
            mean_moving = (weights * moving).sum(1, keepdims=True)
            mean_fixed = (weights * fixed[nearest]).sum(1, keepdims=True)
            covariance = (weights * (fixed[nearest] - mean_fixed) * (moving - mean_moving).conj()).sum(1, keepdims=True)
            turns = np.exp(1j * np.angle(covariance))
            centres = mean_fixed - turns * mean_moving
        scores = (np.exp(-2 * distances**2) * (1 - _OTHER_ELEMENT * (fixed_numbers[nearest] != numbers))).sum(1)
        poses += [
            Pose(score, molecule, float(np.angle(turn)), np.array([centre.real, centre.imag]))
            for score, turn, centre in zip(scores, turns[:, 0], centres[:, 0], strict=True)
        ]
    return distinct_poses(poses, most)


def transfer_values(model: ScanModel, pose: Pose, other: Geometry, other_values: Values) -> Values:
    """Return the values of another fit's microscope, with the molecule in `pose` and bent as `other` is."""
    shared = {name: value for name, value in other_values.items() if name not in model.shape_names}
    vector = model.space.to_vector(shared | {"angle": pose.angle, "x": pose.centre[0], "y": pose.centre[1]})
    distances, nearest = KDTree(other.positions[:, :2]).query(pose.positions[:, :2])
    is_matched = (distances < _MATCH_DISTANCE) & (pose.molecule.geometry.numbers > 1) & (other.numbers[nearest] > 1)
    indices = [model.space.names.index(name) for name in model.shape_names]

    def height_errors(shape: NDArray[np.float64]) -> NDArray[np.float64]:
        vector[indices] = shape
        heights = model.geometry(model.space.to_values(vector)).positions[:, 2]
        return np.append((heights - other.positions[nearest, 2])[is_matched], _SHAPE_PRIOR * shape)

    vector[indices] = least_squares(height_errors, np.zeros(len(indices)), max_nfev=4).x
    return model.space.to_values(vector)


def _skeleton(geometry: Geometry) -> tuple[NDArray[np.complex128], NDArray[np.int64]]:
    """Return the heavy atoms as x + iy, which a multiplication turns, and their atomic numbers."""
    x, y, _ = geometry.positions[geometry.in_skeleton].T
    return x + 1j * y, geometry.numbers[geometry.in_skeleton]
