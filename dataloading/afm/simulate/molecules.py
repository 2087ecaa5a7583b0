"""Reading molecules from files of SMILES, from SDF and XYZ files, and from whatever else ASE reads."""

import csv
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem, rdBase

from unraster.configs.afm.elements import SYMBOLS
from unraster.dataloading.afm.readers.base import ATOMIC_NUMBER, CHARGE
from unraster.dataloading.afm.simulate.charges import charges_from_molecule
from unraster.dataloading.afm.simulate.conformers import build_conformers
from unraster.dataloading.afm.simulate.file_names import SDF_SUFFIXES, SMILES_SUFFIXES, XYZ_SUFFIXES
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.dataloading.afm.simulate.structures import complete_geometry
from unraster.dataloading.afm.simulate.topology import atomic_numbers, bonded_pairs
from unraster.dataloading.afm.xyz import XyzColumns, XyzFrame, split_frames, split_line
from unraster.errors import InputError, raise_faults
from unraster.runtime.spreadsheets import normalise_column_name

_SMILES_COLUMNS = ("smiles", "canonicalsmiles", "isomericsmiles")
_NAME_COLUMNS = ("name", "title", "compound", "molecule", "id")
_HEADER_WITHIN = 10  # lines, as a title may stand above it
_FORMATS = "Give SMILES (.smi), SDF, XYZ or a structure file that ASE reads."


@dataclass(frozen=True, eq=False, slots=True)
class Molecule:
    """A molecule of an input file. A SMILES gets its geometry only when asked, so that a shard builds only its own."""

    location: str  # file and line, for messages
    atoms: int  # with hydrogens
    smiles: str = ""  # canonical, unless an XYZ frame names it
    given: Geometry | None = None  # by a file with coordinates
    text: str = ""  # the SMILES as the user wrote it
    name: str = ""  # beside the SMILES, or the title of an SDF record
    elements: tuple[int, ...] = ()  # the atomic numbers that occur, each once and in rising order

    def contents(self) -> bytes:
        """Return all that its simulations depend on, for a checksum."""
        text = f"{self.smiles}\n".encode()
        if (given := self.given) is None:
            return text
        lattice = b"" if given.lattice is None else given.lattice.tobytes()
        return text + given.positions.tobytes() + given.numbers.tobytes() + given.charges.round(4).tobytes() + lattice

    def geometry(self, seed: int = 0) -> Geometry:
        """Return the given geometry, or the likeliest shape of the SMILES on a surface. Raises InputError."""
        return self.conformers(seed, 1)[0]

    def conformers(self, seed: int = 0, most: int = 1) -> list[Geometry]:
        """Return the given geometry alone, or up to `most` shapes of the SMILES, the likeliest first.

        Raises InputError, with the molecule's location, if none can be built.
        """
        if self.given:
            return [self.given]
        try:
            return build_conformers(self.smiles, seed, most)
        except InputError as error:
            raise InputError(f"{self.location}: {error}") from None


def read_molecules(path: Path) -> list[Molecule]:
    """Return the molecules of a file, in the format that its name says. One InputError lists the bad ones."""
    molecules, faults = read_all([path])
    raise_faults(faults, 20)
    return molecules


def read_all(paths: Iterable[Path]) -> tuple[list[Molecule], list[str]]:
    """Return the good molecules of all the files, and a message for each bad line, record, frame or file."""
    molecules, faults = [], []
    for path in paths:
        results: list[Molecule | str] = []
        try:
            with rdBase.BlockLogs():
                for result in _read_file(path):
                    results.append(result)  # one by one, so that those before an error are kept
        except InputError as error:
            results.append(str(error))
        for result in results or [f"{path} holds no molecules. {_FORMATS}"]:
            if isinstance(result, Molecule):
                molecules.append(result)
            else:
                faults.append(result)
    return molecules, faults


def parse_smiles_list(texts: Iterable[str]) -> tuple[list[Molecule], list[str]]:
    """Return the good molecules among some SMILES, and a message for each bad one."""
    with rdBase.BlockLogs():
        results = [
            _molecule_or_fault(_parse_smiles, f"SMILES {number}", str(text), "") for number, text in enumerate(texts, 1)
        ]
    molecules = [result for result in results if isinstance(result, Molecule)]
    return molecules, [result for result in results if isinstance(result, str)]


def _read_file(path: Path) -> Iterator[Molecule | str]:
    """Yield each entry's molecule, or what is wrong with it. InputError means that the rest cannot be read."""
    suffix = path.suffix.lower()
    if suffix in SMILES_SUFFIXES:
        for number, text, name in _find_smiles(_read_lines(path)):
            yield _molecule_or_fault(_parse_smiles, f"{path}, line {number}", text, name)
    elif suffix in SDF_SUFFIXES:
        for number, record in _split_records(_read_lines(path)):
            yield _molecule_or_fault(_parse_record, f"{path}, line {number}", record)
    elif suffix in XYZ_SUFFIXES:
        for frame in split_frames(_read_lines(path), str(path)):
            yield _molecule_or_fault(_parse_xyz_frame, frame)
    else:
        for number, atoms in enumerate(_read_with_ase(path), 1):
            yield _molecule_or_fault(_convert_atoms, f"{path}, frame {number}", atoms)


