"""Fitting one molecule to a scan: many starts on coarse pixels, and the best of them to the end on fine ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.fit.model import ScanModel
from unraster.dataloading.afm.fit.parameters import Values
from unraster.dataloading.afm.fit.refine import refine
from unraster.dataloading.afm.fit.search import Pose, find_poses, starting_values
from unraster.dataloading.afm.fit.target import Target, to_unit_length
from unraster.dataloading.afm.simulate.adsorption import FlexibleMolecule
from unraster.dataloading.afm.simulate.geometry import Geometry, lie_on_face
from unraster.dataloading.afm.simulate.kernels import Floats32
from unraster.dataloading.afm.simulate.sites import Tip

_COARSE_PIXEL_SIZE = 0.45  # angstrom
_ROUNDS = ((6, 3), (3, 6))  # on coarse pixels: how many starts go on, and for how many steps
_FINE_STEPS = 15


@dataclass(frozen=True, eq=False)
class Fit:
    """The simulation of a molecule that is most like a scan."""

    score: float
    correlation: float  # the mean over the slices, without their background
    geometry: Geometry  # with x and y in the scan's frame, and the top atom at z = 0
    images: Floats32  # (K, x, y) in Hz, like those of the target
    heights: NDArray[np.float64]  # (K,) of the apex above the molecule's plane
    tip: Tip
    values: Values


def locate_molecule(conformer: Geometry, target: Target, tip: Tip) -> Pose:
    """Return roughly where in the target a molecule fits best."""
    return find_poses(_both_faces([conformer]), target.coarsen(_COARSE_PIXEL_SIZE), tip, most=1)[0]


def fit_molecule(conformers: Sequence[Geometry], target: Target, tip: Tip) -> Fit:
    """Fit the best of a molecule's `conformers`, wherever it lies, starting from a kind of `tip`."""
    poses = find_poses(_both_faces(conformers), target.coarsen(_COARSE_PIXEL_SIZE), tip, most=_ROUNDS[0][0])
    return _fit_poses(poses, target, tip)


def fit_in_place(atoms: Geometry, target: Target, tip: Tip) -> Fit:
    """Fit atoms that lie about where the target shows them, as predicted ones do."""
    centre = atoms.positions.mean(0)
    molecule = FlexibleMolecule(replace(atoms, positions=atoms.positions - centre))
    return _fit_poses([Pose(1, molecule, 0, centre[:2] - target.origin)], target, tip)


def _fit_poses(poses: Sequence[Pose], target: Target, tip: Tip) -> Fit:
    coarse = target.coarsen(_COARSE_PIXEL_SIZE)
    models = [ScanModel(pose.molecule, coarse, tip) for pose in poses]
    starts = [(model, starting_values(model, pose)) for model, pose in zip(models, poses, strict=True)]
    for count, steps in _ROUNDS:
        results = sorted((refine(model, values, steps) for model, values in starts[:count]), key=lambda end: end.cost)
        starts = [(result.model, result.values) for result in results]
    best_model, best_values = starts[0]
    cost, model, values = refine(ScanModel(best_model.molecule, target, tip), best_values, _FINE_STEPS)

    images = model.simulate(values).images
    correlation = float((to_unit_length(target.remove_background(images)) * target.contrast).sum((1, 2)).mean())
    geometry = model.geometry(values)
    positions = geometry.positions + np.append(target.origin, -geometry.positions[:, 2].max())
    in_scan = replace(geometry, positions=positions)
    return Fit(1 - math.exp(cost), correlation, in_scan, images, model.heights(values), model.tip(values), values)


def _both_faces(conformers: Sequence[Geometry]) -> list[FlexibleMolecule]:
    return [
        FlexibleMolecule(lie_on_face(conformer, is_turned_over))
        for is_turned_over in (False, True)
        for conformer in conformers
    ]
