import os
import shutil
from dataclasses import replace

import numpy as np
import pyopencl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ppafm_reference import Ppafm
from running import ROOT, python
from scipy.spatial.distance import cdist, pdist

from unraster.configs.afm.simulation import SimulationConfig
from unraster.dataloading.afm.simulate import scenes
from unraster.dataloading.afm.simulate.adsorption import Deformation, FlexibleMolecule
from unraster.dataloading.afm.simulate.conformers import build_conformers
from unraster.dataloading.afm.simulate.geometry import bonds_by_distance, lay_flat, rotate_about_z
from unraster.dataloading.afm.simulate.kernels import CHARGE, ENERGY
from unraster.dataloading.afm.simulate.microscope import lower_tip
from unraster.dataloading.afm.simulate.random_scans import Scanner
from unraster.dataloading.afm.simulate.sites import TIPS, SiteModel, build_sites
from unraster.dataloading.afm.simulate.structures import complete_geometry

CO = TIPS["CO"]
SEEDS = st.integers(0, 2**31)


def molecule(smiles, centre=(6, 6, 0), angle=0.4):
    (shape,) = build_conformers(smiles)
    return replace(shape, positions=rotate_about_z(shape.positions, angle) + centre)


def images(sample, tip=CO, heights=(7.0, 6.5), size=48, model=None, **options):
    heights = np.array(heights)
    sites = build_sites(sample, tip, model or SiteModel())
    return lower_tip(sites, tip, (size, size), 0.25, heights, **options).images(heights, tip)


def graphene():
    cell = np.array([[2.46, 0, 0], [1.23, 2.13, 0]])
    return complete_geometry(np.array([[0, 0, 0], [1.23, 0.71, 0.0]]), np.array([6, 6]), periods=cell)


@pytest.mark.slow
@pytest.mark.parametrize(
    "tip", [CO, replace(CO, stiffness=0.5, amplitude=0.6, offset=(0.3, -0.2)), TIPS["Xe"], TIPS["Cl"]], ids=range(4)
)
def test_every_slice_agrees_with_ppafm_in_shape_and_in_hertz(tip):
    try:
        pyopencl.get_platforms()
    except pyopencl.Error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ppafm needs an OpenCL driver")
    sample = molecule("Oc1ccc(F)nc1C=O")
    heights = tip.usual_height + 0.56 - 0.1 * np.arange(10)
    expected = Ppafm(tip, size=48).scan(sample.positions, sample.numbers, sample.charges, heights[0])
    for ours, theirs in zip(images(sample, tip, heights), expected, strict=True):
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > (0.998 if tip.is_quadrupole else 0.997)
        assert np.linalg.norm(ours - theirs) < 0.06 * np.linalg.norm(theirs)


def test_a_rigid_probe_feels_the_lennard_jones_gradient_of_one_atom():
    """The shift is f0 / 2k times the energy's second derivative, times 1 - 0.1 / amplitude as in ppafm."""
    tip = replace(CO, stiffness=1e4, amplitude=0.2)
    distance, radius, depth = 4.2, 1.908 + 1.6612, np.sqrt(0.003729 * 0.009106)
    curvature = depth * (156 * (radius / distance) ** 12 - 84 * (radius / distance) ** 6) / distance**2
    shift = images(molecule("[C]"), tip, [distance + 3])[0, 24, 24]
    assert shift == pytest.approx(0.5 * curvature * 16.0218 * 30300 / 3600, rel=0.03)


@settings(max_examples=10)
@given(st.integers(-7, 7), st.integers(-7, 7))
def test_the_image_moves_with_the_molecule_wherever_the_tiles_fall(dx, dy):
    moved = images(molecule("c1ccccc1Br", (8 + dx / 4, 8 + dy / 4, 0)), size=64, heights=[7.4, 6.7])
    centred = images(molecule("c1ccccc1Br", (8, 8, 0)), size=64, heights=[7.4, 6.7])
    difference = (np.roll(moved, (-dx, -dy), (1, 2)) - centred)[:, 8:-8, 8:-8]
    assert np.abs(difference).max() < 0.02 * np.ptp(centred)


def test_threads_and_atoms_beyond_the_cutoff_change_no_bit():
    alone = molecule("c1ccncc1")
    far = scenes._join(alone, molecule("c1ccccc1", (40, 6, 0)))
    assert np.array_equal(images(alone), images(far, threads=3))


def test_bonds_and_oval_halogens_share_out_what_the_atoms_had():
    sample = molecule("Clc1ccccc1Br")
    plain, shaped = (build_sites(sample, CO, model) for model in (SiteModel(), SiteModel({}, 0.6, 0.4, 0.1)))
    assert len(shaped) == len(plain) + 6 + 2 * 2
    assert shaped[:, [ENERGY, CHARGE]].sum(0) == pytest.approx(plain[:, [ENERGY, CHARGE]].sum(0))


