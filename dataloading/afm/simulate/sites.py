"""The tip, and the sites by which a sample acts on its probe. Lengths are in angstrom, and energies in eV."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.elements import SYMBOLS
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.dataloading.afm.simulate.kernels import CHARGE, ENERGY, RADIUS, Probe, X, Y

NEWTONS_PER_METRE = 16.0218  # in one eV / A^2
PROBE_LENGTH = 3.0  # from the apex, which is the metal end of the tip, to the probe particle
# Lennard-Jones halogens stand far higher above a ring than measured ones. About so much comes off their radii.
HALOGEN_OVERSIZE = {17: 0.2, 35: 0.38, 53: 0.42}
_COULOMB = 14.3996  # eV A / e^2
_RADIAL_STIFFNESS = 30.0  # N/m
_USUAL_CLEARANCE = 2.04  # from a plane of carbon atoms to the probe's surface, which puts a CO tip's apex at 6.7
_HOLE_DISTANCE = 1.5  # from a halogen to its sigma hole

# The Lennard-Jones parameters are those of ppafm: OPLS where it has the element, and else Batsanov's radii (Inorganic
# Materials 37, 871, 2001).
_OTHER_RADIUS, _OTHER_ENERGY = 2.0, 0.01
_OPLS = {
    "H": (1.487, 0.000681), "He": (1.4815, 0.000945), "B": (2.08, 0.003729), "C": (1.908, 0.003729),
    "N": (1.78, 0.007372), "O": (1.6612, 0.009106), "F": (1.75, 0.002645), "Ne": (1.5435, 0.003643),
    "Si": (1.9, 0.02549), "P": (2.1, 0.008673), "S": (2.0, 0.010841), "Cl": (1.948, 0.011491),
    "Ar": (1.8805, 0.012341), "Br": (2.22, 0.013876), "I": (2.35, 0.017345), "Xe": (2.1815, 0.024344),
}  # fmt: skip
_BATSANOV = {
    "Na": 2.77, "Mg": 2.42, "Al": 2.4, "K": 3.02, "Ca": 2.78, "Sc": 2.62, "Ti": 2.44, "V": 2.27, "Cr": 2.23,
    "Mn": 2.25, "Fe": 2.27, "Co": 2.25, "Ni": 2.23, "Cu": 2.23, "Zn": 2.24, "Ga": 2.41, "Ge": 2.32, "As": 2.25,
    "Se": 2.18, "Rb": 3.15, "Sr": 2.94, "Y": 2.71, "Zr": 2.57, "Nb": 2.46, "Mo": 2.39, "Tc": 2.37, "Ru": 2.35,
    "Rh": 2.32, "Pd": 2.35, "Ag": 2.37, "Cd": 2.37, "In": 2.53, "Sn": 2.46, "Sb": 2.41, "Te": 2.36, "Cs": 3.3,
    "Ba": 3.05, "La": 2.81, "Hf": 2.52, "Ta": 2.42, "W": 2.36, "Re": 2.35, "Os": 2.33, "Ir": 2.34, "Pt": 2.37,
    "Au": 2.41, "Hg": 2.25, "Tl": 2.53, "Pb": 2.53, "Bi": 3.52,
}  # fmt: skip
RADII, _ENERGIES = np.array(
    [_OPLS.get(symbol) or (_BATSANOV.get(symbol, _OTHER_RADIUS), _OTHER_ENERGY) for symbol in SYMBOLS]
).T  # by atomic number
_IS_HALOGEN = np.isin(np.arange(len(SYMBOLS)), list(HALOGEN_OVERSIZE))
_SHARES_WITH_BONDS = np.isin(SYMBOLS, ("B", "C", "N"))


@dataclass(frozen=True)
class Tip:
    """A functionalised tip, and how it oscillates."""

    probe: int  # the atomic number of the probe particle
    stiffness: float  # sideways, in N/m
    charge: float  # in e, or for a quadrupole the sum of q z^2 / 2 in e A^2
    is_quadrupole: bool = False
    amplitude: float = 1.0  # from peak to peak
    offset: tuple[float, float] = (0.0, 0.0)  # of the probe's resting place from the tip's axis
    radius_change: float = 0.0  # to the probe's radius; a smaller probe comes nearer, and sees finer detail
    halo: float = 0.0  # the strength of the apex's own attraction, in Hz above a carbon atom at the usual height
    halo_width: float = 5.0

    def for_kernel(self) -> Probe:
        """Return the values that the compiled loops need."""
        stiffnesses = (self.stiffness / NEWTONS_PER_METRE, _RADIAL_STIFFNESS / NEWTONS_PER_METRE)
        values = (PROBE_LENGTH, *stiffnesses, *self.offset, not self.is_quadrupole, self.is_quadrupole, self.halo_width)
        return Probe(*np.array(values, np.float32))

    @property
    def radius(self) -> float:
        """The Lennard-Jones radius of the probe."""
        return float(RADII[self.probe]) + self.radius_change

    @property
    def usual_height(self) -> float:
        """The apex's height above a plane of carbon atoms at which this tip shows the bonds well."""
        # A probe that rests off the axis hangs less far down.
        return math.sqrt(PROBE_LENGTH**2 - math.hypot(*self.offset) ** 2) + self.radius + _USUAL_CLEARANCE

    @property
    def carbon_dispersion(self) -> float:
        """The halo that `relax_probe` reports above one carbon atom."""
        return float(np.sqrt(_ENERGIES[6] * _ENERGIES[self.probe]) * (RADII[6] + self.radius) ** 6)


