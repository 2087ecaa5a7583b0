"""Placing molecules at random in a square scan window. Lengths are in angstrom, and angles in radians."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unraster.dataloading.afm.simulate.adsorption import Deformation, FlexibleMolecule
from unraster.dataloading.afm.simulate.geometry import (
    Geometry,
    bond_reach,
    bonds_by_distance,
    lie_on_face,
    rotate_about_z,
)
from unraster.dataloading.afm.simulate.kernels import CUTOFF

_MAX_TILT = math.radians(5)
_MAX_SHIFT = 1.5  # of a centred molecule from the window's centre
_EDGE_MARGIN = 1.0
_NEIGHBOUR_PROBABILITIES = {1: 0.35, 2: 0.2, 3: 0.15, 8: 0.3}  # so many neighbours make an island
_SHARE_OF_COPIES = 0.6  # of the scenes with neighbours
_CONTACT_DISTANCES = (2.2, 3.6)  # the least and the greatest between the atoms of neighbouring molecules
_BEYOND_BONDS = 0.4  # large atoms keep so much farther apart than a bond could reach
_ADATOM_PROBABILITY = 0.25  # beside a molecule that has an atom to bind it
_ADATOM_DISTANCES, _ADATOM_DEPTHS = (1.85, 2.15), (0.2, 1.1)
_LONE_ADATOM_PROBABILITY = 0.02


def orient(molecule: Geometry, random: Generator, *, keep_orientation: bool, adsorb: bool) -> Geometry:
    """Return a molecule on either face, turned about z and slightly tilted. With `adsorb` it also twists and bends.

    A periodic structure, and any with `keep_orientation`, is only turned about z.
    """
    positions = molecule.positions
    if not keep_orientation and molecule.lattice is None:
        is_turned_over = random.random() < 0.5
        if adsorb:
            flexible = _cached_flexible(molecule, is_turned_over)
            positions = flexible.deform(_draw_deformation(len(flexible.fragments), random))
        else:
            positions = lie_on_face(molecule, is_turned_over).positions
            about_x = rotate_about_z(positions, random.uniform(0, 2 * np.pi))[:, [1, 2, 0]]
            positions = rotate_about_z(about_x, random.uniform(0, _MAX_TILT))[:, [2, 0, 1]]
    angle = random.uniform(0, 2 * np.pi)
    lattice = None if molecule.lattice is None else rotate_about_z(molecule.lattice, angle)
    return replace(molecule, positions=rotate_about_z(positions, angle), lattice=lattice)


def place(molecule: Geometry, width: float, random: Generator, *, centred: bool) -> Geometry:
    """Move a molecule into a window of `width`, with its top atom at z = 0. A periodic structure is repeated over it.

    The molecule is near the middle if `centred`. Otherwise it is anywhere that it fits, or else that it fills.
    """
    low, high = molecule.positions.min(0), molecule.positions.max(0)
    room = (width - (high - low)[:2]) / 2 - _EDGE_MARGIN
    max_shift = room.clip(0, _MAX_SHIFT) if centred else np.abs(room)
    centre = width / 2 + random.uniform(-max_shift, max_shift)
    placed = replace(molecule, positions=molecule.positions + np.append(centre - (low + high)[:2] / 2, -high[2]))
    return placed if placed.lattice is None else _repeat_cell(placed, placed.lattice, width)


def add_neighbours(molecule: Geometry, draw_other: Callable[[], Geometry], random: Generator) -> Geometry:
    """Slide copies of a placed molecule, or other molecules, in from the sides until they touch."""
    count = random.choice(list(_NEIGHBOUR_PROBABILITIES), p=list(_NEIGHBOUR_PROBABILITIES.values()))
    are_copies = random.random() < _SHARE_OF_COPIES
    centre, first_direction = molecule.positions.mean(0), random.uniform(0, 2 * np.pi)
    scene = molecule
    for number in range(count):
        neighbour = molecule if are_copies else draw_other()
        if neighbour.lattice is not None:
            continue
        positions = rotate_about_z(neighbour.positions - neighbour.positions.mean(0), random.uniform(0, 2 * np.pi))
        # On one surface their planes would be level. But a taller neighbour would keep the tip from the molecule.
        height = min(centre[2], -positions[:, 2].max()) + random.normal(0, 0.06)
        positions += np.append(centre[:2] + random.normal(0, 1.5, 2), height)
        direction = first_direction + 2 * np.pi * number / count + random.normal(0, 0.3)
        unbonded = bond_reach(scene.numbers)[:, None] + bond_reach(neighbour.numbers) + _BEYOND_BONDS
        contacts = np.maximum(unbonded, random.uniform(*_CONTACT_DISTANCES))
        positions = _slide_to_contact(positions, scene.positions, direction, contacts)
        scene = _join(scene, replace(neighbour, positions=positions))
    return scene


def add_adatoms(scene: Geometry, metals: Sequence[int], random: Generator) -> Geometry:
    """Put adatoms of one of the `metals` where a nitrogen or an oxygen points outwards, and rarely one by itself."""
    positions, both_ways = scene.positions, scene.directed_bonds
    outwards = np.zeros_like(positions)
    np.add.at(outwards, both_ways[:, 0], positions[both_ways[:, 0]] - positions[both_ways[:, 1]])
    bond_counts = scene.bond_counts
    can_bind = ((scene.numbers == 7) & (bond_counts <= 2)) | ((scene.numbers == 8) & (bond_counts == 1))
    is_bound = can_bind & (random.random(len(positions)) < 0.5) & (random.random() < _ADATOM_PROBABILITY)
    places = [
        positions[atom] + random.uniform(*_ADATOM_DISTANCES) * outwards[atom] * [1, 1, 0] / length
        for atom in np.flatnonzero(is_bound)
        if (length := np.linalg.norm(outwards[atom, :2])) > 0.5
    ]
    if random.random() < _LONE_ADATOM_PROBABILITY:
        places.append(
            _slide_to_contact(positions[:1], positions, random.uniform(0, 2 * np.pi), random.uniform(3, 5))[0]
        )
    metal, depth = random.choice(metals), random.uniform(*_ADATOM_DEPTHS)
    for position in places:
        if np.linalg.norm(scene.positions - position, axis=1).min() > _ADATOM_DISTANCES[0] - 0.1:
            below = position[None] - [0, 0, depth]
            scene = _join(scene, Geometry(below, np.array([metal]), np.zeros(1), np.zeros((0, 2), np.int64)))
    return scene


@functools.lru_cache(maxsize=1 << 15)  # training draws each molecule many times
def _cached_flexible(molecule: Geometry, is_turned_over: bool) -> FlexibleMolecule:
    return FlexibleMolecule(lie_on_face(molecule, is_turned_over))


def _draw_deformation(fragments: int, random: Generator) -> Deformation:
    strength = random.random()
    tilt_x, tilt_y = random.normal(0, 0.18 * strength, 2)
    bend_x, bend_y, bend_xy = random.normal(0, np.array([0.22, 0.2, 0.12]) * strength)
    twists = random.uniform(-0.6, 0.6, fragments) * random.random()
    return Deformation(
        twists, (tilt_x, tilt_y), (bend_x, bend_y, bend_xy), 0.5 * random.random() ** 2, random.uniform(*_ADATOM_DEPTHS)
    )


def _slide_to_contact(
    moving: NDArray[np.float64], fixed: NDArray[np.float64], direction: float, distance: NDArray[np.float64] | float
) -> NDArray[np.float64]:
    """Bring atoms in from afar along `direction`, until one is `distance` from a `fixed` one in the plane."""
    along, across, _ = np.moveaxis(
        rotate_about_z(fixed, -direction)[:, None] - rotate_about_z(moving, -direction), -1, 0
    )
    in_the_way = np.abs(across) < distance
    travel = (along[in_the_way] + np.sqrt((distance**2 - across**2)[in_the_way])).max(initial=0)
    return moving + travel * np.array([np.cos(direction), np.sin(direction), 0])


def _join(one: Geometry, other: Geometry) -> Geometry:
    return Geometry(
        np.concatenate([one.positions, other.positions]),
        np.concatenate([one.numbers, other.numbers]),
        np.concatenate([one.charges, other.charges]),
        np.concatenate([one.bonds, other.bonds + len(one.numbers)]),
    )


def _repeat_cell(cell: Geometry, lattice: NDArray[np.float64], width: float) -> Geometry:
    """Return all atoms of a periodic structure that act on the window."""
    reach = math.sqrt(2) * (width / 2 + CUTOFF) + np.linalg.norm(cell.positions[:, :2] - width / 2, axis=1).max()
    counts = np.ceil(reach * np.linalg.norm(np.linalg.pinv(lattice), axis=0)).astype(int)
    shifts = (np.indices(2 * counts + 1).reshape(len(lattice), -1).T - counts) @ lattice
    positions = (shifts[:, None] + cell.positions).reshape(-1, 3)
    near = (np.abs(positions[:, :2] - width / 2) < width / 2 + CUTOFF).all(1)
    numbers, charges = np.tile(cell.numbers, len(shifts))[near], np.tile(cell.charges, len(shifts))[near]
    return Geometry(positions[near], numbers, charges, bonds_by_distance(positions[near], numbers))
