"""Turning the parts of a molecule about its rotatable bonds, so that it lies as flat as it can without clashes."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdMolTransforms
from scipy.spatial.distance import cdist

from unraster.dataloading.afm.simulate.force_field import Dihedral, ForceField, Positions
from unraster.dataloading.afm.simulate.geometry import lay_flat, rotate_about_axis
from unraster.dataloading.afm.simulate.topology import atomic_numbers, find_matches

# What a surface gains, in kcal/mol, when a skeleton gets 1 angstrom thinner. It flattens indane, but not corannulene.
_SURFACE_PULL = 3.0
# Atoms clash within this share of their van der Waals radii. Flat biphenyl passes, but no ortho substituent does.
_CLASH_SHARE = 0.66
_TWISTS = (60.0, -60.0, 90.0, 120.0, -120.0)  # degrees, for a bond that cannot lie flat
_TWISTABLE_OVERLAP = 1.0  # angstrom, which wider angles or a slight twist relieve
_SAME_WITHIN = 0.4  # angstrom, in every distance between the heavy atoms of two shapes
_SP, _SP2 = Chem.HybridizationType.SP, Chem.HybridizationType.SP2
_INNER_BOND = Chem.MolFromSmarts("[!D1]!@[!D1]")
_YIELDING_HYDROGEN = Chem.MolFromSmarts("[#1;$(*~[X4]),$(*~[!#6;!R])]")  # it can turn away, or makes a hydrogen bond
_OPEN_STEREO = (Chem.BondStereo.STEREONONE, Chem.BondStereo.STEREOANY)


@dataclass(frozen=True, eq=False)
class _Rotor:
    """A bond outside rings, or a straight run of them as in an alkyne, with a part on either side."""

    dihedrals: list[Dihedral]  # it lies flat when one of these is 180 degrees
    may_be_syn: bool  # or when the first is 0 degrees
    moved: NDArray[np.bool_]  # (N,) the atoms on the side of the dihedrals' last atom
    turns_only_hydrogens: bool


class Shape(NamedTuple):
    """The positions of a molecule's atoms, and the rotors that lie flat in it, as indices into those of `Rotamers`."""

    positions: Positions
    flat_rotors: frozenset[int]


