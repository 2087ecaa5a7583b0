"""Molecules to simulate, from SMILES or XYZ files."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.elements import SYMBOLS
from unraster.dataloading.afm.readers.base import ATOMIC_NUMBER, CHARGE
from unraster.dataloading.afm.simulate.geometry import Geometry, bonds_by_distance, lay_flat
from unraster.dataloading.afm.xyz import XyzColumns, XyzFrame, split_frames, split_line
from unraster.errors import InputError, raise_faults
from unraster.runtime.spreadsheets import normalise_column_name

if TYPE_CHECKING:
    from rdkit.Chem import Mol

SMILES_SUFFIXES = (".smi", ".smiles", ".txt", ".csv", ".tsv")
XYZ_SUFFIXES = (".xyz", ".extxyz")
_SMILES_COLUMNS = ("smiles", "canonicalsmiles", "isomericsmiles")
_HEADER_WITHIN = 10  # lines, as a title may stand above it
_CONFORMERS = 6


@dataclass(frozen=True, eq=False)
class Molecule:
    """A molecule of an input file. A SMILES gets its geometry only when asked, so that a shard builds only its own."""

    location: str  # file and line, for messages
    atoms: int
    smiles: str = ""
    given: Geometry | None = None  # by an XYZ file

    def geometry(self, seed: int) -> Geometry:
        """Return the given geometry, or build one from the SMILES."""
        return self.given or _flattest_conformer(self.smiles, seed, self.location)


def read_molecules(path: Path) -> list[Molecule]:
    """Read a file of SMILES or of XYZ frames, as its suffix says."""
    suffix = path.suffix.lower()
    if suffix not in SMILES_SUFFIXES + XYZ_SUFFIXES:
        raise InputError(f"{path}: give SMILES ({', '.join(SMILES_SUFFIXES)}) or XYZ ({', '.join(XYZ_SUFFIXES)}).")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Give a text file, saved as UTF-8.") from None
    if suffix in SMILES_SUFFIXES:
        molecules = _read_smiles(path, lines)
    else:
        molecules = [_read_xyz_frame(frame) for frame in split_frames(lines, str(path))]
    if not molecules:
        raise InputError(f"{path} holds no molecules. Give one SMILES a line, or XYZ frames.")
    return molecules


def _read_smiles(path: Path, lines: list[str]) -> list[Molecule]:
    from rdkit import Chem, rdBase

    molecules, faults = [], []
    for line_number, word in _find_smiles(lines):
        location = f"{path}, line {line_number}"
        with rdBase.BlockLogs():
            parsed = Chem.MolFromSmiles(word)
        if not word or parsed is None or not all(0 < atom.GetAtomicNum() < len(SYMBOLS) for atom in parsed.GetAtoms()):
            faults.append(f"{location}: {word!r} is not a valid SMILES. Mend it, or put # before it.")
        elif "." in word:
            faults.append(f"{location}: {word!r} is several molecules. Keep one, or give the cluster as XYZ.")
        else:
            molecules.append(Molecule(location, parsed.GetNumAtoms(onlyExplicit=False), Chem.MolToSmiles(parsed)))
    raise_faults(faults, 20)
    return molecules


def _find_smiles(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each line's number and SMILES: its first word, or under a header that has a column `smiles`, that cell."""
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;") and line.lstrip()[0] != "#"]
    for header_index, (_, header) in enumerate(rows[:_HEADER_WITHIN]):
        separator = max(",;\t", key=header.count)
        if separator not in header and " " in header:
            separator = " "
        names = [normalise_column_name(cell) for cell in _split_cells(header, separator)]
        column = next((index for index, name in enumerate(names) if name in _SMILES_COLUMNS), None)
        if column is None:
            continue
        for number, line in rows[header_index + 1 :]:
            cells = _split_cells(line, separator)
            if [normalise_column_name(cell) for cell in cells] != names:  # joined files repeat their header
                yield number, cells[column].partition(" ")[0] if column < len(cells) else ""
        return
    for number, line in rows:  # no SMILES holds a comma, a semicolon or a quote
        yield number, re.split(r"[\s,;]", line.strip())[0].strip("\"'")