def _molecule_or_fault(parse: Callable[..., Molecule], *arguments: Any) -> Molecule | str:
    try:
        return parse(*arguments)
    except InputError as error:
        return str(error)


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Give a text file, saved as UTF-8.") from None


def _from_geometry(location: str, geometry: Geometry, smiles: str = "", text: str = "", name: str = "") -> Molecule:
    elements = tuple(np.unique(geometry.numbers).tolist())
    return Molecule(location, len(geometry.numbers), smiles, geometry, text, name, elements)


def _from_graph(location: str, parsed: Chem.Mol, text: str, name: str) -> Molecule:
    atoms = parsed.GetNumAtoms(onlyExplicit=False)
    elements = set(atomic_numbers(parsed).tolist())
    if atoms > parsed.GetNumAtoms():
        elements.add(1)
    return Molecule(location, atoms, Chem.MolToSmiles(parsed), None, text, name, tuple(sorted(elements)))


def _are_elements(numbers: NDArray[np.int64]) -> bool:
    """Return whether there are atoms, and none is a placeholder such as * or heavier than radon."""
    return bool(len(numbers) and numbers.min() > 0 and numbers.max() < len(SYMBOLS))


def _parse_smiles(location: str, text: str, name: str) -> Molecule:
    parsed = Chem.MolFromSmiles(text) if text.isascii() else None  # RDKit would stop at such a letter in silence
    if parsed is None or not _are_elements(atomic_numbers(parsed)):
        raise InputError(f"{location}: {text!r} is not a valid SMILES. Mend it, or put # before it.")
    if "." in text and len(Chem.GetMolFrags(parsed)) > 1:
        raise InputError(f"{location}: {text!r} is several molecules. Keep one, or give the cluster as XYZ.")
    # A name such as BCB or CO is a SMILES too.
    other = Chem.MolFromSmiles(name) if text.isalpha() and name.isascii() and " " not in name and "1" in name else None
    if other and other.GetNumAtoms() > parsed.GetNumAtoms():
        raise InputError(
            f"{location}: {text!r} seems to be the name of {name}. Put the SMILES first, and then the name."
        )
    return _from_graph(location, parsed, text, name)


def _find_smiles(lines: list[str]) -> Iterator[tuple[int, str, str]]:
    """Yield each line's number, SMILES and name.

    These are the first word and the rest, or under a header that has a column `smiles`, the cells of their columns.
    """
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;") and line.lstrip()[:1] != "#"]
    for header_index, (_, header) in enumerate(rows[:_HEADER_WITHIN]):
        separator = max(",;\t", key=header.count)
        if separator not in header and " " in header:
            separator = " "
        columns = [normalise_column_name(cell) for cell in _split_cells(header, separator)]
        smiles_column = next((column for column in columns if column in _SMILES_COLUMNS), None)
        if smiles_column is None:
            continue
        name_column = next((column for column in _NAME_COLUMNS if column in columns), "name")
        for number, line in rows[header_index + 1 :]:
            cells = _split_cells(line, separator)
            if [normalise_column_name(cell) for cell in cells] == columns:  # joined files repeat their header
                continue
            if separator == " ":  # a name in the last column may have spaces
                cells[len(columns) - 1 :] = [" ".join(cells[len(columns) - 1 :])]
            row = dict(reversed(list(zip(columns, cells, strict=False))))  # the first of two equal columns counts
            yield number, row.get(smiles_column, "").partition(" ")[0], row.get(name_column, "")
        return
    for number, line in rows:  # no SMILES holds a comma, a semicolon or a quote
        text, *rest = re.split(r"[\s,;]+", line.strip(), maxsplit=1)
        yield number, text.strip("\"'"), "".join(rest).strip('",; \t')