class Rotamers:
    """Arranges, relaxes and compares the shapes of one molecule with its hydrogens."""

    def __init__(self, molecule: Chem.Mol) -> None:
        self._numbers = atomic_numbers(molecule)
        self._force_field = ForceField(molecule)
        self._conformer = Chem.Conformer(len(self._numbers))  # through which RDKit measures dihedrals
        self._hops = Chem.GetDistanceMatrix(molecule, force=True)  # (N, N) bonds on the shortest path
        self._rotors = list(_find_rotors(molecule, self._hops))
        self._clash_distances = _find_clash_distances(molecule, self._hops)

    def arrange(self, positions: Positions) -> Shape:
        """Turn each rotor to its best flat angle, and then twist those that cause a clash."""
        for rotor in self._rotors:
            if abs(nearest := min(self._flat_turns(positions, rotor), key=abs)) > 0.01:
                positions = _turn(positions, rotor, nearest)
        has_choice = [rotor for rotor in self._rotors if len(rotor.dihedrals) > 1 or rotor.may_be_syn]
        best = self._rank(positions) if has_choice else (0.0, 0.0)
        for _ in range(3):  # one turn can make room for another
            before = best
            for rotor in has_choice:
                for turned in list(self._other_flat_angles(positions, rotor)):
                    if (rank := self._rank(turned)) < best:
                        positions, best = turned, rank
            if best == before or len(has_choice) == 1:
                break
        return self._twist_clashing(positions)

    def vary(self, shape: Shape, most: int) -> list[Shape]:
        """Return up to `most` distinct shapes that differ from this one in their rotors, and clash little more."""
        allowed_overlap = self.overlap(shape.positions) + _TWISTABLE_OVERLAP
        order = count()
        queue = [(0.0, next(order), shape.positions)]
        seen = [self.fingerprint(shape.positions)]
        found: list[Shape] = []
        while queue and len(found) < most:
            positions = heapq.heappop(queue)[2]
            found.append(Shape(positions, shape.flat_rotors))
            for index, rotor in enumerate(self._rotors):
                if rotor.turns_only_hydrogens:
                    continue
                is_flat = index in shape.flat_rotors
                for turned in self._other_flat_angles(positions, rotor) if is_flat else [_turn(positions, rotor, 180)]:
                    if is_new(fingerprint := self.fingerprint(turned), seen):
                        seen.append(fingerprint)
                        turned = self._settle_hydrogens(turned)
                        if self.overlap(turned) <= allowed_overlap:
                            heapq.heappush(queue, (self.cost(turned), next(order), turned))
        return found

    def relax(self, shape: Shape, roughly: bool) -> Positions:
        """Return the positions after `ForceField.relax`, in which the flat rotors stay flat."""
        held = [self._rotors[index].dihedrals[0] for index in sorted(shape.flat_rotors)]
        return self._force_field.relax(shape.positions, held, roughly)

    def cost(self, positions: Positions) -> float:
        """Return the energy of a shape on a surface, in kcal/mol, which rises with its thickness."""
        energy = self._force_field.energy(positions)
        if energy == np.inf or self.is_in_plane(positions):
            return energy
        return energy + _SURFACE_PULL * float(np.ptp(lay_flat(positions, self._numbers)[self._numbers > 1, 2]))

    def is_in_plane(self, positions: Positions) -> bool:
        """Return whether all heavy atoms are at z = 0, as in a drawing."""
        return bool(np.abs(positions[self._numbers > 1, 2]).max(initial=0) < 0.01)

    def overlap(self, positions: Positions) -> float:
        """Return by how many angstrom, in all, atoms are nearer than relaxing could mend."""
        return round(float(np.maximum(self._clash_distances - cdist(positions, positions), 0).sum()) / 2, 2)

    def fingerprint(self, positions: Positions) -> NDArray[np.float64]:
        """Return the distances between heavy atoms in an order that mirror images and symmetry copies share."""
        heavy = self._numbers > 1
        kinds = (8 * self._numbers + (self._hops[:, ~heavy] == 1).sum(1))[heavy]  # the element and its hydrogens
        first, second = np.triu_indices(len(kinds), 1)
        distances = np.linalg.norm(positions[heavy][first] - positions[heavy][second], axis=1)
        hops = self._hops[np.ix_(heavy, heavy)][first, second]
        return distances[np.lexsort((distances, hops, kinds[first] + kinds[second], kinds[first] * kinds[second]))]

    def _rank(self, positions: Positions) -> tuple[float, float]:
        return self.overlap(positions), round(self.cost(positions), 3)

    def _flat_turns(self, positions: Positions, rotor: _Rotor) -> list[float]:
        """Return the turns, from -180 to 180 degrees, after which the rotor lies flat."""
        self._conformer.SetPositions(positions)
        angles = [rdMolTransforms.GetDihedralDeg(self._conformer, *dihedral) for dihedral in rotor.dihedrals]
        if rotor.may_be_syn:
            angles = [angles[0], angles[0] + 180]
        return [0.0 if math.isnan(angle) else (360 - angle) % 360 - 180 for angle in angles]  # NaN: three in a line

    def _other_flat_angles(self, positions: Positions, rotor: _Rotor) -> Iterator[Positions]:
        turns = [0.0]
        for turn in self._flat_turns(positions, rotor):
            if all(abs((turn - other + 180) % 360 - 180) > 30 for other in turns):
                turns.append(turn)
                yield _turn(positions, rotor, turn)

    def _settle_hydrogens(self, positions: Positions) -> Positions:
        for rotor in self._rotors:
            if rotor.turns_only_hydrogens:
                positions = min([positions, *self._other_flat_angles(positions, rotor)], key=self._force_field.energy)
        return positions

    def _twist_clashing(self, positions: Positions) -> Shape:
        flat = {index for index, rotor in enumerate(self._rotors) if not rotor.turns_only_hydrogens}
        overlap = self.overlap(positions)
        while overlap:
            twists = [
                (index, _turn(positions, self._rotors[index], turn)) for index in sorted(flat) for turn in _TWISTS
            ]
            overlaps = [self.overlap(twisted) for _, twisted in twists]
            if not twists or min(overlaps) >= overlap:
                break
            overlap = min(overlaps)
            best = [twist for twist, its_overlap in zip(twists, overlaps, strict=True) if its_overlap == overlap]
            index, positions = min(best, key=lambda twist: self.cost(twist[1]))
            flat.remove(index)
        return Shape(positions, frozenset(flat))


