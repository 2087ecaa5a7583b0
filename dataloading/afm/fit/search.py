"""Finding where and how a molecule may lie in a scan, by cross-correlation. Lengths are in angstrom."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from unraster.dataloading.afm.blur import blur_matrix
from unraster.dataloading.afm.fit.model import ScanModel
from unraster.dataloading.afm.fit.parameters import IMAGE_RANGES, Values
from unraster.dataloading.afm.fit.target import Target, to_unit_length
from unraster.dataloading.afm.simulate.adsorption import FlexibleMolecule
from unraster.dataloading.afm.simulate.geometry import rotate_about_z
from unraster.dataloading.afm.simulate.kernels import Floats32
from unraster.dataloading.afm.simulate.microscope import lower_tip
from unraster.dataloading.afm.simulate.sites import Tip

_TEMPLATE_HEIGHTS = np.array([0.9, 0.35, 0.05, -0.3])  # from the usual height
_TRIED_HEIGHTS = np.linspace(-0.6, 2.0, 27)
_TEMPLATE_MARGIN = 3.5
_RIM_STEP, _MIN_ANGLES = 1.0, 36  # from one angle to the next, a molecule's rim moves by no more than this
_SAME_PLACE = 0.9  # two poses are one if all their atoms are within this distance of a like one


class Pose(NamedTuple):
    """One way in which a molecule may lie."""

    score: float  # a rough correlation with the scan
    molecule: FlexibleMolecule
    angle: float
    centre: NDArray[np.float64]  # (2,) from the target's first pixel
    scale: float = 1.0  # of the scan against the molecule

    @property
    def positions(self) -> NDArray[np.float64]:
        """The atoms' (N, 3) positions."""
        return rotate_about_z(self.molecule.geometry.positions, self.angle) + np.append(self.centre, 0)


def find_poses(
    molecules: Sequence[FlexibleMolecule],
    target: Target,
    tip: Tip,
    most: int,
    scales: Sequence[float] = (1.0,),
    slices: int = 3,
) -> list[Pose]:
    """Return up to `most` different poses of a molecule's conformers and faces, the likeliest first.

    Each of the `scales` is tried, on up to so many `slices` of the target.
    """
    radius = max(float(np.linalg.norm(molecule.geometry.positions[:, :2], axis=1).max()) for molecule in molecules)
    angles = np.linspace(0, 2 * np.pi, max(_MIN_ANGLES, math.ceil(2 * np.pi * radius / _RIM_STEP)), endpoint=False)
    half_side = math.ceil((radius + _TEMPLATE_MARGIN) / target.pixel_size)
    side = fft.next_fast_len(max(math.ceil(math.hypot(*target.shape)), 2 * half_side + 1), real=True)
    templates = np.array([_simulate_templates(molecule, target, tip, half_side) for molecule in molecules])
    template_spectra = fft.rfft2(templates, (side, side)).conj()[:, :, None]
    images = target.contrast[np.unique(((np.arange(slices) + 1.5) / (slices + 1) * len(target.heights)).astype(int))]

    # Turning the scan, and not the templates, serves all of them at once.
    offsets = np.stack([*np.indices((side, side)) - side // 2, np.zeros((side, side))], -1)
    peaks = []
    for scale in scales:
        scores, centres = np.zeros((len(molecules), len(angles))), np.zeros((len(molecules), len(angles), 2))
        for number, angle in enumerate(angles):
            pixels = scale * rotate_about_z(offsets, angle)[..., :2] + (np.array(target.shape) - 1) / 2
            turned = [scale * ndimage.map_coordinates(image, np.moveaxis(pixels, -1, 0), order=1) for image in images]
            correlations = fft.irfft2(fft.rfft2(np.array(turned, np.float32)) * template_spectra, (side, side))
            by_place = np.roll(correlations.max(1).mean(1), (half_side, half_side), (1, 2)).reshape(len(molecules), -1)
            scores[:, number] = by_place.max(1)
            centres[:, number] = pixels.reshape(-1, 2)[by_place.argmax(1)] * target.pixel_size
        is_peak = (scores >= np.roll(scores, 1, 1)) & (scores >= np.roll(scores, -1, 1))
        peaks += [Pose(scores[i, j], molecules[i], angles[j], centres[i, j], scale) for i, j in np.argwhere(is_peak)]
    return distinct_poses(peaks, most)


def distinct_poses(candidates: Sequence[Pose], most: int) -> list[Pose]:
    """Return the `most` best poses, without those that only repeat a better one."""
    poses: list[Pose] = []
    for pose in sorted(candidates, key=lambda pose: -pose.score):
        if len(poses) < most and not any(_are_alike(pose, other) for other in poses):
            poses.append(pose)
    return poses


def starting_values(model: ScanModel, pose: Pose) -> Values:
    """Return the values of a pose, with the height and the step between slices at which it fits best."""
    target = model.target
    values = _usual_values(model, pose.angle, pose.centre)
    values |= {"scale_x": pose.scale, "scale_y": pose.scale}
    heights = _TRIED_HEIGHTS
    correlations = np.einsum("kxy,hxy->kh", target.contrast, _simulate_contrast(model, values, heights))
    log_factors = np.linspace(*IMAGE_RANGES["log_step_factor"], 11)[1:-1]
    slice_heights = heights[:, None, None] + np.outer(np.exp(log_factors), target.heights - target.heights.mean())
    totals = sum(np.interp(slice_heights[..., k], heights, row) for k, row in enumerate(correlations))
    best_height, best_factor = np.unravel_index(np.argmax(totals - 0.01 * log_factors**2), slice_heights.shape[:2])
    return values | {"height": heights[best_height], "log_step_factor": log_factors[best_factor]}


def _usual_values(model: ScanModel, angle: float, centre: Sequence[float] | NDArray[np.float64]) -> Values:
    return model.space.to_values(model.space.to_vector({"angle": angle, "x": centre[0], "y": centre[1]}))


def _simulate_templates(molecule: FlexibleMolecule, target: Target, tip: Tip, half_side: int) -> Floats32:
    """Return the contrast of the molecule in the middle of a square, at a few heights."""
    square = replace(target, images=np.zeros((1, 2 * half_side + 1, 2 * half_side + 1), np.float32), atoms=None)
    model = ScanModel(molecule, square, tip)
    values = _usual_values(model, 0, [half_side * target.pixel_size] * 2)
    return _simulate_contrast(model, values, _TEMPLATE_HEIGHTS)


def _simulate_contrast(model: ScanModel, values: Values, heights: NDArray[np.float64]) -> Floats32:
    target, tip = model.target, model.tip(values)
    apex = model.apex_heights(values, heights)
    images = lower_tip(model.sites(values), tip, target.shape, target.pixel_size, apex).images(apex, tip)
    along_x, along_y = (
        blur_matrix(values[name] + (axis - values[name]) / values[f"scale_{name}"], axis, target.blur)
        for name, axis in zip("xy", target.axes, strict=True)
    )
    return to_unit_length(target.remove_background(along_x @ images @ along_y.T))


def _are_alike(one: Pose, other: Pose) -> bool:
    """Whether two poses put the same elements in the same places, as a symmetric molecule's do."""
    numbers = one.molecule.geometry.numbers
    distances = np.linalg.norm(one.positions[:, None] - other.positions, axis=-1)
    is_matched = ((distances < _SAME_PLACE) & (numbers[:, None] == other.molecule.geometry.numbers)).any(1)
    return bool(is_matched[numbers > 1].all())
