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
from unraster.dataloading.afm.fit.transfer import superpose, transfer_values
from unraster.dataloading.afm.simulate.adsorption import FlexibleMolecule
from unraster.dataloading.afm.simulate.geometry import Geometry, lie_on_face
from unraster.dataloading.afm.simulate.kernels import Floats32
from unraster.dataloading.afm.simulate.sites import Tip

_COARSE_PIXEL_SIZE = 0.45  # angstrom
_DETAIL_SIZE = 0.7  # angstrom: the search for bonds takes all that is broader to be background
_SCALES = (0.92, 1.0, 1.08)
_OUTLINE_STARTS, _DETAIL_STARTS, _DETAIL_STEPS = 4, 3, 3
_ROUNDS = ((3, 3), (6, 1))  # on coarse pixels: how many steps each start takes, and how many starts then go on
_TRANSFERRED_STARTS, _TRANSFER_ROUNDS = 3, ((2, 1),)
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
    """Fit the best of a molecule's `conformers`, wherever it lies, starting from a kind of `tip`.

    Outlines are found from afar, and bonds only from near, but can say more. So both are searched for.
    """
    molecules, coarse = _both_faces(conformers), target.coarsen(_COARSE_PIXEL_SIZE)
    detail = replace(coarse, background_blur=_DETAIL_SIZE)
    by_outline = find_poses(molecules, coarse, tip, _OUTLINE_STARTS)
    by_detail = find_poses(molecules, detail, tip, _DETAIL_STARTS, _SCALES, slices=1)
    starts = [(pose.molecule, starting_values(ScanModel(pose.molecule, coarse, tip), pose)) for pose in by_outline]
    for pose in by_detail:
        model = ScanModel(pose.molecule, detail, tip)
        starts.append((pose.molecule, refine(model, starting_values(model, pose), _DETAIL_STEPS).values))
    return _fit_from(starts, target, tip)


def fit_like(conformers: Sequence[Geometry], other: Fit, target: Target, tip: Tip) -> Fit:
    """Fit a molecule from where the fit of an `other` one to the same target has ended."""
    positions = other.geometry.positions - np.append(target.origin, other.geometry.positions[:, 2].mean())
    geometry = replace(other.geometry, positions=positions)
    starts = [
        (pose.molecule, transfer_values(ScanModel(pose.molecule, target, tip), pose, geometry, other.values))
        for pose in superpose(_both_faces(conformers), geometry, _TRANSFERRED_STARTS)
    ]
    return _fit_from(starts, target, tip, _TRANSFER_ROUNDS)


def fit_in_place(atoms: Geometry, target: Target, tip: Tip) -> Fit:
    """Fit atoms that lie about where the target shows them, as predicted ones do."""
    centre = atoms.positions.mean(0)
    molecule = FlexibleMolecule(replace(atoms, positions=atoms.positions - centre))
    model = ScanModel(molecule, target.coarsen(_COARSE_PIXEL_SIZE), tip)
    return _fit_from(
        [(molecule, starting_values(model, Pose(1, molecule, 0, centre[:2] - target.origin)))], target, tip
    )


def _fit_from(
    starts: list[tuple[FlexibleMolecule, Values]], target: Target, tip: Tip, rounds: Sequence[tuple[int, int]] = _ROUNDS
) -> Fit:
    coarse = target.coarsen(_COARSE_PIXEL_SIZE)
    for steps, survivors in rounds:
        ends = [refine(ScanModel(molecule, coarse, tip), values, steps) for molecule, values in starts]
        starts = [(end.model.molecule, end.values) for end in sorted(ends, key=lambda end: end.cost)[:survivors]]
    molecule, values = starts[0]
    cost, model, values = refine(ScanModel(molecule, target, tip), values, _FINE_STEPS)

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