def _split_cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _read_xyz_frame(frame: XyzFrame) -> Molecule:
    """The frame is plain, with the charge as an optional fifth column, or extended XYZ."""
    if not frame.atom_lines:
        raise InputError(f"{frame.location}: this frame has no atoms. Remove it.")
    if "properties=" in frame.comment.lower():
        columns, smiles = _parse_extended_comment(frame)
    else:
        # Three columns after the position are a force or a velocity. Any other number begins with the charge.
        extra_columns = len(split_line(frame.atom_lines[0])) - 4
        columns = XyzColumns(charge=None) if extra_columns in (0, 3) else XyzColumns()
        smiles = ""
    rows = frame.parse_atoms(columns, strict=True)
    positions, numbers = rows[:, :3], rows[:, ATOMIC_NUMBER].astype(np.int64)
    charges = _estimate_charges(numbers, positions, frame.location) if columns.charge is None else rows[:, CHARGE]
    return Molecule(
        frame.location, len(rows), smiles, Geometry(positions, numbers, charges, bonds_by_distance(positions, numbers))
    )


def _parse_extended_comment(frame: XyzFrame) -> tuple[XyzColumns, str]:
    """Return the columns that an extended XYZ frame declares, and its SMILES if it names one."""
    from ase.io.extxyz import key_val_str_to_dict

    try:
        keys = {key.lower(): value for key, value in key_val_str_to_dict(frame.comment).items()}
        fields = keys["properties"].lower().split(":")  # a name, a type and a width for each property
        starts = dict(zip(fields[::3], np.cumsum([0, *map(int, fields[2::3])]).tolist(), strict=False))
        charge = next((starts[name] for name in ("initial_charges", "charges", "charge") if name in starts), None)
        element = starts["species" if "species" in starts else "z"]
        return XyzColumns(element, starts["pos"], charge), str(keys.get("smiles", ""))
    except KeyError, ValueError, AttributeError:
        raise InputError(f"{frame.location}: this frame's Properties must name its species and pos columns.") from None


def _estimate_charges(numbers: NDArray[np.int64], positions: NDArray[np.float64], location: str) -> NDArray[np.float64]:
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDetermineBonds

    rows = [f"{SYMBOLS[number]} {x:f} {y:f} {z:f}" for number, (x, y, z) in zip(numbers, positions, strict=True)]
    molecule = Chem.MolFromXYZBlock("\n".join([str(len(rows)), "", *rows]))
    try:
        with rdBase.BlockLogs():
            rdDetermineBonds.DetermineBonds(molecule, charge=0)
    except ValueError, RuntimeError, IndexError:
        raise InputError(
            f"{location}: this frame has no charges, and is no neutral molecule for which they can be estimated. "
            "Add each atom's partial charge as a fifth column."
        ) from None
    return _gasteiger_charges(molecule, location)


def _gasteiger_charges(molecule: Mol, location: str) -> NDArray[np.float64]:
    from rdkit.Chem import rdPartialCharges

    rdPartialCharges.ComputeGasteigerCharges(molecule)
    charges = np.array([atom.GetDoubleProp("_GasteigerCharge") for atom in molecule.GetAtoms()])
    if not np.isfinite(charges).all():
        raise InputError(f"{location}: no charges can be estimated for these elements. Give it as XYZ with charges.")
    return charges


def _flattest_conformer(smiles: str, seed: int, location: str) -> Geometry:
    """A surface pulls a molecule flat, so of a few relaxed conformers take the one with the thinnest skeleton."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    with rdBase.BlockLogs():
        if not rdDistGeom.EmbedMultipleConfs(molecule, _CONFORMERS, randomSeed=seed % (2**31 - 1) + 1):
            raise InputError(f"{location}: no geometry can be built for {smiles}. Remove it, or give it as XYZ.")
        rdForceFieldHelpers.MMFFOptimizeMoleculeConfs(molecule, maxIters=1000, mmffVariant="MMFF94s")
    numbers = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()])
    conformers = [conformer.GetPositions() for conformer in molecule.GetConformers()]
    positions = min(conformers, key=lambda conformer: float(np.ptp(lay_flat(conformer, numbers)[:, 2])))
    return Geometry(positions, numbers, _gasteiger_charges(molecule, location), bonds_by_distance(positions, numbers))
