"""Molecules to simulate, from SMILES or XYZ files."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.elements import SYMBOLS, symbol
from unraster.errors import InputError
from unraster.runtime.spreadsheets import parse_number, plain, words_of

if TYPE_CHECKING:
    from rdkit.Chem import Mol

SMILES_SUFFIXES = (".smi", ".smiles", ".txt", ".csv", ".tsv")
XYZ_SUFFIXES = (".xyz", ".extxyz")
_SMILES_COLUMNS = ("smiles", "canonicalsmiles", "isomericsmiles")
_HEADER_WITHIN = 10  # lines, as a title may stand above it
_CONFORMERS = 6
_QM9_FOOTER = 3  # lines after the atoms: frequencies, SMILES and InChI
_GREATEST_CHARGE = 4.0  # e


@dataclass(frozen=True, eq=False)
class Geometry:
    positions: NDArray[np.float64]  # (N, 3) angstrom
    numbers: NDArray[np.int64]  # (N,) atomic numbers
    charges: NDArray[np.float64]  # (N,) partial charges, in e


@dataclass(frozen=True, eq=False)
class Molecule:
    """A SMILES gets its geometry only when asked, so that a shard builds only its own."""

    place: str  # file and line, for messages
    atoms: int
    smiles: str = ""
    given: Geometry | None = None

    def geometry(self, seed: int) -> Geometry:
        return self.given or _flattest_conformer(self.smiles, seed, self.place)


def read_molecules(path: Path) -> list[Molecule]:
    suffix = path.suffix.lower()
    if suffix not in SMILES_SUFFIXES + XYZ_SUFFIXES:
        raise InputError(f"{path}: give SMILES ({', '.join(SMILES_SUFFIXES)}) or XYZ ({', '.join(XYZ_SUFFIXES)}).")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Give a text file, saved as UTF-8.") from None
    molecules = _read_smiles(path, lines) if suffix in SMILES_SUFFIXES else list(_read_xyz(path, lines))
    if not molecules:
        raise InputError(f"{path} holds no molecules. Give one SMILES a line, or XYZ frames.")
    return molecules


def _smiles_column(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each line's number and SMILES: its first word, or under a header that has a column `smiles`, that cell."""
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;") and line.lstrip()[0] != "#"]
    for place, (_, line) in enumerate(rows[:_HEADER_WITHIN]):
        separator = max(",;\t ", key=lambda each: (each != " " and each in line, line.count(each)))

        def cells(line: str, separator: str = separator) -> list[str]:
            return [
                cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
            ]

        names = [plain(cell) for cell in cells(line)]
        if column := next(([at] for at, name in enumerate(names) if name in _SMILES_COLUMNS), None):
            for number, row in rows[place + 1 :]:
                if [plain(cell) for cell in cells(row)] != names:
                    yield number, "".join(cells(row)[column[0] : column[0] + 1]).partition(" ")[0]
            return
    # No SMILES holds a comma, a semicolon or a quote.
    yield from ((number, re.split(r"[\s,;]", line.strip())[0].strip("\"'")) for number, line in rows)


def _read_smiles(path: Path, lines: list[str]) -> list[Molecule]:
    from rdkit import Chem, rdBase

    molecules: list[Molecule] = []
    bad = []
    for number, word in _smiles_column(lines):
        with rdBase.BlockLogs():
            parsed = Chem.MolFromSmiles(word)
        if not word or parsed is None or not all(0 < atom.GetAtomicNum() < len(SYMBOLS) for atom in parsed.GetAtoms()):
            bad.append(f"{path}, line {number}: {word!r} is not a valid SMILES. Mend it, or put # before it.")
        elif "." in word:
            bad.append(f"{path}, line {number}: {word!r} is several molecules. Keep one, or give the cluster as XYZ.")
        else:
            atoms = parsed.GetNumAtoms(onlyExplicit=False)
            molecules.append(Molecule(f"{path}, line {number}", atoms, Chem.MolToSmiles(parsed)))
    if bad:
        raise InputError("\n".join(bad[:20] + [f"... and {len(bad) - 20} more lines."] * (len(bad) > 20)))
    return molecules