def test_a_halogen_is_drawn_out_across_its_bond():
    sample = molecule("[Br][H]", angle=0)
    sample = replace(sample, positions=np.array([[6, 6, 0], [4.6, 6, 0.0]]), charges=np.zeros(2))
    (image,) = images(sample, heights=[7.0], model=SiteModel(halogen_width=0.55))
    bright = image > image.max() / 2
    assert bright[24].sum() >= bright[:, 24].sum() + 2


def test_the_halo_darkens_a_molecule_and_its_surroundings():
    sample = molecule("c1ccccc1")
    (halo,) = images(sample, replace(CO, halo=0.5), [6.7]) - images(sample, CO, [6.7])
    assert halo[24, 24] < halo[24, 40] < halo[0, 0] < 0


def test_each_ring_of_a_biphenyl_twists_by_itself_and_keeps_its_shape():
    flexible = FlexibleMolecule(molecule("Cc1ccc(cc1)-c1ccccc1", (0, 0, 0)))
    _, turning, still = flexible.fragments
    before, after = flexible.geometry.positions, flexible.deform(Deformation(np.array([0, 0.5, 0])))
    assert pdist(after[turning.atoms]) == pytest.approx(pdist(before[turning.atoms]))
    assert np.ptp(after[turning.atoms, 2]) > 1.5
    assert after[still.atoms] == pytest.approx(before[still.atoms])
    assert not FlexibleMolecule(molecule("c1ccc2ccccc2c1")).fragments


@given(SEEDS)
def test_laying_flat_neither_bends_nor_mirrors(seed):
    positions = np.random.default_rng(seed).normal(size=(4, 3))
    flat = lay_flat(positions, np.array([6, 6, 8, 1]))
    assert pdist(flat) == pytest.approx(pdist(positions))
    assert np.linalg.det(flat[1:] - flat[0]) == pytest.approx(np.linalg.det(positions[1:] - positions[0]))
    assert np.ptp(flat[:, 2]) <= np.ptp(flat[:, 0]) or np.abs(flat[:3, 2]).max() < 0.05


@given(SEEDS)
def test_the_bonds_of_a_varied_scene_are_those_of_its_molecules(seed):
    """Labels find their bonds by distance, so no neighbour may come so near, and no twist pull so far."""
    random, (shape,) = np.random.default_rng(seed), build_conformers("Ic1ccc(cc1)-c1ccc(Br)s1")
    placed = scenes.place(scenes.orient(shape, random, keep_orientation=False, adsorb=True), 16, random, centred=True)
    scene = scenes.add_neighbours(placed, lambda: placed, random)
    assert bonds_by_distance(scene.positions, scene.numbers).tolist() == scene.bonds.tolist()


def test_adatoms_lie_below_the_nitrogens_that_bind_them():
    scanner, (shape,) = Scanner(SimulationConfig(adatoms=["Ag"]), 16, 1.0, 1), build_conformers("N#Cc1ccccc1")
    all_atoms = [scanner.scan(shape, np.random.default_rng(seed)).atoms for seed in range(30)]
    pairs = [(atoms[atoms[:, 4] == 47], atoms[atoms[:, 4] == 7]) for atoms in all_atoms if 47 in atoms[:, 4]]
    bound = [(metal, nitrogen) for metal, nitrogen in pairs if cdist(metal[:, :3], nitrogen[:, :3]).min() < 2.5]
    assert 3 <= len(bound) < 20
    assert all(metal[0, 2] < nitrogen[0, 2] for metal, nitrogen in bound)


def test_a_periodic_sheet_fills_the_window_without_edges():
    stack, atoms, _ = Scanner(SimulationConfig(), 64, 0.25, 10).scan(graphene(), np.random.default_rng(0))
    inside = ((atoms[:, :2] > 0) & (atoms[:, :2] < 15.75)).all(1)
    assert inside.sum() == pytest.approx(15.75**2 / 2.62, rel=0.05)
    corner, middle = stack[0, :20, :20], stack[0, 22:42, 22:42]
    assert corner.mean() == pytest.approx(middle.mean(), rel=0.02)


@pytest.mark.slow
def test_a_read_only_installation_compiles_once(tmp_path):
    """A file in the place of __pycache__ stops even root from writing there."""
    shutil.copy(ROOT / "dataloading/afm/simulate/kernels.py", tmp_path)
    (tmp_path / "__pycache__").touch()
    script = """
import numpy as np, kernels
def zeros(*shape): return np.zeros(shape, np.float32)
probe = kernels.Probe(*np.ones(8, np.float32))
results = zeros(0, 0, 0, 0), zeros(0, 0, 0), zeros(0, 0, 0, 0)
kernels.relax_probe(zeros(0, 6), zeros(0, 4), zeros(0, 8), zeros(1), probe, *results)
print(len(kernels.relax_probe.stats.cache_hits))"""
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    assert [python("-c", script, env=environment)[0] for _ in range(2)] == ["0\n", "1\n"]