def is_new(fingerprint: NDArray[np.float64], others: Sequence[NDArray[np.float64]]) -> bool:
    """Return whether the shape with this `Rotamers.fingerprint` differs from all those with the `others`."""
    return all(np.abs(fingerprint - other).max(initial=0) > _SAME_WITHIN for other in others)


def _turn(positions: Positions, rotor: _Rotor, degrees: float) -> Positions:
    _, start, end, _ = rotor.dihedrals[0]
    turned = rotate_about_axis(positions - positions[end], positions[end] - positions[start], np.radians(degrees))
    return np.where(rotor.moved[:, None], turned + positions[end], positions)


def _find_rotors(molecule: Chem.Mol, hops: NDArray[np.float64]) -> Iterator[_Rotor]:
    for start_index, next_index in find_matches(molecule, _INNER_BOND, uniquify=False):
        start, end = molecule.GetAtomWithIdx(start_index), molecule.GetAtomWithIdx(next_index)
        if _is_straight(start) or molecule.GetBondBetweenAtoms(start_index, next_index).GetStereo() not in _OPEN_STEREO:
            continue
        previous = start_index
        while _is_straight(end):
            previous, end = end.GetIdx(), next(atom for atom in end.GetNeighbors() if atom.GetIdx() != previous)
        firsts, lasts = _find_arms(start, next_index), _find_arms(end, previous)
        is_cumulene = previous != start_index and _has_double_bond(molecule, start_index, next_index)
        if start_index > end.GetIdx() or not lasts or is_cumulene:
            continue
        yield _Rotor(
            [(first.GetIdx(), start_index, end.GetIdx(), last.GetIdx()) for first in firsts for last in lasts],
            may_be_syn=start.GetHybridization() == end.GetHybridization() == _SP2,
            moved=hops[next_index] < hops[start_index],
            turns_only_hydrogens=1 in (firsts[0].GetAtomicNum(), lasts[0].GetAtomicNum()),
        )


def _has_double_bond(molecule: Chem.Mol, first: int, second: int) -> bool:
    return bool(molecule.GetBondBetweenAtoms(first, second).GetBondType() == Chem.BondType.DOUBLE)


def _is_straight(atom: Chem.Atom) -> bool:
    return bool(atom.GetDegree() == 2 and atom.GetHybridization() == _SP)


def _find_arms(atom: Chem.Atom, on_axis: int) -> list[Chem.Atom]:
    """Return the heavy neighbours of a rotor's end that are off its axis, or else one hydrogen."""
    others = [other for other in atom.GetNeighbors() if other.GetIdx() != on_axis]
    return [other for other in others if other.GetAtomicNum() > 1] or others[:1]


def _find_clash_distances(molecule: Chem.Mol, hops: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (N, N) distances below which two atoms clash. They are 0 for atoms within three bonds."""
    table = Chem.GetPeriodicTable()
    radii = np.array([table.GetRvdw(number) for number in atomic_numbers(molecule).tolist()])
    radii[[index for (index,) in find_matches(molecule, _YIELDING_HYDROGEN)]] = -np.inf
    return np.where(hops > 3, _CLASH_SHARE * (radii[:, None] + radii), 0.0)
