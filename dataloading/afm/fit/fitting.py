"""Fitting one molecule to a scan: many starts on coarse pixels, and the best of them to the end on fine ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from unraster.dataloading.afm.fit.model import ScanModel
from unraster.dataloading.afm.fit.parameters import Values
from unraster.dataloading.afm.fit.refine import refine
from unraster.dataloading.afm.fit.search import Pose, find_poses, starting_values
from unraster.dataloading.afm.fit.target import Target
from unraster.dataloading.afm.fit.transfer import superpose, transfer_values
from unraster.dataloading.afm.simulate.adsorption import FlexibleMolecule
from unraster.dataloading.afm.simulate.geometry import Geometry, lie_on_face
from unraster.dataloading.afm.simulate.kernels import Floats32
from unraster.dataloading.afm.simulate.sites import Tip

_COARSE_PIXEL_SIZE = 0.45  # angstrom
_DETAIL_SIZE = 0.7  # angstrom: the search for bonds takes all that is broader to be background
_MOLECULE_SIZE, _FAINTEST = 4.0, 0.2  # angstrom, and the share of the strongest contrast below which it is not raised
_SCALES = (0.92, 1.0, 1.08)
_OUTLINE_STARTS, _DETAIL_STARTS, _DETAIL_STEPS = 4, 3, 3
_FIRST_STEPS, _SURVIVORS, _SECOND_STEPS = 3, 3, 4  # all starts take a few steps, and the best of them some more
_TRANSFERRED_STARTS = 3
_FINE_STEPS = 15


@dataclass(frozen=True, eq=False)
class Fit:
    """The simulation of a molecule that is most like a scan."""

    score: float  # the mean correlation of the slices without their background, less a little for unusual values
    geometry: Geometry  # with x and y in the scan's frame, and the top atom at z = 0
    on_image: NDArray[np.float64]  # (N, 2): those x and y after the scan's own errors of scale and shear
    images: Floats32  # (K, x, y) in Hz, like those of the target
    tip: Tip
    values: Values


class RoughFit(NamedTuple):
    """Where a descent on coarse pixels has ended."""

    cost: float
    molecule: FlexibleMolecule
    values: Values


def locate_molecule(conformer: Geometry, target: Target, tip: Tip) -> Pose:
    """Return roughly where in the target a molecule fits best."""
    coarse = target.coarsen(_COARSE_PIXEL_SIZE)
    # With the contrast evened out, a bright adatom or a step edge does not outweigh the molecule.
    strength = np.sqrt(ndimage.gaussian_filter(coarse.contrast**2, _MOLECULE_SIZE / coarse.pixel_size, axes=(1, 2)))
    evened = coarse.contrast / (strength + _FAINTEST * strength.max((1, 2), keepdims=True))
    return find_poses(_both_faces([conformer]), replace(coarse, images=evened), tip, most=1)[0]


def fit_roughly(conformers: Sequence[Geometry], target: Target, tip: Tip) -> RoughFit:
    """Find the best of a molecule's `conformers` and how it lies, starting from a kind of `tip`.

    Outlines are found from afar, and bonds only from near, but can say more. So both are searched for.
    """
    molecules, coarse = _both_faces(conformers), target.coarsen(_COARSE_PIXEL_SIZE)
    detail = replace(coarse, background_blur=_DETAIL_SIZE)
    starts = [_start_at(pose, coarse, tip) for pose in find_poses(molecules, coarse, tip, _OUTLINE_STARTS)]
    by_detail = [
        _start_at(pose, detail, tip) for pose in find_poses(molecules, detail, tip, _DETAIL_STARTS, _SCALES, slices=1)
    ]
    starts += _descend(by_detail, detail, tip, _DETAIL_STEPS)
    survivors = _descend(starts, coarse, tip, _FIRST_STEPS)[:_SURVIVORS]
    return _descend(survivors, coarse, tip, _SECOND_STEPS)[0]


def fit_like(conformers: Sequence[Geometry], other: Fit, target: Target, tip: Tip) -> RoughFit:
    """Fit a molecule roughly, from where the fit of an `other` one to the same target has ended."""
    corner = target.origin + _reference_shift(other.values, target)
    positions = other.geometry.positions - np.append(corner, other.geometry.positions[:, 2].mean())
    geometry, coarse = replace(other.geometry, positions=positions), target.coarsen(_COARSE_PIXEL_SIZE)
    starts = [
        RoughFit(
            math.inf,
            pose.molecule,
            transfer_values(ScanModel(pose.molecule, coarse, tip), pose, geometry, other.values),
        )
        for pose in superpose(_both_faces(conformers), geometry, _TRANSFERRED_STARTS)
    ]
    return _descend(starts, coarse, tip, _FIRST_STEPS)[0]


def fit_in_place(atoms: Geometry, target: Target, tip: Tip) -> Fit:
    """Fit atoms that lie about where the target shows them, as predicted ones do."""
    centre, coarse = atoms.positions.mean(0), target.coarsen(_COARSE_PIXEL_SIZE)
    molecule = FlexibleMolecule(replace(atoms, positions=atoms.positions - centre))
    start = _start_at(Pose(1, molecule, 0, centre[:2] - target.origin), coarse, tip)
    return fit_finely(_descend([start], coarse, tip, _FIRST_STEPS + _SECOND_STEPS)[0], target, tip)


def fit_finely(start: RoughFit, target: Target, tip: Tip, steps: int = _FINE_STEPS) -> Fit:
    """Vary all parameters on the target's own pixels, for up to so many `steps`."""
    cost, model, values = refine(ScanModel(start.molecule, target, tip), start.values, steps)
    images = model.simulate(values).images
    geometry, centre = model.geometry(values), np.array([values["x"], values["y"]])
    corner = target.origin + _reference_shift(values, target)
    in_scan = replace(geometry, positions=geometry.positions + np.append(corner, -geometry.positions[:, 2].max()))
    distortion = np.array([[values["scale_x"], 0], [values["shear"] * values["scale_x"], values["scale_y"]]])
    on_image = (geometry.positions[:, :2] - centre) @ distortion + centre + corner
    return Fit(1 - math.exp(cost), in_scan, on_image, images, model.tip(values), values)


def _reference_shift(values: Values, target: Target) -> NDArray[np.float64]:
    """The fit shifts every slice by itself. The atoms belong on the one that was not moved to remove the drift."""
    return np.array([values[f"shift_{axis}_{target.reference}"] for axis in "xy"])


def _start_at(pose: Pose, target: Target, tip: Tip) -> RoughFit:
    return RoughFit(math.inf, pose.molecule, starting_values(ScanModel(pose.molecule, target, tip), pose))


def _descend(starts: Sequence[RoughFit], target: Target, tip: Tip, steps: int) -> list[RoughFit]:
    """Take some steps from each start, and return the ends, the best first."""
    ends = [refine(ScanModel(start.molecule, target, tip, rough=True), start.values, steps) for start in starts]
    return sorted((RoughFit(end.cost, end.model.molecule, end.values) for end in ends), key=lambda end: end.cost)


def _both_faces(conformers: Sequence[Geometry]) -> list[FlexibleMolecule]:
    return [
        FlexibleMolecule(lie_on_face(conformer, is_turned_over))
        for is_turned_over in (False, True)
        for conformer in conformers
    ]