TIPS = {"CO": Tip(8, 0.25, -0.05, is_quadrupole=True), "Xe": Tip(54, 0.25, 0.3), "Cl": Tip(17, 0.5, -0.3)}


@dataclass(frozen=True)
class SiteModel:
    """How a sample's electrons are modelled. The defaults are plain Lennard-Jones atoms with point charges."""

    radii: Mapping[int, float] = field(default_factory=dict)  # by atomic number, in place of `RADII`
    bond_share: float = 0.0  # of a carbon's repulsion that lies on its bonds to B, C and N
    halogen_width: float = 0.0  # Cl, Br and I are two sites, this far to either side of their bond
    hole_charge: float = 0.0  # of their sigma hole, in e

    def atom_radii(self, numbers: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the Lennard-Jones radius of each of the atomic `numbers`."""
        radii = RADII.copy()
        radii[list(self.radii)] = list(self.radii.values())
        return radii[numbers]


def build_sites(
    sample: Geometry, tip: Tip, site_model: SiteModel, radius_changes: NDArray[np.float64] | float = 0.0
) -> NDArray[np.float64]:
    """Return the (S, 6) sites of a sample, with the columns of `kernels`. `radius_changes` (N,) adds to atoms' radii.

    The first N sites stand for the atoms. Those of bonds and of halogens follow, if the model has them.
    """
    numbers, bonds = sample.numbers, sample.bonds
    radii = site_model.atom_radii(numbers) + radius_changes + tip.radius
    energies = np.sqrt(_ENERGIES[numbers] * _ENERGIES[tip.probe])
    atoms = np.column_stack([sample.positions, radii, energies, sample.charges])
    parts = [atoms]
    if site_model.bond_share:
        parts.append(_move_repulsion_to_bonds(atoms, bonds[_SHARES_WITH_BONDS[numbers[bonds]].all(1)], site_model))
    if site_model.halogen_width or site_model.hole_charge:
        both_ways = sample.directed_bonds
        has_one_bond = sample.bond_counts == 1
        parts += _shape_halogens(atoms, both_ways[(_IS_HALOGEN[numbers] & has_one_bond)[both_ways[:, 0]]], site_model)
    sites = np.concatenate(parts)
    sites[:, CHARGE] *= _COULOMB * tip.charge
    return sites


def _move_repulsion_to_bonds(
    atoms: NDArray[np.float64], bonds: NDArray[np.int64], site_model: SiteModel
) -> NDArray[np.float64]:
    """Return a site at the middle of each bond. Each of its atoms gives up a third of the share, in place."""
    midpoints = (atoms[bonds[:, 0]] + atoms[bonds[:, 1]]) / 2
    midpoints[:, ENERGY] *= 2 * site_model.bond_share / 3
    midpoints[:, CHARGE] = 0
    bond_counts = np.bincount(bonds.ravel(), minlength=len(atoms))
    atoms[:, ENERGY] *= np.maximum(1 - site_model.bond_share * bond_counts / 3, 0)
    return midpoints


def _shape_halogens(
    atoms: NDArray[np.float64], bonds: NDArray[np.int64], site_model: SiteModel
) -> list[NDArray[np.float64]]:
    """Return a second site and a sigma hole for the halogen at the start of each bond, and move its first in place."""
    halogens = atoms[bonds[:, 0]]
    outwards = halogens[:, :3] - atoms[bonds[:, 1], :3]
    outwards /= np.linalg.norm(outwards, axis=1, keepdims=True)
    holes = halogens.copy()
    holes[:, :3] += _HOLE_DISTANCE * outwards
    holes[:, [RADIUS, ENERGY, CHARGE]] = 1, 0, site_model.hole_charge

    halogens[:, CHARGE] -= site_model.hole_charge
    halogens[:, [ENERGY, CHARGE]] /= 2
    sideways = np.zeros_like(halogens)
    sideways[:, X], sideways[:, Y] = -outwards[:, Y], outwards[:, X]
    atoms[bonds[:, 0]] = halogens - site_model.halogen_width * sideways
    return [halogens + site_model.halogen_width * sideways, holes]
