from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from unraster.configs.afm.simulation import SimulationConfig
from unraster.dataloading.afm.drift import estimate_drift
from unraster.dataloading.afm.fit.model import ScanModel
from unraster.dataloading.afm.fit.ranking import fit_molecules
from unraster.dataloading.afm.fit.target import prepare_target
from unraster.dataloading.afm.fit.transfer import superpose
from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.simulate.adsorption import FlexibleMolecule
from unraster.dataloading.afm.simulate.conformers import build_conformers
from unraster.dataloading.afm.simulate.geometry import rotate_about_z
from unraster.dataloading.afm.simulate.random_scans import Scanner
from unraster.dataloading.afm.simulate.sites import TIPS

FRAME = Frame(np.zeros(2), np.full(2, 0.25))


def scan(smiles, seed=0, slices=4, size=60):
    scanner = Scanner(SimulationConfig(z_step=0.2), size, 0.25, slices)
    return scanner.scan(build_conformers(smiles)[0], np.random.default_rng(seed))


@settings(max_examples=10)
@given(st.integers(0, 2**31))
def test_drift_is_found_although_the_contrast_changes(seed):
    stack = scan("c1ccc2ncccc2c1", seed, slices=5, size=80).stack
    drift = np.random.default_rng(seed).uniform(-1, 1, (5, 2)).cumsum(0)
    moved = np.array(
        [ndimage.shift(image, shift / 0.25, mode="nearest") for image, shift in zip(stack, drift, strict=True)]
    )
    steps = np.diff(estimate_drift(moved, 0.25, 2) - drift, axis=0)
    assert np.abs(steps).max() < 0.6  # a tilted molecule itself seems to move with the height


@pytest.mark.parametrize("noise", [0, 1])
def test_a_plane_with_or_without_noise_is_blank(noise):
    stack = np.indices((3, 60, 60))[1] * 0.3 + np.random.default_rng(0).normal(0, noise, (3, 60, 60))
    assert prepare_target(stack, np.arange(3.0), FRAME) is None


def test_the_derivatives_are_near_those_of_finite_differences():
    """They leave out distant sites, and come from a spline of energies, so they only steer the descent."""
    smiles = "O=Cc1ccc(Br)cc1"
    target = prepare_target(scan(smiles).stack, -0.2 * np.arange(4), FRAME)
    model = ScanModel(FlexibleMolecule(build_conformers(smiles)[0]), target, TIPS["CO"])
    values = model.space.to_values(model.space.to_vector({"x": 7, "y": 7, "angle": 1, "height": 0.3, "offset_x": 0.3}))
    derivatives = target.remove_background(model.derivatives(model.simulate(values)))
    for name, derivative in zip(model.shared_names, derivatives, strict=False):
        above, below = (model.simulate(values | {name: values[name] + step}).images for step in (0.01, -0.01))
        difference = target.remove_background((above - below) / 0.02)
        assert np.linalg.norm(derivative - difference) < 0.5 * np.linalg.norm(difference), name


@pytest.mark.parametrize("seed", [0, 1])
def test_a_fit_puts_each_atom_where_it_is_whichever_way_the_axes_run(seed):
    smiles = "Brc1ccc2ccc(F)cc2c1"
    stack, atoms, _ = scan(smiles, seed)
    frame = Frame(np.array([100.0, 59 * 0.25]), np.array([0.25, -0.25]))
    target = prepare_target(stack[::-1, :, ::-1], 0.2 * np.arange(4), frame)
    (fit,) = fit_molecules([build_conformers(smiles)], target, TIPS["CO"], workers=1)
    distances = cdist(fit.geometry.positions[:, :2] - [100, 0], atoms[:, :2])
    distances[fit.geometry.numbers[:, None] != atoms[:, 4]] = np.inf
    assert fit.score > 0.98
    assert distances.min(1).max() < 0.35


def test_a_similar_molecule_is_superposed_on_its_common_part():
    (other,), (shape,) = build_conformers("Clc1cccc2ccccc12"), build_conformers("Clc1ccc(C)c2ccccc12")
    other = replace(other, positions=rotate_about_z(other.positions, 2) + np.array([5, 3, 0]))
    faces = [FlexibleMolecule(replace(shape, positions=shape.positions * face)) for face in (1, [1, -1, -1])]
    (pose,) = superpose(faces, other, 1)
    assert cdist(other.positions[other.numbers > 1], pose.positions).min(1).max() < 0.25