def _split_cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _split_records(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line's number and the lines of each record of an SDF or MOL file."""
    start = 0
    for end, line in enumerate([*lines, "$$$$"]):
        if line.startswith("$$$$"):
            if any(map(str.strip, lines[start:end])):
                yield start + 1, lines[start:end]
            start = end + 1


def _parse_record(location: str, lines: list[str]) -> Molecule:
    """A record in 3D keeps its coordinates, and a drawing stands for its SMILES."""
    parsed = Chem.MolFromMolBlock("\n".join([*lines, ""]), removeHs=False)
    if parsed is None or not _are_elements(atomic_numbers(parsed)):
        raise InputError(f"{location}: this record is no valid molecule. Check its atoms and valences, or remove it.")
    name, skeleton = lines[0].strip(), Chem.RemoveHs(parsed)
    if not parsed.GetConformer().Is3D() or not np.ptp(parsed.GetConformer().GetPositions(), axis=0).any():
        if len(Chem.GetMolFrags(parsed)) > 1:
            raise InputError(f"{location}: this drawing is several molecules. Keep one, or give the cluster in 3D.")
        return _from_graph(location, skeleton, "", name)
    whole = Chem.AddHs(parsed, addCoords=True)
    positions = whole.GetConformer().GetPositions()
    _require_finite(positions, location)
    geometry = Geometry(positions, atomic_numbers(whole), charges_from_molecule(whole), bonded_pairs(whole))
    return _from_geometry(location, geometry, Chem.MolToSmiles(skeleton), name=name)


def _require_finite(values: NDArray[np.float64], location: str) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{location}: a number is NaN or infinite. Mend it, or remove this structure.")


def _parse_xyz_frame(frame: XyzFrame) -> Molecule:
    """The frame is plain, with the charge as an optional fifth column, or extended XYZ."""
    if not frame.atom_lines:
        raise InputError(f"{frame.location}: this frame has no atoms. Remove it.")
    keys = _parse_comment(frame)
    if "properties" in keys:
        columns = _find_declared_columns(keys["properties"], frame.location)
    else:
        # Three columns after the position are a force or a velocity. Any other number begins with the charge.
        extra_columns = len(split_line(frame.atom_lines[0])) - 4
        columns = XyzColumns(charge=None) if extra_columns in (0, 3) else XyzColumns()
    rows = frame.parse_atoms(columns, strict=True)
    charges = None if columns.charge is None else rows[:, CHARGE]
    periods = _find_declared_periods(keys, frame.location)
    geometry = complete_geometry(rows[:, :3], rows[:, ATOMIC_NUMBER].astype(np.int64), charges, periods)
    smiles = str(keys.get("smiles", ""))
    return _from_geometry(frame.location, geometry, smiles, smiles, str(keys.get("name", "")))


def _parse_comment(frame: XyzFrame) -> dict[str, Any]:
    """Return the keys, in lower case, and the values of an extended XYZ frame. A plain frame has none."""
    if not re.search("properties=|lattice=", frame.comment, re.IGNORECASE):
        return {}
    from ase.io.extxyz import key_val_str_to_dict  # ase.io is slow to import

    try:
        return {key.lower(): value for key, value in key_val_str_to_dict(frame.comment).items()}
    except ValueError as error:
        raise InputError(f"{frame.location}: this frame's comment is not extended XYZ ({error}). Mend it.") from None


def _find_declared_columns(properties: Any, location: str) -> XyzColumns:
    try:
        fields = properties.lower().split(":")  # a name, a type and a width for each property
        starts = dict(zip(fields[::3], np.cumsum([0, *map(int, fields[2::3])]).tolist(), strict=False))
        charge = next((starts[name] for name in ("initial_charges", "charges", "charge") if name in starts), None)
        return XyzColumns(starts["species" if "species" in starts else "z"], starts["pos"], charge)
    except KeyError, ValueError, AttributeError:
        raise InputError(f"{location}: this frame's Properties must name its species and pos columns.") from None


def _find_declared_periods(keys: dict[str, Any], location: str) -> NDArray[np.float64] | None:
    if "lattice" not in keys:
        return None
    try:
        cell = np.asarray(keys["lattice"], np.float64).T.reshape(3, 3)  # ASE gives the vectors as columns
        is_periodic = np.broadcast_to(np.asarray(keys.get("pbc", True), bool), 3)
    except ValueError:
        raise InputError(
            f"{location}: this frame's Lattice must be nine numbers, and its pbc three of T or F."
        ) from None
    _require_finite(cell, location)
    return cell[is_periodic]


def _read_with_ase(path: Path) -> Iterator[Any]:
    """Yield the ASE `Atoms` of each frame. ASE refuses its old trajectories, which were pickles."""
    import ase.io

    if not path.is_file():  # ASE would take some names for the addresses of databases
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'not there'}. {_FORMATS}")
    try:
        with warnings.catch_warnings(action="ignore"):
            frames = ase.io.read(path.absolute(), ":", parallel=False, do_not_split_by_at_sign=True)
    except Exception as error:  # its many parsers raise whatever they run into
        raise InputError(
            f"{path} cannot be read ({type(error).__name__}: {error}). Mend it, or give SMILES, SDF or XYZ."
        ) from None
    yield from frames


def _convert_atoms(location: str, atoms: Any) -> Molecule:
    numbers = atoms.numbers.astype(np.int64)
    if not _are_elements(numbers):
        raise InputError(f"{location}: this frame has no atoms, or one that is no element up to Rn. Mend or remove it.")
    charges = atoms.get_initial_charges()
    _require_finite(np.concatenate([atoms.positions.ravel(), atoms.cell.array.ravel(), charges]), location)
    periods = atoms.cell.array[atoms.pbc]
    return _from_geometry(
        location, complete_geometry(atoms.positions, numbers, charges if charges.any() else None, periods)
    )