def _read_xyz(path: Path, lines: list[str]) -> Iterator[Molecule]:
    """Plain frames, with the charge as an optional fifth column, or extended XYZ.

    ASE's readers drop that column, and stop in silence at an empty line between frames.
    """
    at = 0
    while at < len(lines):
        if not lines[at].strip():
            at += 1
            continue
        place = f"{path}, line {at + 1}"
        if not lines[at].strip().isdecimal() or (count := int(lines[at])) == 0:
            raise InputError(f"{place}: a frame starts with its number of atoms, but this line is {lines[at]!r}.")
        if at + 2 + count > len(lines):
            raise InputError(f"{place}: the file ends before this frame's {count} atoms do. Copy it again.")
        columns, smiles = _xyz_comment(lines[at + 1], len(words_of(lines[at + 2])), place)
        numbers, values = [], []
        for number, line in enumerate(lines[at + 2 : at + 2 + count], at + 3):
            words = words_of(line)
            try:
                numbers.append(SYMBOLS.index(symbol(words[columns[0]])))
                values.append(np.asarray_chkfinite([parse_number(words[column]) for column in columns[1:]]))
                if abs(values[-1][3:]).sum() > _GREATEST_CHARGE:
                    raise ValueError("no partial charge is that large")
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"{path}, line {number}: {line!r} is not an atom ({error}). Write: element x y z [charge]"
                ) from None
        table, elements = np.array(values), np.array(numbers)
        charges = table[:, 3] if len(columns) == 5 else _charges_from_geometry(elements, table, place)
        yield Molecule(place, count, smiles, Geometry(table[:, :3], elements, charges))
        at += 2 + count + _QM9_FOOTER * lines[at + 1].startswith("gdb ")


def _xyz_comment(comment: str, words: int, place: str) -> tuple[list[int], str]:
    """The columns of the element, x, y, z and any charge; and the frame's SMILES, if it names one."""
    if "properties=" not in comment.lower():
        # Three columns after the position are a force or a velocity. Any other number begins with the charge.
        return list(range(4 if words <= 4 or words == 7 else 5)), ""
    from ase.io.extxyz import key_val_str_to_dict

    try:
        keys = {key.lower(): value for key, value in key_val_str_to_dict(comment).items()}
        fields = keys["properties"].lower().split(":")
        starts = dict(zip(fields[::3], np.cumsum([0, *map(int, fields[2::3])]).tolist(), strict=False))
        charge = [starts[name] for name in ("initial_charges", "charges", "charge") if name in starts]
        element = starts["species" if "species" in starts else "z"]
        return [element, *range(starts["pos"], starts["pos"] + 3), *charge[:1]], str(keys.get("smiles", ""))
    except KeyError, ValueError, AttributeError:
        raise InputError(f"{place}: this frame's Properties must name its species and pos columns.") from None


def _charges_from_geometry(numbers: NDArray[np.int64], positions: NDArray[np.float64], place: str) -> Any:
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDetermineBonds

    rows = [f"{SYMBOLS[number]} {x:f} {y:f} {z:f}" for number, (x, y, z) in zip(numbers, positions, strict=True)]
    molecule = Chem.MolFromXYZBlock("\n".join([str(len(rows)), "", *rows]))
    try:
        with rdBase.BlockLogs():
            rdDetermineBonds.DetermineBonds(molecule, charge=0)
    except ValueError, RuntimeError, IndexError:
        raise InputError(
            f"{place}: this frame has no charges, and is no neutral molecule for which they can be estimated. "
            "Add each atom's partial charge as a fifth column."
        ) from None
    return _gasteiger_charges(molecule, place)


def _gasteiger_charges(molecule: Mol, place: str) -> NDArray[np.float64]:
    from rdkit.Chem import rdPartialCharges

    rdPartialCharges.ComputeGasteigerCharges(molecule)
    charges = np.array([atom.GetDoubleProp("_GasteigerCharge") for atom in molecule.GetAtoms()])
    if not np.isfinite(charges).all():
        raise InputError(f"{place}: no charges can be estimated for these elements. Give it as XYZ with charges.")
    return charges


def _flattest_conformer(smiles: str, seed: int, place: str) -> Geometry:
    """A surface pulls a molecule flat, so of a few relaxed conformers take the one with the thinnest skeleton."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    with rdBase.BlockLogs():
        if not rdDistGeom.EmbedMultipleConfs(molecule, _CONFORMERS, randomSeed=seed % (2**31 - 1) + 1):
            raise InputError(f"{place}: no geometry can be built for {smiles}. Remove it, or give it as XYZ.")
        rdForceFieldHelpers.MMFFOptimizeMoleculeConfs(molecule, maxIters=1000, mmffVariant="MMFF94s")
    numbers = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()])
    conformers = [conformer.GetPositions() for conformer in molecule.GetConformers()]
    positions = min(conformers, key=lambda each: float(np.ptp(lay_flat(each, numbers)[:, 2])))
    return Geometry(positions, numbers, _gasteiger_charges(molecule, place))


def lay_flat(positions: NDArray[np.float64], numbers: NDArray[np.int64]) -> NDArray[np.float64]:
    """Turned, never mirrored, so that the plane of the heavy atoms is z = 0 and their centre the origin."""
    weights = np.where(numbers > 1, 1.0, 1e-3)  # hydrogens only settle what the skeleton leaves open
    centred = positions - np.average(positions, axis=0, weights=weights)
    axes = np.linalg.eigh((centred.T * weights) @ centred)[1][:, ::-1]
    return centred @ (axes * [1, 1, np.linalg.det(axes)])
